"""Writes image files, and tells them from files that mptrain did not write."""

import io
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mptrain.runtime.files import write_whole

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # By the number of channels.
PNG_INDEXED = 3
PNG_FILTER_SUB = 1
# The text chunk that follows the header of each PNG file of ours.
MARK = b"Software\0mptrain"
SOFTWARE = "mptrain"
EXIF_SOFTWARE = 305
HEAD_BYTES = 64
PILLOW_OPTIONS = {"compress_level": 1, "quality": 95}


def write_image(
    path: Path, strips: Iterable[np.ndarray], height: int, palette: np.ndarray | None = None
) -> None:
    """Strips of rows×W×C bytes, from the top down, in the format that the name says.

    Of other than 3 or 4 channels, only the first is shown. A `palette` has a row of RGB bytes for
    each value of that channel.
    """
    shown = (strip if strip.shape[2] in (3, 4) else strip[:, :, :1] for strip in strips)
    with write_whole(path) as file:
        if path.suffix.lower() == ".png":
            _write_png(file, shown, height, palette)
            return
        from PIL import Image

        image = None
        top = 0
        for strip in shown:
            part = Image.fromarray(strip[:, :, 0] if strip.shape[2] == 1 else strip)
            image = image or Image.new(part.mode, (part.width, height))
            image.paste(part, (0, top))
            top += part.height
        assert image
        if palette is not None:
            image.putpalette(palette.tobytes())
        image.save(file, Image.registered_extensions()[path.suffix.lower()], **_options(path))


def _options(path: Path) -> dict[str, Any]:
    """Pillow's options, with our mark in the form that the format has for one, if any."""
    from PIL import Image

    exif = Image.Exif()
    exif[EXIF_SOFTWARE] = SOFTWARE
    mark = {"comment": SOFTWARE} if path.suffix.lower() == ".gif" else {"exif": exif}
    return PILLOW_OPTIONS | mark


def _write_png(
    file: BinaryIO, strips: Iterable[np.ndarray], height: int, palette: np.ndarray | None
) -> None:
    """Pillow needs all of an image in memory, which for an enlarged photograph is too much."""

    def write_chunk(kind: bytes, data: bytes) -> None:
        checksum = zlib.crc32(kind + data)
        file.write(struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum))

    compressor = zlib.compressobj(1)
    for number, strip in enumerate(strips):
        rows, width, channels = strip.shape
        if number == 0:
            file.write(PNG_SIGNATURE)
            colour_type = PNG_COLOUR_TYPES[channels] if palette is None else PNG_INDEXED
            write_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0))
            write_chunk(b"tEXt", MARK)
            if palette is not None:
                write_chunk(b"PLTE", palette.tobytes())
        differences = np.diff(strip, axis=1, prepend=np.uint8(0)).reshape(rows, -1)
        lines = np.insert(differences, 0, PNG_FILTER_SUB, axis=1)
        if compressed := compressor.compress(lines.tobytes()):
            write_chunk(b"IDAT", compressed)
    write_chunk(b"IDAT", compressor.flush())
    write_chunk(b"IEND", b"")


def is_own_image(path: Path) -> bool:
    """Whether `write_image` wrote a file. Of BMP and PNM files, that cannot be told.

    A TGA file, or a stored PNG without the mark, is ours if encoding it again gives its bytes.
    """
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    if struct.pack(">I", len(MARK)) + b"tEXt" + MARK in head:
        return True
    from PIL import Image

    again = io.BytesIO()
    try:
        with Image.open(path) as image:
            if image.format == "GIF":
                return image.info.get("comment") == SOFTWARE.encode()
            if image.format not in ("PNG", "TGA"):
                return image.getexif().get(EXIF_SOFTWARE) == SOFTWARE
            Image.fromarray(np.asarray(image)).save(again, image.format, **PILLOW_OPTIONS)
    except Exception:  # Pillow's decoders raise many kinds for a damaged file.
        return False
    return again.getvalue() == path.read_bytes()
