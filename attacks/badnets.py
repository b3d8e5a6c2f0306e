from dataclasses import dataclass

import torch
from torch import Tensor

from raysim.attacks.base import Attack
from raysim.attacks.steps import Attacker, DataStep, Samples, Step


class BadNets(Attack):
    """A backdoor: stamp the trigger on source-class images and relabel them as the target.

    Gu et al., "BadNets: Identifying Vulnerabilities in the Machine Learning Model Supply Chain".

    poison_rate: the share of an attacker's source-class images that it poisons, drawn anew each round
        and never less than one image.
    """

    name = "badnets"
    poison_rate: float = 1.0

    def check(self) -> None:
        super().check()
        self.require("poison_rate", 0 < self.poison_rate <= 1, "above 0 and at most 1")

    def can_attack(self, labels: Tensor) -> bool:
        return bool(self.victims(labels).any())

    def steps(self) -> tuple[Step, ...]:
        return (StampAndRelabel(self),)


@dataclass(frozen=True)
class StampAndRelabel(DataStep):
    attack: BadNets

    def poison(self, samples: Samples, attacker: Attacker) -> Samples:
        images, labels = samples
        victims = self.attack.victims(labels).nonzero().flatten()
        count = max(1, round(self.attack.poison_rate * len(victims)))
        chosen = victims[torch.from_numpy(attacker.rng.permutation(len(victims))[:count])]
        images[chosen] = self.attack.trigger.stamp(images[chosen])
        labels[chosen] = self.attack.target
        return samples
