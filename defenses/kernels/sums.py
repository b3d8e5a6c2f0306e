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


def norms(matrix: BlockMatrix, centre: Tensor | None = None) -> Tensor:
    """`‖row_i‖`, or `‖row_i − centre‖`, shape [n]. In float64, where no float32 input can overflow."""
    squares = torch.zeros(len(matrix), dtype=torch.float64, device=matrix.device)
    for rows, columns, piece in matrix.pieces():
        offsets = piece.to(torch.float64, copy=True)
        if centre is not None:
            offsets -= centre[columns].to(offsets)
        squares[rows] += torch.linalg.vector_norm(offsets, dim=1).square()
    return squares.sqrt()


def inner_products(matrix: BlockMatrix, vector: Tensor) -> Tensor:
    """`⟨row_i, vector⟩`, shape [n], in float64."""
    products = torch.zeros(len(matrix), dtype=torch.float64, device=matrix.device)
    for rows, columns, piece in matrix.pieces():
        products[rows] += piece.double() @ vector[columns].to(products)
    return products


def clip_factors(norms: Tensor, bound: float) -> Tensor:
    """What shortens vectors of these norms to at most `bound`."""
    return torch.where(norms > bound, bound / norms, 1)


def clipped_mean(matrix: BlockMatrix, norms: Tensor, bound: float, weights: Tensor | None = None) -> Tensor:
    """The mean of the rows, each shortened to at most `bound`, shape [d]. A row of weight 0 is left out."""
    weights = torch.ones_like(norms) if weights is None else weights.to(norms)
    return weighted_sum(matrix, weights / weights.sum() * clip_factors(norms, bound))
