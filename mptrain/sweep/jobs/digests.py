"""Quick digests of input files, so that a job on changed data counts as another job."""

import os
import zlib
from pathlib import Path

from mptrain.data.images.listing import is_pattern, list_images, split_pattern
from mptrain.data.tables.formats.parts import list_parts
from mptrain.errors import InputError

# A file of up to so many pieces is read whole; of a larger one, that many are read.
PIECES = 256
PIECE_BYTES = 2**18


def digest(path: str) -> str:
    """Of a file's bytes, or of the names and sizes of the files of a folder or a pattern."""
    try:
        if parts := list_parts(Path(path)):
            return f"{_of_parts(path, parts):08x}"
        if os.path.isdir(path):
            return f"{_of_folder(path, 0):08x}"
        if is_pattern(path):
            return f"{_of_pattern(path):08x}"
        if os.path.isfile(path):
            return f"{_of_file(path):08x}"
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    if os.path.exists(path):
        raise InputError(f"{path} is not a file, and every job of a sweep must read it")
    raise InputError(f"{path} does not exist")


def _of_file(path: str) -> int:
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        total = zlib.crc32(str(size).encode())
        count = min(PIECES, size // PIECE_BYTES + 1)
        for piece in range(count):
            file.seek(piece * max(0, size - PIECE_BYTES) // max(1, count - 1))
            total = zlib.crc32(file.read(PIECE_BYTES), total)
    return total


def _of_parts(source: str, parts: list[Path]) -> int:
    """A table's parts are read, as a single file is. Their folders' names may hold a column."""
    folder = source if os.path.isdir(source) else split_pattern(source)[0]
    lines = (f"{part.relative_to(folder)} {_of_file(str(part))}" for part in parts)
    return zlib.crc32(os.fsencode("\n".join(lines)))


def _of_pattern(pattern: str) -> int:
    """Only the images that match count, as the sweep's own folder may lie beside them."""
    listing = list_images(Path(pattern))
    total = 0
    for name in listing.images:
        size = os.path.getsize(os.path.join(listing.folder, name))
        total = zlib.crc32(os.fsencode(f"{name} {size}"), total)
    return total


def _of_folder(path: str, total: int) -> int:
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        total = zlib.crc32(os.fsencode(entry.name), total)
        if entry.is_file():
            total = zlib.crc32(str(entry.stat().st_size).encode(), total)
        elif entry.is_dir() and not _leads_back(entry, path):
            total = _of_folder(entry.path, total)
    return total


def _leads_back(entry: os.DirEntry[str], parent: str) -> bool:
    if not entry.is_symlink():
        return False
    target = os.path.realpath(entry.path)
    return os.path.commonpath([target, os.path.realpath(parent)]) == target
