"""Local training settings, and SGD on a cohort's flat weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from raysim.attacks import TrainingStep
from raysim.defenses.settings import Settings


class Training(Settings):
    """Each client's SGD. Momentum starts from zero each round; a null `clip_norm` clips nothing.

    `crop` shifts each image by up to so many pixels each way, over black, and `flip` mirrors half of them.
    """

    epochs: int = 1
    batch_size: int = 32
    lr: float = 0.05
    momentum: float = 0.0
    clip_norm: float | None = None
    crop: int = 0
    flip: bool = False

    def check(self) -> None:
        self.require("epochs", self.epochs >= 1, "at least 1")
        self.require("batch_size", self.batch_size >= 1, "at least 1")
        self.require("lr", self.lr > 0, "above 0")
        self.require("momentum", 0 <= self.momentum < 1, "at least 0 and below 1")
        self.require("clip_norm", self.clip_norm is None or self.clip_norm > 0, "above 0, or null")
        self.require("crop", self.crop >= 0, "at least 0")


class CohortSGD:
    """`torch.optim.SGD` after `clip_grad_norm_`, for each row of `weights` on its own.

    Backward passes add `loss_scale` times the gradient to `sink`; `step` does the rest. For plain SGD that
    sink is the weights themselves, and nothing is left to do.
    """

    def __init__(
        self,
        settings: Training,
        weights: Tensor,
        start: Tensor,
        steering: Sequence[TrainingStep],
        may_write_weights: bool,
    ) -> None:
        """`start` is the trainable part of the global model."""
        self._settings, self._start = settings, start
        self._steering = [step.to(start) for step in steering]
        self._weights = weights[:, : len(start)]
        plain = not (settings.momentum or settings.clip_norm or steering)
        self._direct = plain and may_write_weights
        self.sink = weights if self._direct else torch.zeros_like(weights)
        self.loss_scale = -settings.lr if self._direct else 1.0
        self._velocity = torch.zeros_like(self._weights) if settings.momentum else None

    def step(self, active: int) -> None:
        """Move the first `active` clients."""
        if self._direct:
            return
        settings = self._settings
        weights, gradients = self._weights[:active], self.sink[:active, : len(self._start)]
        for step in self._steering:
            step.shape_gradients(gradients, weights, self._start)
        if settings.clip_norm:
            norms = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)
            gradients.mul_((settings.clip_norm / (norms + 1e-6)).clamp_(max=1))
        direction = gradients
        if self._velocity is not None:
            velocity = self._velocity[:active]
            direction = torch.add(gradients, velocity, alpha=settings.momentum, out=velocity)
        weights.add_(direction, alpha=-settings.lr)
        gradients.zero_()
        for step in self._steering:
            step.project(weights, self._start)
