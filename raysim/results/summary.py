"""The figures that sum up a finished run."""

import hashlib
import os
import platform
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

METRICS = ("main_accuracy", "base_accuracy", "asr")
TAIL_ROUNDS = 6
PACKAGES = ("raysim", "torch", "ray", "numpy", "scipy", "scikit-learn")


def round_figures(rounds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    seconds = [row["seconds"] for row in rounds]
    tails = {name: [row[name] for row in rounds[-TAIL_ROUNDS:] if row.get(name) is not None] for name in METRICS}
    return {
        "rounds": len(rounds),
        **{name: rounds[-1][name] for name in METRICS},
        **{f"{name}_last{TAIL_ROUNDS}": fmean(tail) if tail else None for name, tail in tails.items()},
        "skipped_rounds": sum(row["skipped"] for row in rounds),
        "invalid_updates": sum(row["invalid"] for row in rounds),
        "seconds": sum(seconds),
        "seconds_per_round": median(seconds[1:] or seconds),
    }


def detection_rates(clients: pa.Table) -> dict[str, float | None]:
    """Over updates: a poisoned one is a positive, an honest client's a negative, a dormant attacker's neither."""
    attacking, malicious, accepted = (clients[name].to_numpy() for name in ("attacking", "malicious", "accepted"))
    return _rates(missed=accepted[attacking], wronged=~accepted[~malicious])


def ban_rates(admitted: Tensor, attackers: Collection[int]) -> dict[str, float | None]:
    """The same rates over clients, at the end of a run in which some were banned."""
    if admitted.all():
        return {}
    malicious = np.isin(np.arange(len(admitted)), list(attackers))
    rates = _rates(missed=admitted.numpy()[malicious], wronged=~admitted.numpy()[~malicious])
    return {f"client_{name}": rate for name, rate in rates.items()}


def weights_sha256(weights: Tensor) -> str:
    return hashlib.sha256(weights.cpu().numpy().tobytes()).hexdigest()


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):  # a checkout can be run without installing it
            found[package] = version(package)
    return found


def driver_hardware(device: torch.device) -> dict[str, Any]:
    processor = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "platform": platform.platform(),
        "processor": processor,
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "host_cores": os.cpu_count(),
        "defense_device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
    }


def _rates(missed: NDArray[np.bool_], wronged: NDArray[np.bool_]) -> dict[str, float | None]:
    outcomes = {"dacc": ~np.concatenate([missed, wronged]), "fpr": wronged, "fnr": missed}
    return {name: float(hits.mean()) if len(hits) else None for name, hits in outcomes.items()}
