"""How many of a table's rows are read at a time."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

# A chunk of long texts ends early, at so many bytes for each cell that it may have.
BYTES_PER_CELL = 16


class ChunkSize(NamedTuple):
    """At most so many rows and cells, but the least rows however wide the table is."""

    most_rows: int
    most_cells: int
    least_rows: int = 1

    def rows(self, width: int) -> int:
        return min(self.most_rows, max(self.least_rows, self.most_cells // max(width, 1)))

    def is_reached(self, rows: int, width: int, text_bytes: int = 0) -> bool:
        return rows >= self.rows(width) or text_bytes >= BYTES_PER_CELL * self.most_cells


CHUNK = ChunkSize(2**16, 2**21, 2**10)
WHOLE = ChunkSize(2**62, 2**62)


def chunk_sizes(first: ChunkSize | None, later: ChunkSize | None = None) -> Iterator[ChunkSize]:
    """Yield the size of each chunk, without end. A table within the `first` is read whole."""
    return itertools.chain([first or CHUNK], itertools.repeat(later or CHUNK))
