"""Tensor primitives over a batch of n updates with d coordinates each.

They work on the batch's device, a tile at a time, so that temporaries stay small and the batch may be
larger than the GPU. None of them writes to the batch.
"""

from raysim.defenses.kernels.ema import ema_prediction, running_sums
from raysim.defenses.kernels.geometry import gram, pairwise_cosine, principal_components, squared_distances
from raysim.defenses.kernels.matrix import BlockMatrix
from raysim.defenses.kernels.order import median, rank_mean
from raysim.defenses.kernels.sums import (
    clip_factors,
    clipped_mean,
    finite_rows,
    inner_products,
    norms,
    sign_sum,
    weighted_sum,
)

__all__ = [
    "BlockMatrix",
    "clip_factors",
    "clipped_mean",
    "ema_prediction",
    "finite_rows",
    "gram",
    "inner_products",
    "median",
    "norms",
    "pairwise_cosine",
    "principal_components",
    "rank_mean",
    "running_sums",
    "sign_sum",
    "squared_distances",
    "weighted_sum",
]
