"""Finds what a report has among and below its rows: totals, subtotals and notes."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np

from mptrain.data.tables.formats.headers import FENCES, leading_rows
from mptrain.data.tables.formats.layout import Layout
from mptrain.data.tables.formats.subheaders import FIGURE
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.raw import RawTable, folded
from mptrain.runtime.patterns import deferred

TOTALS = deferred(r"(grand |sub[- ]?)?(totals?|sum) ?:?")
STATISTICS = deferred(r"(all|overall|average|avg|mean|median|min|max|count|sd|std?( ?dev)?)\.? ?:?")
# Labels that no category has, and those that one may have, such as "Total loss".
SURE_LABEL = deferred(r"(grand |sub[- ]?)totals?\b.*|.+ sub[- ]?total:?")
GROUP_LABEL = deferred(r"(.+ )?totals? ?:?|totals?( for| of|:| -) .+")
ANY_LABEL = deferred(r"(grand |sub[- ]?)?totals?\b.*|.+ (sub[- ]?)?totals? ?:?|sum ?:?")
NOTE = deferred(r"(sources?|notes?)\b ?\d*[:.]|\(\d+ rows?\b|©", re.IGNORECASE)
NOTE_MARK = deferred(r"[#*†‡¹²³]|[(\[]\w[)\]]|totals?\b", re.IGNORECASE)
MAX_NOTE_LINES = 300
# Labels are sought in the first columns of the first and the last rows.
LABEL_COLUMNS = 5
FIRST_ROWS = 200
LAST_ROWS = 20


def notes_start(text: bytearray, layout: Layout, keep_empty: bool) -> int:
    """The place where the notes below a table begin, or the text's end if there are none.

    With `keep_empty`, a whole row that holds only a phrase is a row: it may be one with just an id.
    """
    start = len(text)
    lines: list[tuple[int, list[str]]] = []
    width = len(layout.names)
    while start and len(lines) < MAX_NOTE_LINES and width > 1:
        end = start
        start = text.rfind(b"\n", 0, end - 1) + 1
        line = text[start:end].decode()
        rows = leading_rows([line], layout.separator)
        cells = rows[0].cells if rows else []
        if line.count('"') % 2 or (not rows and (len(line) > 2**16 or line.startswith(FENCES))):
            break
        filled = list(filter(None, cells))
        is_full = len(filled) > 1 and len(cells) >= width
        if is_full and 0 not in layout.phrase_columns and cells != layout.header:
            is_full = not NOTE.match(filled[0])
        if is_full or (filled and FIGURE.fullmatch(filled[0])):
            if cells == layout.header:
                break
            return _first_note(lines[::-1], layout, len(text), keep_empty)
        lines.append((start, cells))
    return len(text)


def _first_note(
    lines: list[tuple[int, list[str]]], layout: Layout, end: int, keep_empty: bool
) -> int:
    """The start of the first line that is a note, or is empty and has text below it."""
    for place, (start, cells) in enumerate(lines):
        if not cells:
            return start if any(cells for _, cells in lines[place:]) else end
        column, words = next((n, cell) for n, cell in enumerate(cells) if cell)
        is_usual = column in layout.phrase_columns
        is_short = len(cells) < len(layout.names)
        is_marked = NOTE_MARK.match(words) and (is_short or not is_usual)
        is_lone = sum(map(bool, cells)) == 1 and (is_short or not keep_empty)
        is_sentence = is_lone and words.count(" ") > 1 and not is_usual
        if NOTE.match(words) or is_marked or is_sentence:
            return start
    return end


def summary_rows(table: RawTable, cells_of: Callable[[int], Sequence[str]]) -> list[int]:
    """The rows of totals, subtotals and averages. `cells_of` gives the texts of one row."""
    if table.rows < 3:
        return []
    finder = _SummaryFinder(table, cells_of)
    inner = finder.subtotals()
    return sorted({*inner, *finder.footers(inner)})


def _sort_of(cell: str) -> str:
    if not cell:
        return "empty"
    return "figure" if FIGURE.fullmatch(cell) else "text"


class _SummaryFinder:
    """A label alone seldom decides: the row must also add up, or be unlike the others."""

    def __init__(self, table: RawTable, cells_of: Callable[[int], Sequence[str]]) -> None:
        self._table = table
        self._cells = functools.cache(cells_of)
        self._texts = functools.cache(table.texts)
        self._values = functools.cache(self._read_values)
        first_rows = min(FIRST_ROWS, max(3, 50_000 // len(table.names)), table.rows)
        self._sample = sorted({*range(first_rows), *range(table.rows)[-LAST_ROWS:]})

    def subtotals(self) -> list[int]:
        labelled: dict[str, list[int]] = {}
        for index in range(min(LABEL_COLUMNS, len(self._table.names))):
            if any(_is_label(self._cells(row)[index]) for row in self._sample):
                distinct, codes = self._texts(index)
                is_label = np.array(list(map(_is_label, distinct)))
                for row in np.flatnonzero(is_label[codes]).tolist():
                    labelled.setdefault(folded(distinct[codes[row]]), []).append(row)
        every = sorted({row for rows in labelled.values() for row in rows})
        starts = {row: above + 1 for above, row in itertools.pairwise([-1, *every])}

        def is_summary(label: str, row: int) -> bool:
            if GROUP_LABEL.fullmatch(label) and self._is_odd(row):
                return True
            if row == every[-1] and self._adds_up(row, self._others(row, every)):
                return True
            return self._adds_up(row, range(starts[row], row))

        sure = []
        likely = []
        for label, rows in labelled.items():
            if SURE_LABEL.fullmatch(label):
                sure += rows
            elif all(is_summary(label, row) for row in rows):
                likely += rows
        # Among many titles such as "Total Recall", one may add up by chance.
        return sure + likely if 2 * (len(sure) + len(likely)) >= len(every) else sure

    def footers(self, subtotals: list[int]) -> list[int]:
        """The last rows, if they sum up the others, with the empty rows above them."""
        labels = []
        start = self._table.rows
        while start > max(2, self._table.rows - LAST_ROWS):
            if any(self._cells(start - 1)) and start - 1 not in subtotals:
                if not (label := self._footer_label(start - 1)):
                    break
                labels.append(label)
            start -= 1
        rows = list(range(start, self._table.rows))
        filled = [row for row in rows if any(self._cells(row))]
        if len(labels) == len(filled) == 1 and not TOTALS.fullmatch(labels[0]):
            others = self._others(start, subtotals)
            is_sure = self._is_odd(filled[0]) or self._adds_up(filled[0], others, means=True)
            return rows if is_sure else []
        if filled:
            return rows
        return [start - 1, *rows] if self._is_bare_sum(start - 1, subtotals) else []

    def _footer_label(self, row: int) -> str | None:
        """The row's first cell, if it is a word such as Total that no other row has there."""
        index, cell = next((n, cell) for n, cell in enumerate(self._cells(row)) if cell)
        label = folded(cell)
        if not (TOTALS.fullmatch(label) or STATISTICS.fullmatch(label)):
            return None
        codes = self._texts(index).codes
        return label if np.count_nonzero(codes == codes[row]) == 1 else None

    def _is_bare_sum(self, row: int, subtotals: list[int]) -> bool:
        """Whether a row without a known label holds the sums of its columns."""
        cells = self._cells(row)
        if row < 5 or (all(cells) and FIGURE.fullmatch(cells[0])):
            return False
        # The first rows rule out nearly every table, before whole columns are read.
        for index, cell in enumerate(cells):
            if total := spelling.number(cell, ".") or spelling.number(cell, ","):
                above = (self._cells(n)[index] for n in self._sample if n < row)
                sizes = [abs(spelling.number(text, ".") or 0) for text in above]
                if abs(total) > 2 * max(sizes):
                    return self._adds_up(row, self._others(row, subtotals))
        return False

    def _others(self, end: int, summaries: list[int]) -> np.ndarray:
        return np.setdiff1d(np.arange(end), summaries)

    @functools.cached_property
    def _usual_sorts(self) -> list[set[str]]:
        rows = [self._cells(row) for row in self._sample]
        rows = [cells for cells in rows if any(cells) and not any(map(_is_any_label, cells))]
        return [set(map(_sort_of, column)) for column in zip(*rows, strict=True)]

    def _is_odd(self, row: int) -> bool:
        """Whether the row has a word among figures, or lacks a text that all others have."""
        pairs = zip(map(_sort_of, self._cells(row)), self._usual_sorts, strict=False)
        return any(sort != "figure" and sort not in usual for sort, usual in pairs)

    def _adds_up(self, row: int, group: range | np.ndarray, means: bool = False) -> bool:
        """Whether each number in the row is the sum, or else the mean, of those of the group."""
        cells = self._cells(row)
        numbers = (n for n, cell in enumerate(cells) if FIGURE.fullmatch(cell))
        has_sum = False
        for index in numbers if len(group) > 1 else ():
            value = self._values(index)[row]
            terms = self._values(index)[np.asarray(group)]
            terms = terms[np.isfinite(terms)]
            if not len(terms):
                return False
            if np.isclose(value, terms.sum(), rtol=1e-4, atol=0):
                has_sum = has_sum or int(np.count_nonzero(terms)) > 1
            elif np.isclose(value, terms.mean(), rtol=5e-3, atol=0) and np.ptp(terms):
                has_sum = has_sum or means
            else:
                return False
        return has_sum

    def _read_values(self, index: int) -> np.ndarray:
        if (numbers := self._table.numbers(index)) is not None:
            return numbers.values
        distinct, codes = self._texts(index)
        readings = [
            np.array([spelling.number(text.strip(), mark) for text in distinct], float)
            for mark in ".,"
        ]
        return min(readings, key=lambda values: np.isnan(values).sum())[codes]


def _is_label(cell: str) -> bool:
    return len(cell) < 80 and bool(ANY_LABEL.fullmatch(cell.lower()))


def _is_any_label(cell: str) -> bool:
    return _is_label(cell) or bool(STATISTICS.fullmatch(cell.lower()))
