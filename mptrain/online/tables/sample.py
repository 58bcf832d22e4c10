"""The rows of a table that decide how all of it is read. They are the same whatever its format.

They are its first rows, and later ones where those cannot speak for the table: if a class is rare,
if there may be more classes, or if the rows are sorted by the target.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mptrain.data.preprocessing import MAX_CLASSES, ReadOptions
from mptrain.data.tables.categories import near_key
from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.counts import MAX_NUMBERED_CLASSES
from mptrain.data.tables.formats.parts import Part, PartsTable
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import RawTable
from mptrain.online.diagnostics import MIN_EXPECTED_CHANGES, SORTED_FACTOR

HEAD = ChunkSize(2**16, 2**18, 2**10)
# So many rows outside the commonest class show which columns give the target away.
RARE_ROWS = 30
# Later rows are taken in runs, which show a row counter, and whether a class comes in runs.
RUN_ROWS = 16

Label = str | float
Chunks = Callable[[], Iterator[RawTable]]


class Sample(NamedTuple):
    table: RawTable  # It `is_whole` if there are no other rows.
    rows: np.ndarray  # Their places among all rows.
    weights: np.ndarray  # The number of rows that each stands for.
    is_sorted: bool = False  # Whether the table is sorted by its target.


class _Found(NamedTuple):
    firsts: np.ndarray  # The first rare rows, and each class's first row.
    # The numbers of rows that were read for those.
    common_rows: int
    rare_rows: int
    length: int


def read_head(chunks: Iterator[RawTable]) -> tuple[RawTable, list[RawTable]]:
    """Return the first rows, and the chunks that have been read for them."""
    read = [next(chunks)]
    most = HEAD.rows(sum(map(bool, read[0].names)))
    rows = read[0].rows
    while rows <= most and (more := next(chunks, None)):
        read.append(more)
        rows += more.rows
    table = _taken(iter(read), np.arange(min(rows, most)))
    table.is_whole = rows <= most
    return table, read


def _taken(chunks: Iterator[RawTable], rows: np.ndarray) -> RawTable:
    """Return a table of those rising rows."""
    parts = []
    start = 0
    while start <= rows[-1] and (chunk := next(chunks, None)):
        own = rows[slice(*np.searchsorted(rows, [start, start + chunk.rows]))] - start
        if len(own):
            parts.append(Part(chunk if len(own) == chunk.rows else chunk.among(own), {}))
        start += chunk.rows
    table = PartsTable(parts[0].table.where, parts)
    table.is_whole = False
    return table


class Sampler:
    """`chunks` yields the table from its start. The target has `count` classes, if that is known.

    A pipe has only so many chunks to give, and is not kept waiting for more than its classes.
    """

    def __init__(
        self, chunks: Chunks, name: str, read_options: ReadOptions, count: int | None, is_pipe: bool
    ) -> None:
        self._chunks = chunks
        self._name = name
        self._options = read_options
        self._count = count
        self._is_pipe = is_pipe
        self._codes: dict[Label, int] = {}
        self._common = 0

    def sample(self, head: RawTable, may_shuffle: bool) -> Sample:
        """Return the rows to go by. Those of a sorted table are spread over it, if it may be."""
        sample, is_sorted = self._from_start(head)
        if not (may_shuffle and is_sorted):
            return sample
        spread = sample if head.is_whole else self._extended(head, spread=True)
        return spread._replace(is_sorted=True)

    def is_sorted(self, head: RawTable) -> bool:
        return head.has(self._name) and self._from_start(head)[1]

    def _from_start(self, head: RawTable) -> tuple[Sample, bool]:
        codes = self._read(head)
        self._common = int(np.bincount(codes[codes >= 0], minlength=1).argmax())
        sample = Sample(head, np.arange(head.rows), np.ones(head.rows))
        if not head.is_whole and not self._is_settled(int(self._is_rare(codes).sum())):
            sample = self._extended(head, spread=False)
            # Single rows of late classes would hide that the first ones come in runs.
            codes = self._read(sample.table)[: head.rows + RARE_ROWS + RUN_ROWS]
        return sample, self._are_in_runs(codes[codes >= 0])

    def _read(self, table: RawTable) -> np.ndarray:
        """Return each row's label as a code, or -1. Once they are too many, new ones share one."""
        if not table.has(self._name):
            return np.full(table.rows, -1)
        cells = Cells(table, self._options)
        place = table.find(self._name, "")
        if (plain := cells.plain(place)) and not plain.marks - {"point"}:
            values, codes = np.unique(plain.values, return_inverse=True)
            labels = [own if own == own else "" for own in values.tolist()]
        else:
            texts, codes = cells.texts(place)
            labels = list(map(near_key, texts))
        known = self._codes
        if len(known) <= MAX_CLASSES:
            for label in labels:
                if label != "":
                    known.setdefault(label, len(known))
        return np.array([-1 if own == "" else known.get(own, len(known)) for own in labels])[codes]

    def _is_rare(self, codes: np.ndarray) -> np.ndarray:
        return (codes >= 0) & (codes != self._common)

    def _is_quantity(self, labels: int) -> bool:
        """Return whether a target with so many different labels is a number."""
        kind = self._options.target_kind
        are_numbers = all(isinstance(label, float) for label in itertools.islice(self._codes, 3))
        is_varied = labels > MAX_NUMBERED_CLASSES and are_numbers and kind != "classes"
        return kind == "numbers" or is_varied or labels > MAX_CLASSES

    def _is_settled(self, rare_rows: int, labels: int | None = None) -> bool:
        """Return whether later rows would tell no more. Three classes may well be four."""
        labels = len(self._codes) if labels is None else labels
        if self._is_pipe:
            return labels >= (self._count or 2)
        are_all = labels >= self._count if self._count else labels == 2
        return (are_all or self._is_quantity(labels)) and rare_rows >= RARE_ROWS

    def _are_in_runs(self, codes: np.ndarray) -> bool:
        changes = np.count_nonzero(np.diff(codes))
        sizes = np.bincount(codes).astype(np.float64)
        expected = len(codes) - (sizes @ sizes) / max(len(codes), 1)
        if expected < MIN_EXPECTED_CHANGES:
            return False
        if all(isinstance(label, float) for label in self._codes):
            steps = np.diff(np.array([*self._codes, np.nan])[codes])
            if (steps >= 0).all() or (steps <= 0).all():
                return True
        return bool(expected >= SORTED_FACTOR * changes)

    def _extended(self, head: RawTable, spread: bool) -> Sample:
        """Return the head, or as many rows from all over the table, and those of rare classes."""
        firsts, common_rows, rare_rows, length = self._search(math.inf if spread else head.rows)
        starts = firsts[:RARE_ROWS]
        ordinary = np.arange(0 if spread else head.rows)
        if spread:
            runs = np.linspace(0, length, head.rows // RUN_ROWS, endpoint=False)
            starts = np.append(starts, runs.astype(np.int64))
        in_runs = np.add.outer(starts, np.arange(RUN_ROWS)).ravel()
        rows = np.unique(np.concatenate([ordinary, firsts, in_runs]))
        table = _taken(self._chunks(), rows)
        is_rare = self._is_rare(self._read(table))
        taken = np.bincount(is_rare, minlength=2).clip(1)
        weights = np.maximum(np.array([common_rows, rare_rows]) / taken, 1)
        return Sample(table, rows[: table.rows], weights[is_rare.astype(int)])

    def _search(self, least: float) -> _Found:
        """Read the labels until they are settled, and those of the `least` rows in any case."""
        found: list[int] = []
        seen: set[int] = set()
        common_rows = rare_rows = start = 0
        for chunk in self._chunks():
            codes = self._read(chunk)
            is_rare = self._is_rare(codes)
            rare = np.flatnonzero(is_rare)[: max(RARE_ROWS - rare_rows, 0)]
            distinct, firsts = np.unique(codes, return_index=True)
            is_new = [code >= 0 and code not in seen for code in distinct.tolist()]
            counted = rare_rows + np.cumsum(is_rare)
            end = chunk.rows
            is_done = False
            for row in np.union1d(rare, firsts[is_new]).tolist():
                if counted[row] > RARE_ROWS and self._is_quantity(len(seen)):
                    continue
                found.append(start + row)
                seen.add(int(codes[row]))
                if start + row >= least and self._is_settled(counted[row], len(seen)):
                    is_done = True
                    end = row + 1
                    break
            common_rows += int((codes[:end] == self._common).sum())
            rare_rows += int(is_rare[:end].sum())
            start += end
            if is_done:
                break
        return _Found(np.array(found, np.int64), common_rows, rare_rows, start)
