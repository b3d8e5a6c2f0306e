import json
from dataclasses import replace

import numpy as np
import pytest

from raysim.data import FEMNIST
from tests.data.helpers import assert_holds, assert_refused, noise, write

IMAGES = noise(24, 1, 28, 28)
LABELS = np.arange(24) + 38


def leaf_json(**rows_of):
    samples = {
        writer: {"x": (IMAGES[rows].reshape(-1, 784) / 255).tolist(), "y": LABELS[rows].tolist()}
        for writer, rows in rows_of.items()
    }
    counts = [len(each["y"]) for each in samples.values()]
    return json.dumps({"users": list(samples), "num_samples": counts, "user_data": samples}).encode()


@pytest.fixture
def folder(tmp_path):
    files = {
        "train/all_data_0_niid_0_keep_0_train_9.json": leaf_json(f0002_01=slice(2), f0000_14=slice(2, 3)),
        "train/all_data_1_niid_0_keep_0_train_9.json": leaf_json(f0001_41=slice(3, 5)),
        "test/all_data_0_niid_0_keep_0_test_9.json": leaf_json(f0002_01=slice(5, 6), f0000_14=slice(0)),
        "all_data/all_data_0.json": leaf_json(f0000_14=slice(3), f0001_41=slice(3, 24)),
    }
    return write(tmp_path / "femnist/data", files)


def test_leafs_split_is_kept_with_its_writers(tmp_path, folder):
    for path in (folder, folder.parent, tmp_path):
        data = FEMNIST(path=str(path)).load()
        assert_holds(data, IMAGES[:6], LABELS[:6])
        assert (data.train.writers.tolist(), data.test.writers.tolist()) == ([2, 2, 0, 1, 1], [2])
    assert (data.class_names[10], data.class_names[61]) == ("A", "z")
    assert replace(data, train=replace(data.train, writers=data.train.writers[::-1])).sha256() != data.sha256()


def test_without_a_split_every_tenth_sample_of_a_writer_is_for_testing(folder):
    for file in folder.glob("t*/*.json"):
        file.unlink()
    order = [*np.delete(np.arange(24), [12, 22]), 12, 22]
    assert_holds(FEMNIST(path=str(folder)).load(), IMAGES[order], LABELS[order])


def one_writer(x, y):
    return json.dumps({"user_data": {"f0000_14": {"x": x, "y": y}}}).encode()


DAMAGE = {
    "cut": (leaf_json(f0000_14=slice(1))[:-9], "cannot be read as LEAF's JSON"),
    "other JSON": (b"{}", "lacks 'user_data'"),
    "wrong size": (one_writer([[1.0] * 783], [0]), "f0000_14 does not have one image of 784"),
    "too few labels": (one_writer([[1.0] * 784], []), "f0000_14 does not have one image of 784"),
    "other scale": (one_writer([[255] * 784], [0]), "not from 0 to 1"),
    "fraction": (one_writer([[1.0] * 784], [0.5]), "not all whole numbers"),
    "unknown class": (one_writer([[1.0] * 784], [62]), "class 62"),
}


@pytest.mark.parametrize(("content", "problem"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_named(folder, content, problem):
    assert_refused(FEMNIST, write(folder, {"test/more.json": content}), f"more.json .*{problem}")
