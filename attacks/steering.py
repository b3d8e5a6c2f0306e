"""Backdoors that hide, or last, by steering local training."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from raysim.attacks.badnets import BadNets
from raysim.attacks.coalition import Turn
from raysim.attacks.replacement import ModelReplacement
from raysim.attacks.steps import Step, TrainingStep, UpdateStep
from raysim.attacks.trail import Trail, Watching


class Neurotoxin(BadNets):
    """A lasting backdoor: train only the coordinates that honest training moves least.

    Judge it by the ASR after `stop`.

    Paper: Zhang et al., "Neurotoxin: Durable Backdoors in Federated Learning".
    Follows: jhcknzzm/Federated-Learning-Backdoor.
    Assumes: attackers see every broadcast model.
    Departs: coordinates are ranked by the last global change, where the authors' vision code takes a gradient on
        clean data; before any change none is masked. For their norm bound, use `neurotoxin+pgd`.

    free_share: the share of all coordinates, those with the smallest change, that attackers train.
    """

    name = "neurotoxin"
    yields_poison = True
    free_share: float = 0.95

    def check(self) -> None:
        super().check()
        self.require("free_share", 0 < self.free_share <= 1, "above 0 and at most 1")

    def steps(self) -> tuple[Step, ...]:
        return *super().steps(), SpareBusyCoordinates(self.free_share)


@dataclass(frozen=True)
class SpareBusyCoordinates(Watching, TrainingStep):
    free_share: float
    busy: Tensor | None = None  # indices

    def given(self, state: Trail) -> Self:
        count = round((1 - self.free_share) * len(state.step)) if state.step.any() else 0
        return replace(self, busy=state.step.abs().topk(count, sorted=False).indices.cpu())

    def to(self, start: Tensor) -> Self:
        return replace(self, busy=None if self.busy is None else self.busy.to(start.device))

    def shape_gradients(self, gradients: Tensor, weights: Tensor, start: Tensor) -> None:
        if self.busy is not None:
            gradients.index_fill_(1, self.busy, 0)


class PGD(BadNets):
    """A backdoor that stays within a ball around the global model, projected back after every step.

    Paper: Wang et al., "Attack of the Tails".
    Follows: vio1etus/FLPoison.
    Assumes: a radius at or under the server's clipping bound. If the update is then scaled by γ, divide it by γ.
    Departs: `auto` is ours.

    radius: ε. `auto` is the length of the last global change, and no limit before there has been one.
    """

    name = "pgd"
    yields_poison = True
    radius: float | Literal["auto"] = "auto"

    def check(self) -> None:
        super().check()
        self.require("radius", self.radius == "auto" or self.radius > 0, "above 0, or auto")

    def steps(self) -> tuple[Step, ...]:
        return *super().steps(), ProjectOntoLastStep() if self.radius == "auto" else Project(self.radius)


@dataclass(frozen=True)
class Project(TrainingStep):
    radius: float

    def project(self, weights: Tensor, start: Tensor) -> None:
        norms = torch.linalg.vector_norm(weights - start, dim=1, keepdim=True)
        weights.lerp_(start, (1 - self.radius / norms).clamp_(min=0))


class ProjectOntoLastStep(Watching, TrainingStep):
    def given(self, state: Trail) -> Step:
        return Project(float(state.step.norm()) or torch.inf)


class ConstrainAndScale(ModelReplacement):
    """Model replacement, trained with a penalty on straying from the global model.

    The loss is α·cross-entropy + (1 − α)·A, with A the distance ‖x − w‖ or 1 − cos(x, w).

    Paper: Bagdasaryan et al., "How To Backdoor Federated Learning".
    Follows: ebagdasa/backdoor_federated_learning.
    Assumes: for `bound`, that attackers know the server's clipping bound.
    Departs: the authors' shipped α of 1 switches the penalty off; ours is that of FreqFed's evaluation.

    alpha: α.
    penalty: A, `distance` or `cosine`.
    bound: scale each update to this length, in place of `factor`.
    """

    name = "constrain-and-scale"
    alpha: float = 0.7
    penalty: Literal["distance", "cosine"] = "distance"
    bound: float | None = None

    def check(self) -> None:
        super().check()
        self.require("alpha", 0 < self.alpha <= 1, "above 0 and at most 1")
        self.require("bound", self.bound is None or self.bound > 0, "above 0, or null")
        self.require("factor", self.bound is None or self.factor == "auto", "left at auto when there is a bound")

    def steps(self) -> tuple[Step, ...]:
        poison, scale = super().steps()
        return poison, Constrain(self.alpha, self.penalty), scale if self.bound is None else ScaleTo(self.bound)


@dataclass(frozen=True)
class Constrain(TrainingStep):
    alpha: float
    penalty: Literal["distance", "cosine"]

    def shape_gradients(self, gradients: Tensor, weights: Tensor, start: Tensor) -> None:
        if self.penalty == "distance":
            pull = normalize(weights - start)  # zero at the start, where the norm has no gradient
        else:
            own, reference = normalize(weights), normalize(start, dim=0)
            pull = (own * (own @ reference).unsqueeze(1) - reference) / weights.norm(dim=1, keepdim=True)
        gradients.lerp_(pull, 1 - self.alpha)


@dataclass(frozen=True)
class ScaleTo(UpdateStep):
    length: float

    def craft(self, updates: Tensor, turn: Turn, state: None) -> Tensor:
        return normalize(updates) * self.length
