"""The three places where an attacker can act. An attack is a chain of such steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from raysim.defenses import Server


class Samples(NamedTuple):
    images: Tensor  # uint8, [n, channels, height, width]
    labels: Tensor


@dataclass(frozen=True)
class Attacker:
    rank: int  # its place among the attackers, fixed for the run
    rng: np.random.Generator  # its own stream for this round


class DataStep:
    """Changes what one attacker trains on. Runs on the attacker's actor."""

    def poison(self, samples: Samples, attacker: Attacker) -> Samples:
        """The samples to train on. `samples` is the attacker's own copy, and may be changed in place."""
        raise NotImplementedError


class TrainingStep:
    """Steers local training, in place, for a cohort of attackers: tensors are [attackers, parameters].

    `start` is the global model. A penalty on the weights is a term added to the gradients.
    """

    def shape_gradients(self, gradients: Tensor, weights: Tensor, start: Tensor) -> None:
        """Called before each step, ahead of clipping and momentum."""

    def project(self, weights: Tensor, start: Tensor) -> None:
        """Called after each step."""


class UpdateStep:
    """Rewrites the finished updates of all of a round's attackers together. Runs on the driver."""

    def craft(self, updates: Tensor, server: Server) -> Tensor:
        """What to send in place of `updates`, [attackers, flat model], which may be changed in place."""
        raise NotImplementedError


Step = DataStep | TrainingStep | UpdateStep
