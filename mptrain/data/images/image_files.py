"""Opens an image file at the right page, and says what shape it has when upright."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import ExifTags, Image

from mptrain.data.images.pages import page_frames
from mptrain.errors import InputError

GREY = ("1", "L", "LA", "I", "F")
# Pillow goes by a file's content, and would hand PostScript named .jpg to Ghostscript.
# TGA has no signature, so it is tried last.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "TGA")
QUARTER_TURNS = (5, 6, 7, 8)  # Of EXIF's orientations.
# What brings the pixels of each orientation upright.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Tag = ExifTags.Base


class BadImage(InputError):
    """A file that `--skip-bad` would leave out."""


@contextmanager
def opened(path: str, page: int | None = 1) -> Iterator[Image.Image]:
    """Open an image. Of several pages it takes that one, and with None it refuses the file."""
    try:
        # Given a path, Pillow maps an uncompressed TIFF with the sides of the upright image.
        with (
            open(path, "rb") as file,
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=FORMATS) as image,
        ):
            _seek_page(image, page, path)
            yield image
    except (InputError, MemoryError):
        raise
    except Image.UnidentifiedImageError:
        raise BadImage(f"cannot read the image {path}: it is of no known format") from None
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file.
        raise BadImage(f"cannot read the image {path}: {error}") from None


def _seek_page(image: Image.Image, page: int | None, path: str) -> None:
    frames = page_frames(image)
    if len(frames) == 1:
        page = 1
    if page is None:
        raise BadImage(f"{path} has {len(frames):,} pages or frames: choose one with --page")
    if page > len(frames):
        raise BadImage(f"{path} has only {len(frames):,} pages or frames, and --page is {page}")
    if image.tell() != frames[page - 1]:
        image.seek(frames[page - 1])


def image_shape(path: str, page: int | None = 1) -> tuple[int, int, int]:
    """Return the shape that the image has by itself: one channel if it is grey, else three."""
    with opened(path, page) as image:
        width, height = image.size
        exif = image.getexif()
        if image.format == "TIFF":  # Pillow gives its size as if it were upright already.
            width = exif[Tag.ImageWidth]
            height = exif[Tag.ImageLength]
        if exif.get(Tag.Orientation) in QUARTER_TURNS:
            width, height = height, width
        return height, width, 1 if image.mode.split(";")[0] in GREY else 3


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """Return an image turned as that orientation tag asks."""
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image
