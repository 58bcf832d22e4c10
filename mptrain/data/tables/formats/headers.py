"""Finds the header and the separator of a CSV file that may have titles above its header."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

SEPARATORS = ",;\t|"
FENCES = ("```", "~~~")

Score = tuple[float, ...]


class Row(NamedTuple):
    cells: list[str]
    separator: str
    start: int  # The number of lines above it.
    end: int  # The number of its last line, counted from 1.


def read_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that hold anything, with their cells stripped. Markdown's fences are skipped."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells) and not cells[0].startswith(FENCES):
            yield Row(cells, separator, start, reader.line_num)
        start = reader.line_num


def find_header(
    lines: Sequence[str], score: Callable[[list[Row]], Iterable[tuple[Score, Row]]]
) -> Row | None:
    """The row of `lines` with the highest score, under any separator; of equals, the first.

    `score` is given the rows as one separator splits them, and scores those that may be the header.
    """
    candidates: list[tuple[Score, Row]] = []
    for separator in SEPARATORS:
        if rows := leading_rows(lines, separator):
            candidates += score(rows)
    if not candidates:
        return None
    candidates.sort(key=lambda candidate: candidate[1].start)
    return max(candidates, key=lambda candidate: candidate[0])[1]


def leading_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """The rows up to any that cannot be split. Whoever reads the whole file will name that one."""
    rows = []
    try:
        for row in read_rows(lines, separator):
            rows.append(row)
    except csv.Error:
        pass
    return rows
