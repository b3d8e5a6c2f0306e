"""Each client's running sum or moving average, and how well that predicts the client's update."""

import torch
from torch import Tensor
from torch.linalg import vecdot

from raysim.defenses.kernels.matrix import Block, BlockMatrix

# Float32 sums of squares outside this range have overflowed, or lost their small terms.
TRUSTED_SQUARES = (1e-25, 1e38)


def running_sums(matrix: BlockMatrix, sums: Tensor, slots: Tensor) -> BlockMatrix:
    """Add row i to `sums[slots[i]]` in place, and give a view of those sums. They stop short of infinity."""
    slots = slots.to(sums.device)
    for rows, columns, piece in matrix.pieces():
        own = slots[rows.to(slots.device)]
        sums[own, columns] = (sums[own, columns] + piece.to(sums.device)).nan_to_num_()
    view = Block(sums, torch.arange(len(slots), device=matrix.device), slots)
    return BlockMatrix((view,), matrix.width, matrix.device)


def ema_prediction(matrix: BlockMatrix, averages: Tensor, slots: Tensor, beta: float) -> Tensor:
    """Set `R_i ← β·R_i + (1 − β)·row_i` in place, and give `cos(R_i, row_i)`, shape [n], in float64.

    `R_i` is `averages[slots[i]]`, which may lie on the host. A zero vector has cosine 0.
    """
    slots = slots.to(averages.device)
    sums = torch.zeros(len(matrix), 3, dtype=torch.float64, device=matrix.device)
    for rows, columns, piece in matrix.pieces():
        own = slots[rows.to(slots.device)]
        average = averages[:, columns].index_select(0, own).to(matrix.device)
        average.mul_(beta).add_(piece, alpha=1 - beta)
        averages[:, columns].index_copy_(0, own, average.to(averages.device))
        sums[rows] += _products(average, piece)

    extreme = ((sums[:, 1:] < TRUSTED_SQUARES[0]) | (sums[:, 1:] > TRUSTED_SQUARES[1])).any(1)
    if extreme.any():
        places = extreme.nonzero().flatten()
        sums[places] = 0
        for rows, columns, piece in matrix.select(extreme).pieces():
            average = averages[slots[places[rows].to(slots.device)], columns].to(matrix.device)
            sums[places[rows]] += _products(average.double(), piece.double())

    norms = sums[:, 1:].sqrt().prod(1)
    return torch.where(norms > 0, sums[:, 0] / norms, 0).clamp(-1, 1)


def _products(left: Tensor, right: Tensor) -> Tensor:
    return torch.stack([vecdot(left, right), vecdot(left, left), vecdot(right, right)], 1)
