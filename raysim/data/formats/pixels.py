"""Bytes to pixels: raw records, and encoded images."""

import io
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

# Pillow knows more, but reads some of them by running another program.
ENCODINGS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
GREY_MODES = ("1", "L", "LA")
COLOUR_MODES = ("P", "PA", "RGB", "RGBA", "CMYK", "YCbCr")


def records(content: bytes, size: int) -> NDArray[np.uint8]:
    if len(content) % size:
        raise ValueError(f"its {len(content)} bytes are not a whole number of records of {size}")
    return np.frombuffer(content, np.uint8).reshape(-1, size)


def decode(encoded: Iterable[tuple[str, bytes]]) -> NDArray[np.uint8]:
    """Named images of one size as [n, channels, height, width], with one channel if all are grey and else three."""
    images: list[NDArray[np.uint8]] = []
    for name, content in encoded:
        try:
            images.append(_decode(content))
        except UnidentifiedImageError as error:
            raise ValueError(f"{name} is none of {', '.join(ENCODINGS)}") from error
        except (OSError, ValueError, SyntaxError) as error:
            raise ValueError(f"{name}: {error}") from error
        if images[-1].shape[1:] != images[0].shape[1:]:
            found, first = ("{}×{}".format(*image.shape[1:]) for image in (images[-1], images[0]))
            raise ValueError(f"{name} has {found} pixels, and the images before it {first}")
    if not images:
        raise ValueError("it holds no images")
    stacked = np.empty((len(images), max(map(len, images)), *images[0].shape[1:]), np.uint8)
    for row, image in enumerate(images):
        stacked[row] = image
    return stacked


def _decode(content: bytes) -> NDArray[np.uint8]:
    image = Image.open(io.BytesIO(content), formats=ENCODINGS)
    if image.mode not in GREY_MODES + COLOUR_MODES:
        raise ValueError(f"its pixels ({image.mode}) are not grey or colour of 8 bits")
    mode = "L" if image.mode in GREY_MODES else "RGB"
    pixels = (image if image.mode == mode else image.convert(mode)).tobytes()
    return np.frombuffer(pixels, np.uint8).reshape(image.height, image.width, -1).transpose(2, 0, 1)
