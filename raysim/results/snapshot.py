"""A tree of tensors as a NumPy archive: streamed, checksummed, and read without running code."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor


def write_snapshot(state: Any, file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {path: tensor.detach().cpu().numpy() for path, tensor in _tensors(state, "state")}
    np.savez(file, **arrays)


def restore_snapshot(state: Any, file: IO[bytes]) -> None:
    """Fill a fresh state in place. Its tensors take the stored sizes, and stay on their devices."""
    with np.load(file, allow_pickle=False) as arrays:
        for path, tensor in _tensors(state, "state"):
            stored = torch.from_numpy(arrays[path])
            tensor.resize_(stored.shape).copy_(stored)


def snapshot_bytes(state: Any) -> int:
    return sum(tensor.nbytes for _, tensor in _tensors(state, "state"))


def _tensors(state: Any, path: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(state, Tensor):
        yield path, state
    elif is_dataclass(state):
        for field in fields(state):
            yield from _tensors(getattr(state, field.name), f"{path}.{field.name}")
    elif isinstance(state, tuple):
        for index, item in enumerate(state):
            yield from _tensors(item, f"{path}.{index}")
    elif state is not None:
        raise TypeError(f"{path} is a {type(state).__name__}; state holds only tensors, dataclasses and tuples")
