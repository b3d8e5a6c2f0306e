"""Tensor primitives over a batch of n updates with d coordinates each.

They work on the batch's device, a tile at a time, so that temporaries stay small and the batch may be
larger than the GPU. None of them writes to the batch.
"""

from raysim.defenses.kernels.ema import ema_prediction
from raysim.defenses.kernels.geometry import gram, pairwise_cosine, principal_components
from raysim.defenses.kernels.matrix import BlockMatrix
from raysim.defenses.kernels.order import median, rank_mean
from raysim.defenses.kernels.sums import finite_rows, sign_sum, weighted_sum

__all__ = [
    "BlockMatrix",
    "ema_prediction",
    "finite_rows",
    "gram",
    "median",
    "pairwise_cosine",
    "principal_components",
    "rank_mean",
    "sign_sum",
    "weighted_sum",
]
