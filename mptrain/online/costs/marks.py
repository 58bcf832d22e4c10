"""Digests of a log's two ends, by which `eval` knows the logs that a policy has learned from.

They also match a copy, packed or not, a log that has grown since, and its `head` or `tail`.
"""

import gzip
import hashlib
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress

# An end has a digest for each of these lengths, since long events may be alike for much of theirs.
LENGTHS = (2**12, 2**16, 2**20)
DIGEST_BYTES = 8

Mark = tuple[str, ...]


def _mark(text: bytes) -> Mark:
    starts = [text[:length] for length in LENGTHS if length <= len(text)] or [text]
    return tuple(hashlib.blake2b(own, digest_size=DIGEST_BYTES).hexdigest() for own in starts)


def marks_of(path: object) -> tuple[Mark, ...]:
    """Return the marks of a file's start and end, or nothing for a pipe or text in memory."""
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path)):
        return ()
    with open(path, "rb") as file:
        start = file.read(LENGTHS[-1])
        file.seek(-len(start), os.SEEK_END)
        end = file.read(len(start))
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as unpacked:
        start = unpacked.read(LENGTHS[-1])
    return _mark(start), _mark(end[::-1])


def any_match(marks: Iterable[Mark], others: tuple[Mark, ...]) -> bool:
    """Return whether two ends agree at every length that both logs have."""
    return any(one[: len(other)] == other[: len(one)] for one in marks for other in others)
