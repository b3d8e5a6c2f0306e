"""The IDX files in which MNIST and its relatives are published."""

import gzip
import zlib
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from raysim.data.images import Split
from raysim.errors import RaysimError

TRAIN_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte")
TEST_FILES = ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
FILES = TRAIN_FILES + TEST_FILES
UNSIGNED_BYTES = 0x800
LARGEST_BYTES = 2**32


def find_files(folder: Path) -> dict[str, Path]:
    """Those of the four files that lie in `folder`, gzipped or not."""
    present = sorted(path for path in folder.glob("*") if path.is_file())
    named = {path.name.lower().removesuffix(".gz").replace(".idx", "-idx"): path for path in present}
    return {name: named[name] for name in FILES if name in named}


def read_split(images_file: Path, labels_file: Path, classes: int) -> Split:
    images, labels = read_idx(images_file, 3), read_idx(labels_file, 1)
    if len(images) != len(labels):
        raise RaysimError(f"{images_file} holds {len(images)} images, but {labels_file} {len(labels)} labels")
    if labels.max() >= classes:
        raise RaysimError(f"{labels_file} holds the label {labels.max()}; this dataset has {classes} classes")
    return Split(images[:, None], labels.astype(np.int64))


def read_idx(path: Path, axes: int) -> NDArray[np.uint8]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            magic, *shape = np.frombuffer(file.read(4 * (1 + axes)), ">u4").tolist()
            if magic != UNSIGNED_BYTES + axes or not 0 < prod(shape) <= LARGEST_BYTES:
                raise ValueError(f"its header is not that of 1 byte to 4 GiB in {axes} dimensions")
            # Asking for one byte more reaches the end of the file, where gzip checks its checksum.
            return np.frombuffer(file.read(prod(shape) + 1), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise RaysimError(f"{path} is not a whole IDX file: {error}") from error
