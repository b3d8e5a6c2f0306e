"""A round's updates, as a defense sees them."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from raysim.defenses.kernels import BlockMatrix


@dataclass(frozen=True)
class UpdateBatch:
    """Row i of `updates` is `trained weights − global weights` of `clients[i]`, who holds `samples[i]`.

    The updates are shared memory and must never be written to. `clients` and `samples` live on the CPU.
    """

    updates: BlockMatrix
    clients: Tensor
    samples: Tensor

    def __len__(self) -> int:
        return len(self.clients)

    def select(self, keep: Tensor) -> Self:
        """The rows where the mask `keep` is true, without copying them."""
        return replace(self, updates=self.updates.select(keep), clients=self.clients[keep], samples=self.samples[keep])

    def columns(self, span: slice) -> Self:
        return replace(self, updates=self.updates.columns(span))
