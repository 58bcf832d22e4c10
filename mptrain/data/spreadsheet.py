"""Keeps users' text as text in the CSV files that mptrain writes."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def as_text(cell: Any) -> Any:
    """Return a label or a file's name so that no spreadsheet runs it as a formula."""
    formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula and not NUMBER.fullmatch(cell) else cell


class _LineFeedEnds:
    """Passes on the rows of a CSV writer, with a line feed for the CR LF that ends each."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, row: str) -> int:
        return self._file.write(row[:-2] + "\n")


def write_rows(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """Return a CSV writer. Python's quotes a cell's CR only if its own line ends have one."""
    csv.writer(_LineFeedEnds(file), lineterminator="\r\n").writerows(rows)
