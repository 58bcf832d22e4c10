"""Digests of input files, so that a job on changed data counts as another job."""

import os
import zlib
from pathlib import Path

from mptrain.data.images.listing import is_pattern, list_images, split_pattern
from mptrain.data.tables.formats.parts import list_parts
from mptrain.errors import InputError

# A sampled digest reads at most so many pieces of a file.
PIECES = 256
PIECE_BYTES = 2**18


def digest(path: str, sampled: bool = False) -> str:
    """A digest of all that a file, a folder or a pattern holds.

    Stored jobs may be named by the `sampled` one, which passes over some changes: it reads only
    part of a large file, and of a folder only the names and sizes.
    """
    try:
        if parts := list_parts(Path(path)):
            return f"{_of_parts(path, parts, sampled):08x}"
        if os.path.isdir(path):
            return f"{_of_folder(path, 0, sampled):08x}"
        if is_pattern(path):
            return f"{_of_pattern(path, sampled):08x}"
        if os.path.isfile(path):
            return f"{_of_file(path, sampled):08x}"
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    if os.path.exists(path):
        raise InputError(f"{path} is not a file, and every job of a sweep must read it")
    raise InputError(f"{path} does not exist")


def _of_file(path: str, sampled: bool) -> int:
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        total = zlib.crc32(str(size).encode())
        count = size // PIECE_BYTES + 1
        if sampled:
            count = min(count, PIECES)
        for piece in range(count):
            file.seek(piece * max(0, size - PIECE_BYTES) // max(1, count - 1))
            total = zlib.crc32(file.read(PIECE_BYTES), total)
    return total


def _of_member(path: str, sampled: bool) -> int:
    """What stands for a file in the digest of its folder."""
    if sampled or not os.access(path, os.R_OK):  # --skip-bad may pass over an unreadable one.
        return os.path.getsize(path)
    return _of_file(path, sampled=False)


def _of_parts(source: str, parts: list[Path], sampled: bool) -> int:
    """A digest of a table's parts, and of their folders' names, which may hold a column."""
    folder = source if os.path.isdir(source) else split_pattern(source)[0]
    lines = (f"{part.relative_to(folder)} {_of_file(str(part), sampled)}" for part in parts)
    return zlib.crc32(os.fsencode("\n".join(lines)))


def _of_pattern(pattern: str, sampled: bool) -> int:
    """A digest of only the images that match, as the sweep's own folder may lie beside them."""
    listing = list_images(Path(pattern))
    total = 0
    for name in listing.images:
        content = _of_member(os.path.join(listing.folder, name), sampled)
        total = zlib.crc32(os.fsencode(f"{name} {content}"), total)
    return total


def _of_folder(path: str, total: int, sampled: bool) -> int:
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        total = zlib.crc32(os.fsencode(entry.name), total)
        if entry.is_file():
            total = zlib.crc32(str(_of_member(entry.path, sampled)).encode(), total)
        elif entry.is_dir() and not _leads_back(entry, path):
            total = _of_folder(entry.path, total, sampled)
    return total


def _leads_back(entry: os.DirEntry[str], parent: str) -> bool:
    if not entry.is_symlink():
        return False
    target = os.path.realpath(entry.path)
    return os.path.commonpath([target, os.path.realpath(parent)]) == target
