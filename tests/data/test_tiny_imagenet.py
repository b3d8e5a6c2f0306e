import shutil

import numpy as np
import pytest
import torchvision

from raysim.data import TinyImageNet
from tests.data.helpers import assert_holds, assert_refused, encode, noise, pack, write

WNIDS = ["n03", "n01", "n02"]
IMAGES = noise(3, 3, 64, 64)
ANNOTATIONS = b"val_0.JPEG\tn03\t0\t32\t44\t62\nval_1.JPEG\tn01\t52\t55\t57\t59\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(TinyImageNet, "class_names", TinyImageNet.class_names[:3])
    files = {
        "wnids.txt": "\n".join(WNIDS).encode(),
        "words.txt": b"n00\tentity\nn01\tgoldfish, Carassius auratus\nn02\ttabby\nn03\tbarn\n",
        "val/val_annotations.txt": ANNOTATIONS,
        "val/images/val_0.JPEG": encode(IMAGES[0], "JPEG"),
        "val/images/val_1.JPEG": encode(IMAGES[1, :1], "JPEG"),
        "test/images/test_0.JPEG": encode(IMAGES[2], "JPEG"),
    }
    for wnid, image in zip(WNIDS, IMAGES, strict=True):
        files[f"train/{wnid}/{wnid}_boxes.txt"] = b""
        files[f"train/{wnid}/images/{wnid}_0.JPEG"] = encode(image[:1], "JPEG")
        files[f"train/{wnid}/images/{wnid}_1.JPEG"] = encode(image[:1] if wnid == "n02" else image, "JPEG")
    return write(tmp_path / "tiny-imagenet-200", files)


def test_the_folder_its_parent_and_the_zip_agree_with_torchvision(tmp_path, folder):
    train, test = (list(torchvision.datasets.ImageFolder(folder / split)) for split in ("train", "val"))
    images = np.stack([image for image, _ in train + test]).transpose(0, 3, 1, 2)
    write(folder, {"train/n01/images/._n01_0.JPEG": b"what macOS leaves behind"})
    for path in (folder, tmp_path, pack(folder, tmp_path, "zip")):
        data = TinyImageNet(path=str(path)).load()
        assert_holds(data, images, [label for _, label in train] + [2, 0])
        assert data.class_names == ("goldfish, Carassius auratus", "tabby", "barn")


DAMAGE = {
    "cut": ("val/images/val_1.JPEG", encode(IMAGES[0], "JPEG")[:-200], "val_1.JPEG: image file is truncated"),
    "empty": ("val/images/val_1.JPEG", b"", "val_1.JPEG is none of JPEG"),
    "small": ("val/images/val_1.JPEG", encode(IMAGES[0, :, :32], "JPEG"), "val_1.JPEG has 32×64 pixels"),
    "no annotation": ("val/images/val_2.JPEG", b"", "val_annotations.txt lacks the image val_2.JPEG"),
    "no image": ("val/val_annotations.txt", ANNOTATIONS + b"val_2.JPEG\tn01", "val_2.JPEG, which is missing"),
    "unknown class": ("val/val_annotations.txt", ANNOTATIONS.replace(b"n03", b"n04"), "wnids.txt lacks the class n04"),
    "no tabs": ("val/val_annotations.txt", ANNOTATIONS.replace(b"\t", b","), "val_annotations.txt has no tab"),
    "no name": ("words.txt", b"n01\tgoldfish", "words.txt lacks the class n02"),
}


@pytest.mark.parametrize(("name", "content", "problem"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_named(folder, name, content, problem):
    assert_refused(TinyImageNet, write(folder, {name: content}), problem)


def test_a_class_without_images_is_named(folder):
    shutil.rmtree(folder / "train/n02")
    assert_refused(TinyImageNet, folder, "n02, which has no training images")
