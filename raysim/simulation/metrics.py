"""Accuracy and attack success, from predictions on the test set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysim.attacks import Attack
from raysim.data import Images
from raysim.training.host import Test, Tested

TEST_CHUNK = 1000  # fixed, so that sums do not depend on the number of actors


def split_test_set(data: Images) -> list[Test]:
    return [Test(slice(start, start + TEST_CHUNK)) for start in range(0, len(data.test.labels), TEST_CHUNK)]


def measure(parts: Sequence[Tested], data: Images, attack: Attack) -> dict[str, Any]:
    labels = data.test.labels
    right = np.concatenate([part.predictions for part in parts]) == labels
    by_class = [_share(right[labels == label]) for label in range(len(data.class_names))]
    return {
        "main_accuracy": _share(right),
        "base_accuracy": _share(right[labels != attack.target]) if attack.source is None else by_class[attack.source],
        "asr": _share(np.concatenate([part.triggered_predictions for part in parts]) == attack.target),
        "loss": sum(part.loss_sum for part in parts) / len(labels),
        "class_accuracy": by_class,
    }


def _share(hits: NDArray[np.bool_]) -> float | None:
    return float(hits.mean()) if len(hits) else None
