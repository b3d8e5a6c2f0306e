"""Ways to deal the training set out to clients."""

import heapq

import numpy as np
from numpy.typing import NDArray

from raysim.defenses.settings import Component

Indices = NDArray[np.int64]


class Partition(Component):
    def split(self, labels: Indices, clients: int, rng: np.random.Generator) -> list[Indices]:
        """Each client's sample indices: disjoint, covering every sample, and none of them empty."""
        raise NotImplementedError


class IID(Partition):
    """Shuffled shards of equal size."""

    name = "iid"

    def split(self, labels: Indices, clients: int, rng: np.random.Generator) -> list[Indices]:
        return np.array_split(rng.permutation(len(labels)), clients)


class Dirichlet(Partition):
    """Each class is shared out in proportions drawn from Dirichlet(alpha); a lower alpha is more skewed.

    A client that draws nothing gets one sample from the largest shard.
    """

    name = "dirichlet"
    alpha: float = 0.5

    def check(self) -> None:
        self.require("alpha", self.alpha > 0, "above 0")

    def split(self, labels: Indices, clients: int, rng: np.random.Generator) -> list[Indices]:
        owners = np.empty(len(labels), np.int64)
        for label in np.unique(labels):
            members = rng.permutation(np.flatnonzero(labels == label))
            cuts = (rng.dirichlet(np.full(clients, self.alpha)).cumsum()[:-1] * len(members)).round()
            owners[members] = np.searchsorted(cuts, np.arange(len(members)), side="right")
        ends = np.bincount(owners, minlength=clients).cumsum()
        return _fill_empty(np.split(owners.argsort(kind="stable"), ends[:-1]))


def _fill_empty(shards: list[Indices]) -> list[Indices]:
    largest = sorted((-len(shard), client) for client, shard in enumerate(shards))
    for client in [client for client, shard in enumerate(shards) if not len(shard)]:
        size, donor = largest[0]
        shards[client], shards[donor] = shards[donor][-1:], shards[donor][:-1]
        heapq.heapreplace(largest, (size + 1, donor))
    return shards
