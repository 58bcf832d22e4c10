"""Digests of a log's two ends, by which `eval` knows the logs that a policy has learned from.

They also match a copy, a log that has grown since, and what `head` or `tail` makes of it.
"""

import hashlib
import os
from collections.abc import Iterable

# An end has a digest for each of these lengths, since long events may be alike for much of theirs.
LENGTHS = (2**12, 2**16, 2**20)
DIGEST_BYTES = 8

Mark = tuple[str, ...]


def _digest(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=DIGEST_BYTES).hexdigest()


def marks_of(path: object) -> tuple[Mark, ...]:
    """Return the marks of a file's start and end, or nothing for a pipe or text in memory."""
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path)):
        return ()
    with open(path, "rb") as file:
        start = file.read(LENGTHS[-1])
        file.seek(-len(start), os.SEEK_END)
        end = file.read(len(start))
    lengths = [length for length in LENGTHS if length <= len(start)] or [len(start)]
    return (
        tuple(_digest(start[:length]) for length in lengths),
        tuple(_digest(end[-length:]) for length in lengths),
    )


def any_match(marks: Iterable[Mark], others: tuple[Mark, ...]) -> bool:
    """Return whether two ends agree at every length that both logs have."""
    return any(one[: len(other)] == other[: len(one)] for one in marks for other in others)
