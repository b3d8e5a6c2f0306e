"""What all attacks share: the threat model."""

from torch import Tensor

from raysim.attacks.steps import Step
from raysim.attacks.trigger import Trigger
from raysim.defenses.settings import Component


class Attack(Component):
    """Who attacks, when, and to what end. A subclass adds how, as a chain of steps.

    fraction: the share of all clients that is malicious.
    every, start, stop: attackers strike in every `every`-th round from `start` to `stop`, and train honestly
        otherwise. A null `start` is round `every`, so 3 gives rounds 3, 6, 9, …; a null `stop` is never.
    source, target: triggered images of class `source` are to be called `target`. A null `source` is every
        other class.
    trigger: what marks an image.
    """

    fraction: float = 0.3
    every: int = 1
    start: int | None = None
    stop: int | None = None
    source: int | None = 5
    target: int = 7
    trigger: Trigger = Trigger()

    def check(self) -> None:
        self.require("fraction", 0 <= self.fraction <= 1, "from 0 to 1")
        self.require("every", self.every >= 1, "at least 1")
        self.require("start", self.first_round >= 1, "at least 1")
        first = self.first_round
        self.require("stop", self.stop is None or self.stop >= first, f"at least the first attack round, {first}")
        self.require("source", self.source is None or self.source >= 0, "a class number, or null")
        self.require("target", self.target >= 0 and self.target != self.source, "a class other than the source")

    @property
    def first_round(self) -> int:
        return self.every if self.start is None else self.start

    def strikes_in(self, round: int) -> bool:
        running = self.first_round <= round and (self.stop is None or round <= self.stop)
        return running and (round - self.first_round) % self.every == 0

    def victims(self, labels: Tensor) -> Tensor:
        """A mask of the samples that the trigger is meant to turn. The target class is never among them."""
        return labels != self.target if self.source is None else labels == self.source

    def can_attack(self, labels: Tensor) -> bool:
        """Whether a client with these labels has anything to attack with."""
        return True

    def steps(self) -> tuple[Step, ...]:
        raise NotImplementedError


class NoAttack(Attack):
    """The clean control: nobody is malicious, and ASR is still measured with the trigger."""

    name = "none"

    def steps(self) -> tuple[Step, ...]:
        return ()
