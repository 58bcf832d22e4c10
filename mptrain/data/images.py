"""Image files as upright H×W×C bytes, whatever their mode and depth."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mptrain.errors import InputError
from mptrain.runtime.files import write_whole

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
GREY = ("1", "L", "LA", "I", "F")


class BadImage(InputError):
    """A file that `--skip-bad` would leave out."""


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            yield image
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file.
        raise BadImage(f"cannot read the image {path}: {error}") from None


def image_shape(path: str) -> tuple[int, int, int]:
    """The shape that the image has by itself: one channel if it is grey, else three."""
    with _opened(path) as image:
        width, height = image.size
        if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        return height, width, 1 if image.mode.split(";")[0] in GREY else 3


def read_image(
    path: str, channels: int, size: tuple[int, ...] | None = None, fit: str = "crop"
) -> np.ndarray:
    """`size` is the height and width to scale it to. Where alpha is dropped, white is behind."""
    if channels not in MODES:
        raise InputError(f"an image file gives 1 to 4 channels, not {channels}")
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] in "IF":
            values = np.asarray(image) / (1 if image.mode == "F" else 65535)
            image = Image.fromarray(to_bytes(values))
        if image.has_transparency_data and channels in (1, 3):
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert(MODES[channels])
        if size and image.size != (box := (size[1], size[0])):
            image = ImageOps.fit(image, box) if fit == "crop" else image.resize(box)
        return np.asarray(image).reshape(image.height, image.width, channels)


def to_bytes(values: np.ndarray) -> np.ndarray:
    """From units of 0..1, clamped."""
    return np.rint(np.nan_to_num(values).clip(0, 1) * 255).astype(np.uint8)


def write_image(path: Path, pixels: np.ndarray) -> None:
    """H×W×C bytes, in the format that the name says. Of odd channels, only the first is shown."""
    image = Image.fromarray(pixels if pixels.shape[2] in (3, 4) else pixels[:, :, 0])
    with write_whole(path) as file:
        form = Image.registered_extensions()[path.suffix.lower()]
        image.save(file, form, compress_level=1, quality=95)
