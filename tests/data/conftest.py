import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torchvision

from raysim.data import FashionMNIST


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The only place that a download can reach: a folder served on loopback. Nothing is installed or cached."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
    address, datasets = f"http://127.0.0.1:{server.server_port}/", torchvision.datasets
    for dataset in (datasets.MNIST, datasets.FashionMNIST):
        monkeypatch.setattr(dataset, "mirrors", [address])
    for dataset in (datasets.CIFAR10, datasets.CIFAR100, datasets.STL10):
        monkeypatch.setattr(dataset, "url", address + dataset.filename)
    monkeypatch.setattr(FashionMNIST, "download", replace(FashionMNIST.download, debian_folder=tmp_path / "debian"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder
    server.shutdown()
    server.server_close()
