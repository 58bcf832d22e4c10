"""Keeps decoded images in the cache, so that only the first run pays for decoding.

An entry is the images' bytes, then JSON with their `shape`, then the JSON's length in 8 bytes.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from mptrain.data.arrays.access import FileArray
from mptrain.errors import InputError
from mptrain.runtime.files import cache_folder, locked, write_whole

# Raise it when a reader comes to decode the same file to other bytes.
VERSION = 3
# Smaller sources decode at once, and would only litter the cache.
MIN_KEPT_BYTES = 2**19

Facts = dict[str, Any]


def decoded(
    source: Path, files: Sequence[str], options: object, decode: Callable[[BinaryIO], Facts]
) -> tuple[FileArray, Facts]:
    """What `decode` writes and returns, as long as none of the source's files has changed."""
    try:
        stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if sum(stamp[0] for stamp in stamps) < MIN_KEPT_BYTES:
        with tempfile.TemporaryFile() as scratch:
            _write(scratch, decode)
            return _read(scratch)
    name = _digest(VERSION, source.resolve(), options)
    state = _digest([file.removeprefix(str(source)) for file in files], stamps)
    folder = cache_folder("data", name)
    with locked(folder / "lock"):
        if not (folder / state).exists():
            for stale in set(folder.iterdir()) - {folder / "lock"}:
                stale.unlink()
            with write_whole(folder / state) as entry:
                _write(entry, decode)
        with open(folder / state, "rb") as entry:
            return _read(entry)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def _write(entry: BinaryIO, decode: Callable[[BinaryIO], Facts]) -> None:
    facts = json.dumps(decode(entry)).encode()
    entry.write(facts + len(facts).to_bytes(8, "little"))


def _read(entry: BinaryIO) -> tuple[FileArray, Facts]:
    entry.seek(-8, os.SEEK_END)
    length = int.from_bytes(entry.read(8), "little")
    entry.seek(-8 - length, os.SEEK_END)
    facts = json.loads(entry.read(length))
    return FileArray(entry, tuple(facts["shape"])), facts
