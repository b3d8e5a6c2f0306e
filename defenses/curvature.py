"""An L-BFGS estimate of how the aggregate update changes as the model moves."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from raysim.defenses import kernels
from raysim.defenses.kernels import BlockMatrix


@dataclass
class Curvature:
    moves: Tensor  # s, [pairs, d], oldest first: differences of successive models
    changes: Tensor  # y: differences of their aggregate updates
    last: Tensor  # the last model and its aggregate, [2, d]; no rows at first

    @classmethod
    def empty(cls, parameters: Tensor) -> Self:
        return cls(*(parameters.new_empty(0, len(parameters)) for _ in range(3)))

    def observe(self, parameters: Tensor, aggregate: Tensor, window: int) -> None:
        now = torch.stack([parameters, aggregate])
        if len(self.last) and (difference := now - self.last)[0].any():
            oldest = max(len(self.moves) + 1 - window, 0)
            self.moves = torch.cat([self.moves[oldest:], difference[:1]])
            self.changes = torch.cat([self.changes[oldest:], difference[1:]])
        self.last = now

    def times(self, vectors: Tensor) -> Tensor:
        """B·v for each row of [k, d], by the compact form. Zero without pairs, or where it is not finite."""
        pairs = len(self.moves)
        if pairs == 0:
            return torch.zeros_like(vectors)
        gram = kernels.gram(BlockMatrix.of([self.moves, self.changes, vectors])).cpu()
        s, y, v = slice(pairs), slice(pairs, 2 * pairs), slice(2 * pairs, None)
        products = gram[s, y]
        sigma, lower = products[-1, -1] / gram[s, s][-1, -1], products.tril(-1)
        system = torch.cat(
            [torch.cat([sigma * gram[s, s], lower], 1), torch.cat([lower.T, -products.diagonal().diag()], 1)]
        )
        if not system.isfinite().all():
            return torch.zeros_like(vectors)
        # Least squares, since pairs that lie on one line make the system singular.
        solution = torch.linalg.lstsq(system, torch.cat([sigma * gram[s, v], gram[y, v]]), driver="gelsd").solution
        along_moves, along_changes = (sigma * solution[s]).T.to(vectors), solution[y].T.to(vectors)
        product = float(sigma) * vectors - along_moves @ self.moves - along_changes @ self.changes
        return torch.where(product.isfinite().all(1, keepdim=True), product, 0)
