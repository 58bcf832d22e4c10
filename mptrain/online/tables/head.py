"""The first rows of a table, which decide how all of it is read."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.formats.parts import Part, PartsTable
from mptrain.data.tables.raw import RawTable

HEAD = ChunkSize(2**16, 2**18, 2**10)


class Head(NamedTuple):
    """`table` has the same rows whatever the format, and `is_whole` if no others follow."""

    table: RawTable
    chunks: list[RawTable]  # Those that have been read for it.


def read_head(chunks: Iterator[RawTable]) -> Head:
    read = [next(chunks)]
    most = HEAD.rows(sum(map(bool, read[0].names)))
    rows = read[0].rows
    while rows <= most and (more := list(itertools.islice(chunks, 1))):
        read += more
        rows += more[0].rows
    parts = []
    left = most
    for chunk in read:
        if left > 0:
            parts.append(Part(chunk if chunk.rows <= left else chunk.among(np.arange(left)), {}))
        left -= chunk.rows
    table = PartsTable(read[0].where, parts)
    table.is_whole = rows <= most
    return Head(table, read)
