"""Order statistics of each coordinate."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from raysim.defenses.kernels.matrix import BlockMatrix


def median(matrix: BlockMatrix) -> Tensor:
    """Each column's median, shape [d]; for an even n the mean of the two middle values."""
    return rank_mean(matrix, (len(matrix) - 1) // 2, len(matrix) // 2 + 1)


def rank_mean(matrix: BlockMatrix, start: int, stop: int) -> Tensor:
    """The mean of `sorted(column)[start:stop]` for each column, shape [d]."""
    kernel = rank_mean_numpy if matrix.device.type == "cpu" else rank_mean_torch
    return kernel(matrix, start, stop)


def rank_mean_torch(matrix: BlockMatrix, start: int, stop: int) -> Tensor:
    means = torch.empty(matrix.width, device=matrix.device)
    for columns in matrix.spans(len(matrix)):
        ranked = matrix.tile(columns).T.contiguous().sort().values
        means[columns] = ranked[:, start:stop].mean(1, dtype=torch.float64)
    return means


def rank_mean_numpy(matrix: BlockMatrix, start: int, stop: int) -> Tensor:
    """On a CPU NumPy's sort is vectorised and torch's is not. It frees the GIL, so threads share the tiles."""
    count = len(matrix)
    means = np.empty(matrix.width, np.float32)
    parts = [
        (block.values.numpy().T, slice(None) if block.picks is None else block.picks.numpy()) for block in matrix.blocks
    ]

    def reduce(columns: slice) -> None:
        tile = np.empty((len(means[columns]), count), np.float32)
        np.concatenate([values[columns, picks] for values, picks in parts], axis=1, out=tile)
        tile.sort()
        means[columns] = np.einsum("ij->i", tile[:, start:stop], dtype=np.float64) / (stop - start)

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(reduce, matrix.spans(count)))
    return torch.from_numpy(means)
