"""The discrete cosine transform of each row."""

from math import isqrt, sqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from raysim.defenses.kernels.matrix import BlockMatrix


def low_frequencies(matrix: BlockMatrix) -> Tensor:
    """The 2-D DCT-II of each row, zero-padded to a square of side s, where `row + column ≤ ⌊s/2⌋`.

    The shape is about [n, d/8]. The orthonormal coefficients are divided by s, so that none can overflow.
    """
    from scipy.fft import dct

    side = isqrt(matrix.width - 1) + 1
    waves = dct(np.eye(side), norm="ortho", axis=0)[: side // 2 + 1] / sqrt(side)
    basis = torch.from_numpy(waves).to(matrix.device)  # float64, so that the thread count does not show
    frequencies = torch.arange(len(basis), device=matrix.device)
    down, across = (frequencies[:, None] + frequencies <= side // 2).nonzero().T
    coefficients = torch.empty(len(matrix), len(down), device=matrix.device)
    for rows, band in matrix.bands():
        squares = pad(band.double(), (0, side**2 - matrix.width)).view(-1, side, side)
        coefficients[rows] = (basis @ (squares @ basis.T))[:, down, across].float()
    return coefficients
