import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from raysim import RaysimError, SettingError
from raysim.data import IID, Digits, Dirichlet, FashionMNIST, fashion_mnist, idx
from raysim.models import CNN, MLP, CNNLite, LeNet

IMAGES = np.random.default_rng(0).integers(256, size=(12, 28, 28), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 10


def idx_bytes(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_dataset(folder, name=lambda name: f"{name}.gz"):
    folder.mkdir(parents=True, exist_ok=True)
    for stem, array in zip(idx.FILES, (IMAGES[:8], LABELS[:8], IMAGES[8:], LABELS[8:]), strict=True):
        packed = name(stem).lower().endswith(".gz")
        (folder / name(stem)).write_bytes(gzip.compress(idx_bytes(array)) if packed else idx_bytes(array))
    return folder


def assert_loads(dataset):
    data = dataset.load()
    assert_array_equal(np.concatenate([data.train.images, data.test.images]), IMAGES[:, None])
    assert_array_equal(data.test.labels, LABELS[8:])
    return data


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The only place that a download can reach: a folder served on loopback. Nothing is installed or cached."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
    monkeypatch.setattr(torchvision.datasets.FashionMNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
    monkeypatch.setattr(fashion_mnist, "DEBIAN_FOLDER", tmp_path / "debian")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("below", [".", "FashionMNIST/raw"])
@pytest.mark.parametrize("name", [str, "{}.gz".format, lambda name: f"{name}.gz".upper().replace("-IDX", ".IDX")])
def test_files_as_people_keep_them(tmp_path, below, name):
    write_dataset(tmp_path / below, name)
    assert_loads(FashionMNIST(path=str(tmp_path)))


def test_debians_copy_is_found_and_has_the_published_trigger(tmp_path, mirror):
    write_dataset(tmp_path / "debian")
    mask = assert_loads(FashionMNIST()).trigger.mask(28, 28)
    plus = {(row, 5) for row in range(5, 10)} | {(7, column) for column in range(3, 8)}
    assert set(map(tuple, mask.nonzero().tolist())) == plus


def test_a_download_is_cached(mirror, monkeypatch):
    files = list(write_dataset(mirror).iterdir())
    resources = [(file.name, hashlib.md5(file.read_bytes()).hexdigest()) for file in files]
    monkeypatch.setattr(torchvision.datasets.FashionMNIST, "resources", resources)
    assert_loads(FashionMNIST())
    for file in files:
        file.unlink()
    assert_loads(FashionMNIST())


def test_a_failed_download_says_where_to_put_the_files(tmp_path, mirror):
    with pytest.raises(RaysimError, match=f"Put train-images-idx3-ubyte.gz, .* into {tmp_path}/cache/raysim"):
        FashionMNIST().load()
    assert not list((tmp_path / "cache/raysim/fashion-mnist").iterdir())


def test_a_wrong_path_never_falls_back_to_other_data(tmp_path):
    (write_dataset(tmp_path) / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(SettingError, match="lacks t10k-labels-idx1-ubyte"):
        FashionMNIST(path=str(tmp_path)).load()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>Not found</html>",
        gzip.compress(idx_bytes(LABELS[:8]))[:-6],
        gzip.compress(idx_bytes(LABELS[:8])[:-1]),
        gzip.compress(idx_bytes(IMAGES[:8])),
        gzip.compress(idx_bytes(LABELS[:7])),
        gzip.compress(idx_bytes(LABELS[:8] + 9)),
    ],
    ids=["empty", "a web page", "cut gzip", "cut data", "images", "too few", "unknown class"],
)
def test_a_damaged_file_is_named(tmp_path, content):
    (write_dataset(tmp_path) / "train-labels-idx1-ubyte.gz").write_bytes(content)
    with pytest.raises(RaysimError, match="train-labels-idx1-ubyte"):
        FashionMNIST(path=str(tmp_path)).load()


def test_digits_keep_their_test_images_apart_and_are_normalised():
    data = Digits().load()
    assert len(data.train.labels) + len(data.test.labels) == 1797
    assert not {image.tobytes() for image in data.train.images} & {image.tobytes() for image in data.test.images}
    pixels = data.train.images / 255
    assert (pixels.mean(), pixels.std()) == pytest.approx((*data.mean, *data.std), abs=0.002)


@given(
    st.sampled_from([IID(), Dirichlet(alpha=0.001), Dirichlet(alpha=0.5), Dirichlet(alpha=100)]),
    st.integers(1, 200),
    st.integers(0, 1000),
)
def test_shards_are_disjoint_cover_the_data_and_are_never_empty(partition, clients, seed):
    rng = np.random.default_rng(seed)
    shards = partition.split(rng.integers(10, size=200), clients, rng)
    assert len(shards) == clients
    assert min(map(len, shards)) >= 1
    assert sorted(np.concatenate(shards)) == list(range(200))


@pytest.mark.parametrize("alpha", [0.3, 5])
def test_dirichlet_shares_have_the_distributions_variance(alpha):
    labels, clients = np.arange(100_000) % 200, 10
    shards = Dirichlet(alpha=alpha).split(labels, clients, np.random.default_rng(0))
    shares = np.array([np.bincount(labels[shard], minlength=200) / 500 for shard in shards])
    assert shares.var() == pytest.approx(0.1 * 0.9 / (clients * alpha + 1), rel=0.1)


@pytest.mark.parametrize(
    ("model", "count"), [(CNN(), 1_199_882), (CNNLite(), 27_690), (LeNet(), 44_426), (MLP(), 199_210)]
)
def test_parameter_counts(model, count):
    assert sum(parameter.numel() for parameter in model.build((1, 28, 28), 10).parameters()) == count
