"""All that a run carries from round to round."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from raysim.config import section
from raysim.simulation.experiment import Experiment


@dataclass
class RunState:
    """Tensors only, so that a checkpoint holds it as it is. Random streams are keyed and need no state."""

    weights: Tensor
    admitted: Tensor  # false for the clients that a defense has banned
    restarted_after: Tensor  # the round in which a defense last restarted training, or 0
    defense: Any

    @classmethod
    def initial(cls, experiment: Experiment) -> Self:
        config, weights = experiment.config, experiment.initial_weights.clone()
        with section("defense"):
            defense = config.defense.init(experiment.server(weights, 0))
        return cls(weights, torch.ones(config.clients.count, dtype=torch.bool), torch.tensor(0), defense)
