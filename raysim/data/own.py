"""The user's own images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from raysim.attacks import Trigger
from raysim.data.contents import Contents, numbered, to_splits
from raysim.data.formats import hub
from raysim.data.images import Dataset, Images
from raysim.data.statistics import mean_and_std
from raysim.defenses import SettingError

MOST_UNNAMED_CLASSES = 100_000  # beyond this the column holds identifiers, and the model would not fit in memory


class Parquet(Dataset):
    """Any labelled images of one size, as Parquet shards in the layout of the Hugging Face Hub.

    path: the folder of train-*.parquet, and of test-*.parquet or valid*.parquet.
    label: the column of labels. Null takes label, fine_label, labels or character.
    """

    name = "parquet"
    label: str | None = None

    def load(self) -> Images:
        if self.path is None:
            raise SettingError("path", "must be set to a folder of Parquet shards")
        root = Path(self.path).expanduser()
        if not (shards := hub.find_shards(root)):
            raise SettingError("path", f"{root} {'lacks train-*.parquet' if root.is_dir() else 'is not a folder'}")
        contents = hub.read(shards, self.label)
        class_names = contents.class_names or numbered(_count_classes(contents))
        channels = max(part.images.shape[1] for part in contents.train + contents.test)
        train, test = to_splits(contents, (channels, *contents.train[0].images.shape[2:]), len(class_names))
        return Images(train, test, class_names, *mean_and_std(train.images), _visible_trigger(train.images))


def _count_classes(contents: Contents) -> int:
    return min(1 + max(int(part.labels.max(initial=0)) for part in contents.train), MOST_UNNAMED_CLASSES)


def _visible_trigger(images: NDArray[np.uint8]) -> Trigger:
    """A plus in the top left corner: black where the images are light there, and else white."""
    height, width = images.shape[2:]
    side = min(height, width)
    trigger = Trigger(size=min(max(side // 6 | 1, 3), side), row=0, column=0)
    background = images[:, :, trigger.mask(height, width).numpy()].mean()
    return replace(trigger, value=0 if background > 127.5 else 255)
