"""All that a run carries from round to round."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from raysim.defenses.settings import section
from raysim.simulation.experiment import Experiment


@dataclass
class Federation:
    """One global model, with what its defense and its attackers remember."""

    weights: Tensor
    defense: Any
    attack: tuple[Any, ...]

    @staticmethod
    def initial_for(experiment: Experiment) -> "Federation":
        weights = experiment.initial_weights.clone()
        server = experiment.server(weights, 0)
        with section("defense"):
            defense = experiment.config.defense.init(replace(server, per_round=experiment.config.group_round_size))
        with section("attack"):
            return Federation(weights, defense, experiment.adversary.init(server))


@dataclass
class RunState(Federation):
    """Tensors only, so that a checkpoint holds it as it is. Random streams are keyed and need no state."""

    admitted: Tensor  # false for the clients that a defense has banned
    restarted_after: Tensor  # the round in which a defense last restarted training, or 0
    others: tuple[Federation, ...]  # an ensemble's further models

    @classmethod
    def initial(cls, experiment: Experiment) -> Self:
        config = experiment.config
        first, *others = (Federation.initial_for(experiment) for _ in range(config.defense.ensemble_size))
        admitted = torch.ones(config.population, dtype=torch.bool)
        return cls(first.weights, first.defense, first.attack, admitted, torch.tensor(0), tuple(others))

    @property
    def federations(self) -> tuple[Federation, ...]:
        return self, *self.others

    def all_weights(self) -> Tensor:
        """The flat model; for an ensemble, [models, flat model]."""
        return torch.stack([federation.weights for federation in self.federations]) if self.others else self.weights
