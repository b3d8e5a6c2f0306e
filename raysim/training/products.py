"""A cohort's matrix products, [C, m, k] by [C, k, n], by the library that is fastest for their size."""

import platform

import torch
from torch import Tensor

# Torch gives float32 products on x86 to MKL, which leaves AVX-512 unused on AMD processors. oneDNN is up to
# twice as fast there, but costs more for each call.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
LEAST_ONEDNN_MULTIPLIES = 2**23
LEAST_ONEDNN_MULTIPLIES_IN_TESTING = 2**21  # there, no operand needs transposing first


def multiply(left: Tensor, right: Tensor, least: int | None = None) -> Tensor:
    if not _suits_onednn(left, right, least):
        return torch.bmm(left, right)
    products = list(map(_onednn, left, right))
    return products[0].unsqueeze(0) if len(products) == 1 else torch.stack(products)


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if _suits_onednn(left, right):
        total += multiply(left, right)
    else:
        total.baddbmm_(left, right)


def _suits_onednn(left: Tensor, right: Tensor, least: int | None = None) -> bool:
    multiplies = left.shape[1] * left.shape[2] * right.shape[2]
    return HAS_ONEDNN and left.is_cpu and multiplies >= (least or LEAST_ONEDNN_MULTIPLIES)


def _onednn(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
