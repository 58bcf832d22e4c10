"""Reads the CSV files that runs and sweeps write."""

import csv
import io
import math
import re
from pathlib import Path

import numpy as np

from mptrain.data.arrays import open_input
from mptrain.errors import InputError


class Records:
    """A file's cells by column. `needed` is a column that tells it from other files."""

    def __init__(self, path: Path, needed: str) -> None:
        self.path = path
        try:
            with open_input(path) as file:
                text = file.read().decode("utf-8-sig")
            # A spreadsheet may have saved it with another separator, and rows above the header.
            found = re.search(rf'^.*([,;\t])[ "]*{needed}[ "]*\1', text, re.I | re.M)
            if not found:
                raise InputError(f"{path} has no column {needed!r}: it is not mptrain's")
            self._decimal = "." if found[1] == "," else ","
            lines = csv.reader(io.StringIO(text[found.start() :], None), delimiter=found[1])
            header, *rows = [
                [cell.strip() for cell in row] for row in lines if "".join(row).strip()
            ]
        except (UnicodeError, csv.Error) as error:
            raise InputError(f"cannot read {path} as CSV in UTF-8: {error}") from None
        header = [name.lower().replace(" ", "_") for name in header]
        # A run that is going on may be in the middle of its last row.
        if rows and len(rows[-1]) < len(header):
            rows.pop()
        if any(len(row) != len(header) for row in rows):
            raise InputError(f"{path} has a row with more or fewer cells than its header")
        if not rows:
            raise InputError(f"{path} has no rows yet")
        self.cells = dict(zip(header, zip(*rows, strict=True), strict=True))

    def numbers(self, column: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """NaN stands for an empty cell."""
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
