"""Keeps decoded images in the cache, so that only the first run pays for decoding.

An entry is the images' bytes, then JSON with their `shape`, then the JSON's length in 8 bytes.
It lies in a folder of its own, beside a lock and a note of its source's path. Removing it harms
no run, since a run holds it open.
"""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from mptrain.data.arrays.access import FileArray
from mptrain.data.paths import is_pattern, split_pattern
from mptrain.errors import InputError, RunError
from mptrain.runtime.files import cache_folder, locked, private_cache_folder, write_whole

# Raise it when a reader comes to decode the same file to other bytes.
VERSION = 4
# Smaller sources decode at once, and would only litter the cache.
MIN_KEPT_BYTES = 2**19
MAX_CACHE_BYTES = 2**33
MAX_UNUSED_SECONDS = 30 * 24 * 3600
LOCK = "lock"
SOURCE = "source"

Facts = dict[str, Any]


def decoded(
    source: Path,
    files: Sequence[str],
    options: object,
    decode: Callable[[BinaryIO], Facts],
    cached: bool = True,
) -> tuple[FileArray, Facts]:
    """Return what `decode` writes and returns. It is kept until one of the files changes."""
    try:
        stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if not cached or sum(stamp[0] for stamp in stamps) < MIN_KEPT_BYTES:
        with tempfile.TemporaryFile() as scratch:
            _write(scratch, decode)
            return _read(scratch)
    name = _digest(VERSION, source.resolve(), options)
    state = _digest([file.removeprefix(str(source)) for file in files], stamps)
    cache = private_cache_folder("data")
    folder = cache_folder("data", name)
    os.utime(folder)  # It is in use, and so the last to be removed.
    with locked(folder / LOCK):
        if not (folder / state).exists():
            _empty(folder)
            origin = split_pattern(source)[0] if is_pattern(source) else source
            (folder / SOURCE).write_bytes(os.fsencode(origin.resolve()))
            with write_whole(folder / state) as entry:
                _write(entry, decode)
        with open(folder / state, "rb") as entry:
            found = _read(entry)
    _prune(cache)
    return found


def _prune(cache: Path) -> None:
    """Remove the entries that are unused or lack their source, and the oldest past the bound."""
    last_used = {}
    for folder in cache.iterdir():
        with suppress(OSError):  # Another process may be removing it.
            if (folder / LOCK).exists():
                last_used[folder] = folder.stat().st_mtime
    room = MAX_CACHE_BYTES
    for folder in sorted(last_used, key=last_used.__getitem__, reverse=True):
        with suppress(OSError, InputError, RunError):
            size = sum(file.stat().st_size for file in folder.iterdir())
            if time.time() - last_used[folder] > MAX_UNUSED_SECONDS:
                shutil.rmtree(folder)
            elif size <= room and not _lacks_source(folder):
                room -= size
            elif size:
                # The lock stays, since another run may be waiting for it.
                with locked(folder / LOCK, busy="it is being written"):
                    _empty(folder)


def _lacks_source(folder: Path) -> bool:
    note = folder / SOURCE
    return not note.exists() or not os.path.exists(note.read_bytes())


def _empty(folder: Path) -> None:
    for file in set(folder.iterdir()) - {folder / LOCK}:
        file.unlink()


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
