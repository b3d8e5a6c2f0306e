"""A round's updates, as a defense sees them."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from raysim.defenses.kernels import BlockMatrix

Weighting = Literal["samples", "uniform"]


@dataclass(frozen=True)
class UpdateBatch:
    """Row i of `updates` is `trained weights − global weights` of `clients[i]`, who holds `samples[i]`.

    The updates are shared memory and must never be written to. `clients` and `samples` live on the CPU.
    """

    updates: BlockMatrix
    clients: Tensor
    samples: Tensor
    buffers: BlockMatrix | None = None  # the changes of the BatchNorm statistics, where `updates` leaves them out

    def __len__(self) -> int:
        return len(self.clients)

    def select(self, keep: Tensor) -> Self:
        """The rows where the mask `keep` is true, without copying them."""
        buffers = None if self.buffers is None else self.buffers.select(keep)
        return type(self)(self.updates.select(keep), self.clients[keep], self.samples[keep], buffers)

    def columns(self, span: slice) -> Self:
        return replace(self, updates=self.updates.columns(span))

    def shares(self, weighting: Weighting) -> Tensor:
        """Each row's weight in a mean, shape [n]."""
        weights = self.samples if weighting == "samples" else torch.ones(len(self))
        return weights / weights.sum()

    def lowest(self, scores: Tensor, count: int) -> Tensor:
        """A mask of the `count` lowest of CPU scores [..., n]. Ties go to the lower client id."""
        order = np.lexsort((self.clients.expand_as(scores).numpy(), scores.numpy()))
        return torch.from_numpy(order.argsort() < count)
