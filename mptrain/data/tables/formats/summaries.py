"""Finds the rows of a report that sum up others: totals, subtotals and averages."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.tables.formats.delimited_table import DelimitedTable
from mptrain.data.tables.formats.strays import GROUP_LABEL, STATISTICS, SURE_LABEL, TOTALS
from mptrain.data.tables.formats.subheaders import FIGURE
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.raw import folded
from mptrain.runtime.patterns import deferred

ANY_LABEL = deferred(r"(grand |sub[- ]?)?totals?\b.*|.+ (sub[- ]?)?totals? ?:?|sum ?:?")
# Labels are sought in the first columns of the first and the last rows.
LABEL_COLUMNS = 5
FIRST_ROWS = 200
LAST_ROWS = 20

# Reads a table's chunks, anew for each call.
Chunks = Callable[[], Iterable[DelimitedTable]]


class Ends:
    """The cells of the first and the last rows of the chunks that have been added."""

    def __init__(self, tables: Iterable[DelimitedTable] = ()) -> None:
        self.rows = 0
        self.cells: dict[int, Sequence[str]] = {}
        for table in tables:
            self.add(table)

    def add(self, table: DelimitedTable) -> None:
        head = min(FIRST_ROWS, max(3, 50_000 // len(table.names)))
        new = range(self.rows, self.rows + table.rows)
        tail = new.stop - LAST_ROWS
        self.cells = {row: own for row, own in self.cells.items() if not head <= row < tail}
        for row in sorted({*new[: max(0, head - new.start)], *new[-LAST_ROWS:]}):
            self.cells[row] = table.row_cells(row - new.start)
        self.rows = new.stop


def summary_rows(chunks: Chunks, ends: Ends, has_footers: bool = True) -> list[int]:
    """Return those rows. The chunks are read only if the table's `ends` look like a report's."""
    if ends.rows < 3:
        return []
    finder = _SummaryFinder(chunks, ends)
    inner = finder.subtotals()
    return sorted({*inner, *(finder.footers(inner) if has_footers else ())})


def has_labels(table: DelimitedTable) -> bool:
    """Return whether a chunk has a cell such as Total where one would be sought."""
    indexes = range(min(LABEL_COLUMNS, len(table.names)))
    return any(len(table.rows_with(index, (b"total", b"sum"), _is_label)) for index in indexes)


class _Terms(NamedTuple):
    """What some rows have in each column, as far as a sum or a mean of them needs it."""

    rows: int = 0
    sums: np.ndarray | float = 0.0
    known: np.ndarray | int = 0
    nonzero: np.ndarray | int = 0
    lows: np.ndarray | float = np.inf
    highs: np.ndarray | float = -np.inf

    def plus(self, values: np.ndarray) -> "_Terms":
        """Return the terms with those rows × columns too."""
        is_known = np.isfinite(values)
        return _Terms(
            self.rows + len(values),
            self.sums + values.sum(0, where=is_known),
            self.known + is_known.sum(0),
            self.nonzero + (is_known & (values != 0)).sum(0),
            np.minimum(self.lows, values.min(0, initial=np.inf, where=is_known)),
            np.maximum(self.highs, values.max(0, initial=-np.inf, where=is_known)),
        )

    def add_up_to(self, cells: Sequence[str], values: np.ndarray, means: bool = False) -> bool:
        """Return whether each number of that row is the sum, or else the mean, of its terms."""
        figures = np.array([bool(FIGURE.fullmatch(cell)) for cell in cells])
        if self.rows < 2 or (figures & (self.known == 0)).any():
            return False
        is_sum = np.isclose(values, self.sums, rtol=1e-4, atol=0)
        is_mean = np.isclose(values, self.sums / np.maximum(self.known, 1), rtol=5e-3, atol=0)
        is_mean &= ~is_sum & (self.lows < self.highs)
        shows = (is_sum & (self.nonzero > 1)) | (is_mean & means)
        return bool((is_sum | is_mean)[figures].all() and shows[figures].any())


class _SummaryFinder:
    """A label alone seldom decides: the row must also add up, or be unlike the others."""

    def __init__(self, chunks: Chunks, ends: Ends) -> None:
        self._chunks = chunks
        self._rows = ends.rows
        self._sample = ends.cells
        self._columns = list(zip(*ends.cells.values(), strict=True))

    def subtotals(self) -> list[int]:
        columns = self._columns[:LABEL_COLUMNS]
        indexes = [index for index, cells in enumerate(columns) if any(map(_is_label, cells))]
        labelled: dict[str, list[int]] = {}
        # The first row of each label that sums up nothing. Its later rows need no look.
        doubted: dict[str, int] = {}
        count = 0
        since_label = others = _Terms()
        grand_total = None
        for first, table in self._numbered() if indexes else ():
            values = self._values(table)
            labels = _labels(table, indexes)
            is_other = np.ones(table.rows, bool)
            is_other[list(labels)] = False
            for above, row in itertools.pairwise([-1, *labels]):
                for label in labels[row].difference(doubted):
                    labelled.setdefault(label, []).append(first + row)
                    group = (since_label if above < 0 else _Terms()).plus(values[above + 1 : row])
                    if not self._is_summary(label, table.row_cells(row), values[row], group):
                        doubted[label] = first + row
            last = max(labels, default=-1)
            if labels:
                terms = others.plus(values[:last][is_other[:last]])
                is_total = terms.add_up_to(table.row_cells(last), values[last])
                grand_total = first + last if is_total else None
            count += len(labels)
            since_label = (_Terms() if labels else since_label).plus(values[last + 1 :])
            others = others.plus(values[is_other])
        sure = []
        likely = []
        for label, rows in labelled.items():
            if SURE_LABEL.fullmatch(label):
                sure += rows
            elif doubted.get(label, grand_total) == grand_total:
                likely += rows
        # Among many titles such as "Total Recall", one may add up by chance.
        return sure + likely if 2 * (len(sure) + len(likely)) >= count else sure

    def _is_summary(
        self, label: str, cells: Sequence[str], values: np.ndarray, group: _Terms
    ) -> bool:
        if SURE_LABEL.fullmatch(label) or (GROUP_LABEL.fullmatch(label) and self._is_odd(cells)):
            return True
        return group.add_up_to(cells, values)

    def footers(self, subtotals: list[int]) -> list[int]:
        """Return the last rows, if they sum up the others, with the empty rows above them."""
        labels = []
        start = self._rows
        while start > max(2, self._rows - LAST_ROWS):
            if any(self._sample[start - 1]) and start - 1 not in subtotals:
                if not (label := self._footer_label(start - 1)):
                    break
                labels.append(label)
            start -= 1
        rows = list(range(start, self._rows))
        filled = [row for row in rows if any(self._sample[row])]
        if len(labels) == len(filled) == 1 and not TOTALS.fullmatch(labels[0]):
            is_odd = self._is_odd(self._sample[filled[0]])
            return rows if is_odd or self._adds_up(filled[0], start, subtotals, means=True) else []
        if filled:
            return rows
        return [start - 1, *rows] if self._is_bare_sum(start - 1, subtotals) else []

    def _footer_label(self, row: int) -> str | None:
        """Return the row's first cell, if it is a word like Total that no other row has there."""
        index, cell = next((n, cell) for n, cell in enumerate(self._sample[row]) if cell)
        label = folded(cell)
        if not (TOTALS.fullmatch(label) or STATISTICS.fullmatch(label)):
            return None
        count = 0
        for table in self._chunks():
            distinct, codes = table.texts(index)
            count += np.array([text.strip() == cell for text in distinct])[codes].sum()
            if count > 1:
                return None
        return label

    def _is_bare_sum(self, row: int, subtotals: list[int]) -> bool:
        """Return whether a row without a known label holds the sums of its columns."""
        cells = self._sample.get(row)
        if row < 5 or not cells or (all(cells) and FIGURE.fullmatch(cells[0])):
            return False
        # The first rows rule out nearly every table, before whole columns are read.
        for index, cell in enumerate(cells):
            if total := _number(cell):
                above = (own[index] for other, own in self._sample.items() if other < row)
                sizes = [abs(spelling.number(text, ".") or 0) for text in above]
                if abs(total) > 2 * max(sizes):
                    return self._adds_up(row, row, subtotals)
        return False

    @functools.cached_property
    def _usual_sorts(self) -> list[set[str]]:
        rows = self._sample.values()
        usual = [cells for cells in rows if any(cells) and not any(map(_is_any_label, cells))]
        return [set(map(_sort_of, column)) for column in zip(*usual, strict=True)]

    def _is_odd(self, cells: Sequence[str]) -> bool:
        """Return whether the row has a word among figures, or lacks a text that all others have."""
        pairs = zip(map(_sort_of, cells), self._usual_sorts, strict=False)
        return any(sort != "figure" and sort not in usual for sort, usual in pairs)

    def _adds_up(self, row: int, end: int, summaries: list[int], means: bool = False) -> bool:
        """Return whether a row sums up all those above `end` that are no `summaries`."""
        terms = _Terms()
        for first, table in self._numbered():
            values = self._values(table)
            rows = np.arange(first, first + table.rows)
            terms = terms.plus(values[(rows < end) & ~np.isin(rows, summaries)])
            if row < first + table.rows:
                return terms.add_up_to(self._sample[row], values[row - first], means)
        return False

    def _numbered(self) -> Iterator[tuple[int, DelimitedTable]]:
        """Yield each chunk, after the number of rows above it."""
        first = 0
        for table in self._chunks():
            yield first, table
            first += table.rows

    def _values(self, table: DelimitedTable) -> np.ndarray:
        """Return a chunk's rows × columns, with NaN for what is no number."""
        values = np.full((len(self._columns), table.rows), np.nan)
        for index, cells in enumerate(self._columns):
            if any(_number(cell) is not None for cell in cells):
                values[index] = _read_values(table, index)
        return values.T


def _labels(table: DelimitedTable, indexes: list[int]) -> dict[int, set[str]]:
    """Return the labels that rows have in those columns, in the rows' order."""
    labels: dict[int, set[str]] = {}
    for index in indexes:
        distinct, codes = table.texts(index)
        keys = [folded(text) if _is_label(text) else "" for text in distinct]
        for row in np.flatnonzero(np.array(list(map(bool, keys)))[codes]).tolist():
            labels.setdefault(row, set()).add(keys[codes[row]])
    return dict(sorted(labels.items()))


def _read_values(table: DelimitedTable, index: int) -> np.ndarray:
    if (numbers := table.numbers(index)) is not None:
        return numbers.values
    distinct, codes = table.texts(index)
    readings = [
        np.array([spelling.number(text.strip(), mark) for text in distinct], float) for mark in ".,"
    ]
    return min(readings, key=lambda values: np.isnan(values).sum())[codes]


def _number(cell: str) -> float | None:
    number = spelling.number(cell, ".")
    return spelling.number(cell, ",") if number is None else number


def _sort_of(cell: str) -> str:
    if not cell:
        return "empty"
    return "figure" if FIGURE.fullmatch(cell) else "text"


def _is_label(cell: str) -> bool:
    return len(cell) < 80 and bool(ANY_LABEL.fullmatch(cell.lower()))


def _is_any_label(cell: str) -> bool:
    return _is_label(cell) or bool(STATISTICS.fullmatch(cell.lower()))
