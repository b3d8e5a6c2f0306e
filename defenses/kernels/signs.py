"""Counts of signs, with sign(0) = 0."""

import torch
from torch import Tensor

from raysim.defenses.kernels.matrix import BlockMatrix

DIGIT_BITS = 11  # three such digits cover a float32


def sign_sum(matrix: BlockMatrix) -> Tensor:
    """`Σ_i sign(row_i)`, shape [d]."""
    total = torch.zeros(matrix.width, device=matrix.device)
    for _, columns, piece in matrix.pieces():
        total[columns].addmv_(piece.sign().T, piece.new_ones(len(piece)))
    return total


def sign_shares(matrix: BlockMatrix) -> Tensor:
    """Each row's shares of positive, zero and negative entries, shape [n, 3], in float64."""
    counts = torch.zeros(len(matrix), 3, dtype=torch.float64, device=matrix.device)
    for rows, _, piece in matrix.pieces():
        counts[rows] += torch.stack([(piece > 0).sum(1), (piece == 0).sum(1), (piece < 0).sum(1)], 1)
    return counts / matrix.width


def top_sign_agreement(matrix: BlockMatrix, signs: Tensor, count: int) -> Tensor:
    """The share of each row's `count` largest entries, by size, that have these signs; shape [n], in float64.

    Entries that tie for the last places share them. Sizes rank as their bits do, so three histograms find
    each row's cut-off a digit at a time, and no row is ever needed whole.
    """
    cutoffs = torch.zeros(len(matrix), 1, dtype=torch.int32, device=matrix.device)
    for shift in (2 * DIGIT_BITS, DIGIT_BITS, 0):
        cutoffs <<= DIGIT_BITS
        histogram = _digit_histogram(matrix, signs, shift, cutoffs)
        totals = histogram.sum(2)
        at_least = totals.flip(1).cumsum(1).flip(1)
        cutoffs += (at_least[:, 2:] >= count).sum(1, keepdim=True)
    taken = (count - at_least + totals).clamp(min=0).minimum(totals)
    return (taken.double() / totals.clamp(min=1) * histogram[..., 1]).sum(1) / count


def _digit_histogram(matrix: BlockMatrix, signs: Tensor, shift: int, lowest: Tensor) -> Tensor:
    """Counts by [row, digit, whether the sign agrees]. The first and last digit hold all that is out of range."""
    digits = 2**DIGIT_BITS + 2
    histogram = torch.zeros(len(matrix), digits, 2, dtype=torch.int64, device=matrix.device)
    for rows, columns, piece in matrix.pieces():
        bins = ((piece.abs().view(torch.int32) >> shift) - lowest[rows]).clamp_(-1, digits - 2)
        bins += 1 + digits * torch.arange(len(rows), dtype=torch.int32, device=matrix.device)[:, None]
        bins = 2 * bins + (piece.sign() == signs[columns])
        histogram[rows] += bins.flatten().bincount(minlength=len(rows) * digits * 2).view(-1, digits, 2)
    return histogram
