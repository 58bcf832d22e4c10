"""Parsed examples on disk, for later passes and later runs.

A cache is a line of JSON, then frames: a 64-bit length and that many bytes of chunks, each a
32-bit count of words and then examples. An empty frame ends it.
"""

import json
import os
import re
from pathlib import Path
from typing import BinaryIO

from mptrain.errors import InputError
from mptrain.online.io.batch import MAX_CHUNKS, BatchBuffer
from mptrain.online.model.hyperparameters import Hyperparameters

KIND = "mptrain online cache"
VERSION = 1
HEADER_BYTES = 4096
FRAME_BYTES = 2**27
VW_CACHE = rb"(?s).\0{7}[\d.]+\0c"


def cache_header(
    hyperparameters: Hyperparameters, data: str | None, share: tuple[int, int], table: str = ""
) -> bytes:
    """Return all that the parsed examples depend on. Every edit of a file changes its `ctime`."""
    status = os.stat(data) if data and os.path.isfile(data) else None
    source = status and [status.st_size, status.st_mtime_ns, status.st_ctime_ns, *share]
    key = {
        "kind": KIND,
        "version": VERSION,
        "hash": [hyperparameters.hash, hyperparameters.hash_seed],
    }
    if hyperparameters.cost_flag:
        key["costs"] = "events" if hyperparameters.is_multiline else "lines"
    if table:
        key["table"] = table
    return json.dumps(key | {"source": source}).encode() + b"\n"


def open_usable(path: str, header: bytes, any_source: bool) -> BinaryIO | None:
    """Return the open file if it was written for `header`; with `any_source`, for its hashing.

    It is opened only once, since another run may put its own cache in its place.
    """
    if not os.path.isfile(path):
        return None
    file = open(path, "rb")  # noqa: SIM115
    found = file.readline(HEADER_BYTES)
    if any_source:
        usable = found.partition(b'"source"')[0] == header.partition(b'"source"')[0]
    else:
        usable = found == header and json.loads(header)["source"] is not None
    if usable:
        return file
    file.close()
    return None


def is_cache(path: Path) -> bool:
    """Return whether a file is a cache of either program."""
    with open(path, "rb") as file:
        head = file.read(HEADER_BYTES)
    return head.startswith(f'{{"kind": "{KIND}"'.encode()) or bool(re.match(VW_CACHE, head))


def frame(chunks: bytes | memoryview) -> list[bytes | memoryview]:
    return [len(chunks).to_bytes(8, "little"), chunks]


class Cached:
    """Reads a cache from its start. The kernel checks the inside of each chunk."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._ended = False
        self.damage_error = InputError(f"the cache {name} is damaged: rebuild it with -k")
        self.size: int | None = os.fstat(file.fileno()).st_size
        file.seek(0)
        self.position = len(file.readline(HEADER_BYTES))

    def fill(self, buffer: BatchBuffer, wait: bool) -> bool:
        if self._ended:
            return False
        prefix = self._file.read(8)
        size = int.from_bytes(prefix, "little")
        if len(prefix) < 8 or size > FRAME_BYTES or size % 4:
            raise self.damage_error
        self._ended = size == 0
        room = buffer.room(size + size // 8 if size > len(buffer.room()) else 0)[:size]
        if self._file.readinto(room) < size:  # type: ignore[attr-defined]
            raise self.damage_error
        self.position += 8 + size
        words = room.cast("I")
        ends = [0]
        while ends[-1] < size and len(ends) <= MAX_CHUNKS:
            ends.append(ends[-1] + 4 + 4 * words[ends[-1] // 4])
        if ends[-1] != size:
            raise self.damage_error
        buffer.load([end + 4 for end in ends[:-1]], ends[1:], from_cache=True)
        return not self._ended
