"""The discrete cosine transform of each row."""

from collections.abc import Callable
from math import isqrt, sqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from raysim.defenses.kernels.matrix import BlockMatrix
from raysim.defenses.kernels.products import matmul
from raysim.defenses.kernels.transposition import transposed

LONGEST_FOR_PRODUCTS = 1500  # a side; on a CPU the FFT is faster beyond it
LINES_AT_ONCE = 64


def low_frequencies(matrix: BlockMatrix) -> Tensor:
    """The 2-D DCT-II of each row, zero-padded to a square of side s, where `row + column ≤ ⌊s/2⌋`.

    The shape is about [n, d/8]. The orthonormal coefficients are divided by s, so that none can overflow.
    """
    side = isqrt(matrix.width - 1) + 1
    frequencies = np.arange(side // 2 + 1)
    down, across = np.nonzero(frequencies[:, None] + frequencies <= side // 2)
    kept = torch.from_numpy(across * len(frequencies) + down).to(matrix.device)
    by_fft = matrix.device.type == "cpu" and side > LONGEST_FOR_PRODUCTS
    transform = _by_fft if by_fft else _by_product(side, matrix.device)

    def of_band(band: Tensor) -> Tensor:
        squares = pad(band, (0, side**2 - matrix.width)).view(-1, side, side)
        return transform(transposed(transform(squares))).flatten(1).index_select(1, kept)

    coefficients, filled = torch.empty(len(matrix), len(kept), device=matrix.device), 0
    for part in matrix.by_band(of_band):
        coefficients[filled : (filled := filled + len(part))] = part
    return coefficients


def _by_product(side: int, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The lower half of each line's transform, over √s."""
    from scipy.fft import idct

    waves = idct(np.eye(side // 2 + 1, side), norm="ortho") / sqrt(side)
    basis = torch.from_numpy(waves).to(device, torch.float32)
    return lambda lines: matmul(lines.flatten(0, 1), basis.T).unflatten(0, lines.shape[:2])


def _by_fft(lines: Tensor) -> Tensor:
    """The same. The lines shrink first, since the sums on the way are larger than the result."""
    from scipy.fft import dct

    side = lines.shape[2]
    shrink = 2.0 ** -(2 * side.bit_length())
    halves = lines.new_empty(*lines.shape[:2], side // 2 + 1)
    for part, half in zip(*(whole.flatten(0, 1).split(LINES_AT_ONCE) for whole in (lines, halves)), strict=True):
        whole = torch.from_numpy(dct((part * shrink).numpy(), norm="ortho", overwrite_x=True))
        torch.mul(whole[:, : half.shape[1]], 1 / (shrink * sqrt(side)), out=half)
    return halves
