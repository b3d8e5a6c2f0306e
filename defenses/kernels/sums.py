"""Sums over rows or columns, each in a single pass over the batch."""

import torch
from torch import Tensor

from raysim.defenses.kernels.matrix import BlockMatrix


def weighted_sum(matrix: BlockMatrix, weights: Tensor) -> Tensor:
    """`Σ_i weights[i] · row_i`, shape [d]."""
    weights = weights.to(matrix.device, torch.float32)
    total = torch.zeros(matrix.width, device=matrix.device)
    for rows, columns, piece in matrix.pieces():
        total[columns].addmv_(piece.T, weights[rows])
    return total


def sign_sum(matrix: BlockMatrix) -> Tensor:
    """`Σ_i sign(row_i)`, shape [d], with sign(0) = 0."""
    total = torch.zeros(matrix.width, device=matrix.device)
    for _, columns, piece in matrix.pieces():
        total[columns].addmv_(piece.sign().T, piece.new_ones(len(piece)))
    return total


def finite_rows(matrix: BlockMatrix) -> Tensor:
    """A CPU mask of the rows without NaN or infinity, shape [n]."""
    sums = torch.zeros(len(matrix), device=matrix.device)
    for rows, _, piece in matrix.pieces():
        sums.index_add_(0, rows, piece.sum(1))
    # A finite sum proves the row finite. The other rows are few, and may just have overflowed.
    finite = sums.isfinite().cpu()
    if not finite.all():
        suspects = matrix.select(~finite)
        cleared = torch.ones(len(suspects), dtype=torch.bool, device=matrix.device)
        for rows, _, piece in suspects.pieces():
            cleared[rows] &= piece.isfinite().all(1)
        finite[~finite] = cleared.cpu()
    return finite
