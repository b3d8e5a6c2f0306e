import os
import socket
import tempfile
from pathlib import Path

from raysim.attacks import Trigger
from raysim.data import idx
from raysim.data.images import Dataset, Images
from raysim.defenses import SettingError
from raysim.errors import RaysimError

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
DOWNLOAD_TIMEOUT_SECONDS = 30
CLASS_NAMES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


class FashionMNIST(Dataset):
    """Fashion-MNIST (Zalando Research): 70,000 grey images of 28×28 pixels in 10 classes.

    Its four IDX files are taken from `path`, else from Debian's package dataset-fashion-mnist, else
    downloaded into ~/.cache/raysim.
    """

    name = "fmnist"

    def load(self) -> Images:
        files = _find_anywhere() if self.path is None else _find_under(Path(self.path).expanduser())
        train, test = (
            idx.read_split(files[images], files[labels], len(CLASS_NAMES))
            for images, labels in (idx.TRAIN_FILES, idx.TEST_FILES)
        )
        if train.images.shape[1:] != test.images.shape[1:]:
            raise RaysimError(f"the images in {files[idx.TEST_FILES[0]]} differ in size from the training images")
        # The normalisation and the trigger are those of the RLR authors' code, whose setting STAR-FL follows.
        trigger = Trigger(size=5, row=5, column=3, value=255)
        return Images(train, test, CLASS_NAMES, mean=(0.286,), std=(0.353,), trigger=trigger)


def _find_under(root: Path) -> dict[str, Path]:
    files = max((idx.find_files(root / below) for below in (".", "raw", "FashionMNIST/raw")), key=len)
    if missing := [name for name in idx.FILES if name not in files]:
        problem = f"lacks {', '.join(missing)} (with or without .gz)" if root.is_dir() else "is not a folder"
        raise SettingError("path", f"{root} {problem}")
    return files


def _find_anywhere() -> dict[str, Path]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "raysim" / "fashion-mnist"
    for folder in (DEBIAN_FOLDER, cache):
        if len(files := idx.find_files(folder)) == len(idx.FILES):
            return files
    _download(cache)
    return idx.find_files(cache)


def _download(cache: Path) -> None:
    from torchvision.datasets import FashionMNIST as Download

    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_SECONDS)  # torchvision sets none, and would hang behind a firewall
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # Only whole, verified files reach the cache.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            for file in Path(Download(scratch, download=True).raw_folder).glob("*.gz"):
                file.replace(cache / file.name)
    except (OSError, RuntimeError) as error:
        raise RaysimError(
            f"Fashion-MNIST could not be downloaded ({' '.join(str(error).split())}). "
            f"Put {', '.join(f'{name}.gz' for name in idx.FILES)} into {cache}, "
            "or set data.path to their folder, or install Debian's package dataset-fashion-mnist"
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
