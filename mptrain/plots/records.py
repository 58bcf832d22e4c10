"""Reads the CSV files that runs and sweeps write."""

import csv
import io
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mptrain.data.arrays.access import open_input
from mptrain.data.tables.formats.headers import Row, Score, find_header, read_rows
from mptrain.errors import InputError

# A spreadsheet may have saved the file with another separator, and with rows above the header.
TITLE_LINES = 100


def _key(name: str) -> str:
    return name.lower().replace(" ", "_")


def _find_header(lines: list[str], needed: str) -> Row | None:
    def scores(rows: list[Row]) -> Iterator[tuple[Score, Row]]:
        for row in rows:
            if len(row.cells) > 2 and needed in map(_key, row.cells):
                yield (len(row.cells),), row

    return find_header(lines[:TITLE_LINES], scores)


class Records:
    """A file's cells by column. `needed` is a column that tells it from other files."""

    def __init__(self, path: Path, needed: str) -> None:
        self.path = path
        try:
            with open_input(path) as file:
                text = file.read().decode("utf-8-sig")
            lines = io.StringIO(text, None).readlines()
            first = _find_header(lines, needed)
            if not first:
                raise InputError(f"{path} has no column {needed!r}: it is not mptrain's")
            rows = [row.cells for row in read_rows(lines[first.end :], first.separator)]
        except (UnicodeError, csv.Error) as error:
            raise InputError(f"cannot read {path} as CSV in UTF-8: {error}") from None
        self._decimal = "." if first.separator == "," else ","
        header = list(map(_key, first.cells))
        # A run that is going on may be in the middle of its last row.
        if rows and len(rows[-1]) < len(header):
            rows.pop()
        if any(len(row) != len(header) for row in rows):
            raise InputError(f"{path} has a row with more or fewer cells than its header")
        if not rows:
            raise InputError(f"{path} has no rows yet")
        self.cells = dict(zip(header, zip(*rows, strict=True), strict=True))

    def numbers(self, column: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A column's cells as numbers, with NaN for an empty cell."""
        if column not in self.cells:
            raise InputError(f"{self.path} has no column {column!r}, only: {', '.join(self.cells)}")
        try:
            cells = (
                cell.replace(self._decimal, ".")
                for cell in np.array(self.cells[column])[rows].tolist()
            )
            return np.array([float(cell or math.nan) for cell in cells])
        except ValueError as error:
            raise InputError(f"{column} in {self.path} must hold numbers: {error}") from None

    def has(self, column: str) -> bool:
        return any(self.cells.get(column, ()))
