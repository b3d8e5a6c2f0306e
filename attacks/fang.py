"""Fang et al.'s attacks, each made against one aggregation rule."""

from dataclasses import dataclass
from math import sqrt

import torch
from torch import Tensor

from raysim.attacks.base import Attack
from raysim.attacks.coalition import Turn
from raysim.attacks.honest import deviation_of, mean_of, range_of
from raysim.attacks.steps import Step, UpdateStep
from raysim.defenses import kernels
from raysim.defenses.krum import krum_scores

SMALLEST_LAMBDA = 1e-5


class FangTrim(Attack):
    """The Trim attack, against the trimmed mean and the median: each coordinate goes just past the honest range.

    With full knowledge each attacker draws uniformly between the honest extreme on the side opposite to the
    mean's sign and b times, or a b-th of, that extreme. With partial knowledge it sends μ − sign(μ)·r·σ, with r
    uniform from 3 to 4.

    Paper: Fang et al., "Local Model Poisoning Attacks to Byzantine-Robust Federated Learning".
    Follows: zaixizhang/FLDetector and encryptogroup/SAFEFL. The range of r is a recollection, not checked.
    Assumes: knowledge of two or more honest updates.
    Departs: it works on updates, as that code does. FLDetector's code draws nothing, so its attackers are equal.

    reach: b.
    """

    name = "fang-trim"
    reach: float = 2.0

    def check(self) -> None:
        super().check()
        self.require("reach", self.reach >= 1, "at least 1")

    def steps(self) -> tuple[Step, ...]:
        return (PastTheRange(self.reach) if self.knowledge == "full" else PastThreeDeviations(),)


@dataclass(frozen=True)
class PastTheRange(UpdateStep):
    reach: float
    reads_own, reads_honest = False, True

    def craft(self, updates: Tensor, turn: Turn, state: None) -> Tensor:
        rising = mean_of(turn.honest) > 0
        near = torch.where(rising, *range_of(turn.honest))
        far = torch.where((near > 0) == rising, near / self.reach, near * self.reach)
        return turn.draws("trim", uniform=True).mul_(far - near).add_(near)


class PastThreeDeviations(UpdateStep):
    reads_own, reads_honest = False, True

    def craft(self, updates: Tensor, turn: Turn, state: None) -> Tensor:
        mean = mean_of(turn.honest)
        return turn.draws("trim", uniform=True).add_(3).mul_(-mean.sign() * deviation_of(turn.honest)).add_(mean)


class FangKrum(Attack):
    """The Krum attack: every attacker sends −λ·sign(μ), with λ halved until a simulated Krum picks it.

    With partial knowledge the attackers' honest updates stand for the honest clients; they add one crafted
    copy, and another whenever the search fails. λ is recorded as `attack_lambda`. A failed search records 0,
    and sends zeros.

    Paper: Fang et al., "Local Model Poisoning Attacks to Byzantine-Robust Federated Learning".
    Follows: zaixizhang/FLDetector, encryptogroup/SAFEFL and vrt1shjwlkr/NDSS21-Model-Poisoning.
    Assumes: knowledge of some honest updates, and n > 2f + 1.
    Departs: the attackers' updates are equal, without jitter. It is made for Krum, and mostly slows FedAvg down.
    """

    name = "fang-krum"

    def steps(self) -> tuple[Step, ...]:
        return (CaptureKrum(self.knowledge == "full"),)


@dataclass(frozen=True)
class CaptureKrum(UpdateStep):
    all_copies: bool
    reads_own, reads_honest = False, True

    def craft(self, updates: Tensor, turn: Turn, state: None) -> Tensor:
        signs, attackers = mean_of(turn.honest).sign(), len(turn.clients)
        gram, along = kernels.distance_gram(turn.honest).cpu(), kernels.inner_products(turn.honest, signs).cpu()
        searches = (
            _search(gram, along, int(signs.count_nonzero()), copies)
            for copies in range(attackers if self.all_copies else 1, attackers + 1)
        )
        turn.notes["lambda"] = found = next(filter(None, searches), 0.0)
        return -found * signs


def _search(gram: Tensor, along: Tensor, width: int, copies: int) -> float | None:
    """The first λ at which Krum prefers one of the copies to the honest updates, whose Gram matrix is given."""
    honest, root = len(gram), sqrt(max(width, 1))
    distances = torch.zeros(honest + copies, honest + copies, dtype=torch.float64)
    distances[:honest, :honest] = between = kernels.squared_distances(gram)
    closest = float(between.sqrt().sort().values[:, 1 : max(honest - 2, 1) + 1].sum(1).min())
    scale = (closest / max(honest - copies - 1, 1) + float(gram.diagonal().max().sqrt())) / root
    while SMALLEST_LAMBDA <= scale < torch.inf:
        distances[honest:, :honest] = scale**2 * width + 2 * scale * along + gram.diagonal()
        distances[:honest, honest:] = distances[honest:, :honest].T
        if krum_scores(distances, copies).argmin() >= honest:
            return scale
        scale /= 2
    return None
