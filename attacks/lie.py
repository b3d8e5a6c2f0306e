"""Attacks that stay within a few deviations of the honest mean."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from torch import Tensor

from raysim.attacks.badnets import BadNets
from raysim.attacks.base import Attack
from raysim.attacks.coalition import Turn
from raysim.attacks.honest import deviation_of, mean_of
from raysim.attacks.steps import Step, UpdateStep

Reach = float | Literal["formula"]


class LIE(Attack):
    """A little is enough: every attacker sends μ − z·σ, from the honest updates' mean and deviation.

    Paper: Baruch et al., "A Little Is Enough".
    Follows: LPD-EPFL/byzfl, whose z is the default, and vio1etus/FLPoison for the formula.
    Assumes: knowledge of two or more honest updates; with one, attackers send it.
    Departs: implementations differ on the sign, and ours subtracts. σ is the sample deviation.

    z: a number, or `formula` for Φ⁻¹((n − f − k)/(n − f)) with k = ⌊n/2⌋ + 1 − f supporters to win, at least one.
        In small rounds the formula is feeble or negative.
    """

    name = "lie"
    z: Reach = 1.5

    def steps(self) -> tuple[Step, ...]:
        return (ShiftMean(self.z),)


class LIEBackdoor(BadNets):
    """LIE's backdoor form: train the backdoor, then clamp each coordinate into μ ± z·σ.

    Paper: Baruch et al., "A Little Is Enough". FLDetector's paper means this form by that name.
    Follows: a recollection of the paper for the clamping, not checked against it.
    Assumes: knowledge of two or more honest updates. With partial knowledge attackers train twice.
    Departs: nothing known.

    z: as for `lie`; a negative value from the formula counts as 0.
    """

    name = "lie-backdoor"
    yields_poison = True
    z: Reach = 1.5

    def check(self) -> None:
        super().check()
        self.require("z", self.z == "formula" or self.z >= 0, "at least 0, or formula")

    def steps(self) -> tuple[Step, ...]:
        return *super().steps(), ClampToSpread(self.z)


def formula_z(participants: int, attackers: int) -> float:
    honest = participants - attackers
    supporters = max(participants // 2 + 1 - attackers, 1)
    return NormalDist().inv_cdf((honest - supporters) / honest) if honest > supporters else 0.0


def _z(reach: Reach, turn: Turn) -> float:
    return formula_z(turn.participants, len(turn.clients)) if reach == "formula" else reach


@dataclass(frozen=True)
class ShiftMean(UpdateStep):
    z: Reach
    reads_own, reads_honest = False, True

    def craft(self, updates: Tensor, turn: Turn, state: None) -> Tensor:
        return mean_of(turn.honest) - _z(self.z, turn) * deviation_of(turn.honest)


@dataclass(frozen=True)
class ClampToSpread(UpdateStep):
    z: Reach
    reads_honest = True

    def craft(self, updates: Tensor, turn: Turn, state: None) -> Tensor:
        mean, reach = mean_of(turn.honest), max(_z(self.z, turn), 0) * deviation_of(turn.honest)
        return updates.clamp_(mean - reach, mean + reach)
