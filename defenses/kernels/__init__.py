"""Tensor primitives over a batch of n updates with d coordinates each.

They work on the batch's device, a tile at a time, so that temporaries stay small and the batch may be
larger than the GPU. None of them writes to the batch.
"""

from raysim.defenses.kernels.ema import ema_prediction, running_sums
from raysim.defenses.kernels.geometry import (
    distance_gram,
    gram,
    pairwise_cosine,
    principal_components,
    shifted_gram,
    squared_distances,
)
from raysim.defenses.kernels.matrix import BlockMatrix
from raysim.defenses.kernels.order import manhattan_sums, mean_around_median, median, rank_mean
from raysim.defenses.kernels.prediction import prediction_errors
from raysim.defenses.kernels.signs import sign_shares, sign_sum, top_sign_agreement
from raysim.defenses.kernels.spectrum import low_frequencies
from raysim.defenses.kernels.sums import (
    clip_factors,
    clipped_mean,
    finite_rows,
    inner_products,
    length,
    norms,
    weighted_sum,
)

__all__ = [
    "BlockMatrix",
    "clip_factors",
    "clipped_mean",
    "distance_gram",
    "ema_prediction",
    "finite_rows",
    "gram",
    "inner_products",
    "length",
    "low_frequencies",
    "manhattan_sums",
    "mean_around_median",
    "median",
    "norms",
    "pairwise_cosine",
    "prediction_errors",
    "principal_components",
    "rank_mean",
    "running_sums",
    "shifted_gram",
    "sign_shares",
    "sign_sum",
    "squared_distances",
    "top_sign_agreement",
    "weighted_sum",
]
