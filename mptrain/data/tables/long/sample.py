"""Draws the rows by which a long table's columns and its split are judged."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.dependence.keys import mixed
from mptrain.data.tables.formats.parts import Part, PartsTable
from mptrain.data.tables.raw import RawTable

# A table of no more than this is read whole. The sample of a longer one has about this size.
WHOLE_TABLE = ChunkSize(2**20, 2**23, 2**15)
# The sample is so many runs of successive rows, in which groups and series still show.
RUNS = 2**10
# It may grow by this factor before the surplus is dropped.
SLACK = 1.25
# It also has the first rows of each of a target's first values, since a class may be rare.
TARGET_VALUES = 256
ROWS_A_VALUE = 8


def sample_of(chunks: Iterator[RawTable], target: str | None) -> tuple[RawTable, int]:
    """Return the table, or a sample that is not `is_whole`; and the number of all its rows.

    Each run of rows has a random key, and those with the lowest keys are drawn.
    """
    kept: list[tuple[RawTable, np.ndarray]] = []
    firsts = _FirstRows(target)
    bound = np.iinfo(np.uint64).max
    count = 0
    for table in chunks:
        if not count:
            where = table.where
            most = WHOLE_TABLE.rows(len(table.names))
        if table.is_whole and table.rows <= most:
            return table, table.rows
        runs = np.arange(count, count + table.rows, dtype=np.uint64) // max(1, most // RUNS)
        count += table.rows
        kept += _below([(table, np.where(firsts.of(table), 0, mixed(runs + 1)))], bound)
        del table  # Or two chunks would be held while the next is read.
        if sum(len(keys) for _, keys in kept) > SLACK * most:
            bound = _bound(kept, most)
            kept = _below(kept, bound)
    if count <= most:
        return PartsTable(where, [Part(table, {}) for table, _ in kept]), count
    kept = _below(kept, min(bound, _bound(kept, most)))
    sample = PartsTable(f"the sample of {where}", [Part(table, {}) for table, _ in kept])
    sample.is_whole = False
    return sample, count


def _bound(kept: list[tuple[RawTable, np.ndarray]], most: int) -> int:
    """Return the key below which there are at most so many rows, besides those of key 0."""
    keys = np.concatenate([own[own > 0] for _, own in kept])
    return int(np.partition(keys, most)[most]) if len(keys) > most else np.iinfo(np.uint64).max


def _below(
    kept: list[tuple[RawTable, np.ndarray]], bound: int
) -> list[tuple[RawTable, np.ndarray]]:
    """Return the rows whose keys are below it. The list is emptied, to free each table in turn."""
    found = []
    while kept:
        table, keys = kept.pop(0)
        if len(rows := np.flatnonzero(keys < bound)):
            found.append((table if len(rows) == table.rows else table.among(rows), keys[rows]))
    return found


class _FirstRows:
    def __init__(self, target: str | None) -> None:
        self._target = target
        self._counts: Counter[str] = Counter()

    def of(self, table: RawTable) -> np.ndarray:
        """Return which rows of the next chunk are among the first with their target."""
        is_first = np.zeros(table.rows, bool)
        if not (self._target and table.has(self._target)):
            return is_first
        distinct, codes = table.texts(table.find(self._target, "for --target"))
        for code, text in enumerate(distinct):
            if text not in self._counts and len(self._counts) == TARGET_VALUES:
                self._target = None  # They are measures, or classes of which some will be added.
                is_first[np.argmax(codes == code) :] = False
                break
            if wanted := ROWS_A_VALUE - self._counts[text]:
                rows = np.flatnonzero(codes == code)[:wanted]
                is_first[rows] = True
                self._counts[text] += len(rows)
        return is_first
