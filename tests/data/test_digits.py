import pytest

from raysim.data import Digits


def test_digits_keep_their_test_images_apart_and_are_normalised():
    data = Digits().load()
    assert len(data.train.labels) + len(data.test.labels) == 1797
    assert not {image.tobytes() for image in data.train.images} & {image.tobytes() for image in data.test.images}
    pixels = data.train.images / 255
    assert (pixels.mean(), pixels.std()) == pytest.approx((*data.mean, *data.std), abs=0.002)
