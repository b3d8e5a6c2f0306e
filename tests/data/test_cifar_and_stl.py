import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import torchvision
from numpy.testing import assert_array_equal

from raysim.data import CIFAR10, CIFAR100, STL10
from tests.data.helpers import assert_holds, assert_refused, md5, noise, pack, write

IMAGES, LARGE_IMAGES = noise(12, 3, 32, 32), noise(12, 3, 96, 96)
LABELS = np.arange(12, dtype=np.uint8) % 10
NAMES = [f"class {label}" for label in range(100)]
BATCHES = {f"data_batch_{number + 1}": slice(2 * number, 2 * number + 2) for number in range(5)}
BATCHES["test_batch"] = slice(10, 12)
SPLITS = {"train": slice(10), "test": slice(10, 12)}


def python2_batch(images, **labels):
    """The opcodes that Python 2 wrote for the published batches, with byte strings where Python 3 has text."""

    def string(value):
        return b"T" + struct.pack("<I", len(value)) + value

    def number(value):
        return b"J" + struct.pack("<i", value)

    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN" + number(-1) * 2 + b"K\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01"
    array += number(len(images)) + number(images[0].size) + b"\x86" + dtype + b"\x89" + string(images.tobytes()) + b"tb"
    lists = b"".join(string(key.encode()) + b"](" + b"".join(map(number, row)) + b"e" for key, row in labels.items())
    return b"\x80\x02}(" + string(b"data") + array + lists + b"u."


def binary_batch(images, *labels):
    return np.column_stack([*labels, images.reshape(len(images), -1)]).tobytes()


def python_10(root):
    files = {name: python2_batch(IMAGES[rows], labels=LABELS[rows]) for name, rows in BATCHES.items()}
    return write(root / "cifar-10-batches-py", files | {"batches.meta": pickle.dumps({"label_names": NAMES[:10]})})


def binary_10(root):
    files = {f"{name}.bin": binary_batch(IMAGES[rows], LABELS[rows]) for name, rows in BATCHES.items()}
    return write(root / "cifar-10-batches-bin", files | {"batches.meta.txt": "\n".join([*NAMES[:10], "\n"]).encode()})


def python_100(root):
    files = {
        name: python2_batch(IMAGES[rows], coarse_labels=LABELS[rows] // 5, fine_labels=LABELS[rows])
        for name, rows in SPLITS.items()
    }
    return write(root / "cifar-100-python", files | {"meta": pickle.dumps({"fine_label_names": NAMES})})


def binary_100(root):
    files = {
        f"{name}.bin": binary_batch(IMAGES[rows], LABELS[rows] // 5, LABELS[rows]) for name, rows in SPLITS.items()
    }
    return write(root / "cifar-100-binary", files | {"fine_label_names.txt": "\r\n".join(NAMES).encode()})


def stl(root):
    files = {f"{name}_X.bin": LARGE_IMAGES[rows].swapaxes(2, 3).tobytes() for name, rows in SPLITS.items()}
    files |= {f"{name}_y.bin": (LABELS[rows] + 1).tobytes() for name, rows in SPLITS.items()}
    return write(root / "stl10_binary", files | {"unlabeled_X.bin": b""})


DOWNLOADS = [(CIFAR10, python_10), (CIFAR100, python_100), (STL10, stl)]


@pytest.mark.parametrize(("dataset", "publish"), [*DOWNLOADS, (CIFAR10, binary_10), (CIFAR100, binary_100)])
def test_the_folder_its_parent_and_the_archive_give_the_same(tmp_path, dataset, publish):
    folder = publish(tmp_path)
    for path in (folder, tmp_path, pack(folder, tmp_path), pack(folder, tmp_path, "zip")):
        data = dataset(path=str(path)).load()
        assert_holds(data, LARGE_IMAGES if dataset is STL10 else IMAGES, LABELS)
        assert data.class_names[1] == ("bird" if dataset is STL10 else "class 1")


@pytest.mark.filterwarnings("ignore:dtype.*align")  # torchvision hands Python 2's pickles to NumPy
@pytest.mark.parametrize(("dataset", "publish"), DOWNLOADS)
def test_a_download_is_cached_and_agrees_with_torchvision(tmp_path, mirror, monkeypatch, dataset, publish):
    folder, reference = publish(tmp_path), getattr(torchvision.datasets, dataset.__name__)
    archive = pack(folder, tmp_path).rename(mirror / reference.filename)
    monkeypatch.setattr(reference, "tgz_md5", md5(archive))
    for key in ("train_list", "test_list"):
        monkeypatch.setattr(reference, key, [[name, md5(folder / name)] for name, _ in getattr(reference, key)])
    if dataset is not STL10:
        monkeypatch.setitem(reference.meta, "md5", md5(folder / reference.meta["filename"]))
    data = dataset().load()
    archive.unlink()
    assert dataset().load().sha256() == data.sha256()
    images, labels = zip(*reference(tmp_path), strict=True)
    assert_array_equal(data.train.images.transpose(0, 2, 3, 1), np.stack(images))
    assert_array_equal(data.train.labels, labels)


def test_a_batch_that_python_3_pickled_again_is_read(tmp_path):
    batch = {"data": IMAGES[10:].reshape(2, -1), "labels": LABELS[10:].tolist()}
    folder = write(python_10(tmp_path), {"test_batch": pickle.dumps(batch, 4)})
    assert_holds(CIFAR10(path=str(folder)).load(), IMAGES, LABELS)


def test_reading_a_pickle_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    assert_refused(CIFAR10, write(python_10(tmp_path), {"test_batch": pickle.dumps(Touch())}), "would call pathlib")
    assert not (tmp_path / "touched").exists()


DAMAGE = {
    "cut pickle": (CIFAR10, python_10, "test_batch", python2_batch(IMAGES, labels=LABELS)[:999], "truncated"),
    "no labels": (CIFAR10, python_10, "test_batch", python2_batch(IMAGES), "lacks 'labels'"),
    "too few labels": (CIFAR10, python_10, "test_batch", python2_batch(IMAGES, labels=[1]), "12 images, .* 1 labels"),
    "grey": (CIFAR10, python_10, "test_batch", python2_batch(IMAGES[:, 0], labels=LABELS), "rows of 3072"),
    "floats": (CIFAR10, python_10, "test_batch", pickle.dumps({"data": np.ones((1, 3072))}, 4), "rows of 3072"),
    "cut records": (CIFAR10, binary_10, "test_batch.bin", bytes(3072), "records of 3073"),
    "empty": (CIFAR10, binary_10, "test_batch.bin", b"", "no images"),
    "unknown class": (CIFAR10, binary_10, "test_batch.bin", binary_batch(IMAGES, LABELS + 1), "sample 9 the class 10"),
    "cut images": (STL10, stl, "test_X.bin", bytes(3072), "records of 27648"),
    "labels from 0": (STL10, stl, "test_y.bin", bytes([0, 1]), "label 0, and they run from 1"),
}


@pytest.mark.parametrize(("dataset", "publish", "name", "content", "problem"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_named(tmp_path, dataset, publish, name, content, problem):
    assert_refused(dataset, write(publish(tmp_path), {name: content}), f"{name} .*{problem}")


def test_a_missing_batch_is_named_in_the_version_at_hand(tmp_path):
    (binary_10(tmp_path) / "data_batch_3.bin").unlink()
    assert_refused(CIFAR10, tmp_path, "lacks data_batch_3.bin$")


def test_class_names_must_be_as_many_as_the_classes(tmp_path):
    assert_refused(CIFAR10, write(binary_10(tmp_path), {"batches.meta.txt": b"cat"}), "names 1 classes")


@pytest.mark.parametrize("format", ["gztar", "zip"])
def test_a_damaged_archive_is_named(tmp_path, format):
    archive = pack(stl(tmp_path), tmp_path, format)
    whole = archive.read_bytes()
    middle = len(whole) // 2
    for content in (whole[:middle], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        archive.write_bytes(content)
        assert_refused(STL10, archive, f"{archive.name} cannot be read as an archive")
