"""Rows that cannot be read: the error that one raises, and the record of one that is rejected."""

from typing import NamedTuple

from mptrain.errors import InputError


class BadCell(InputError):
    """A cell cannot be read. If a whole line cannot, there is no `row` and no `column`."""

    def __init__(
        self, message: str, reason: str = "", row: int | None = None, column: str | None = None
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.row = row  # Counted from 0.
        self.column = column


class Fault(NamedTuple):
    """What is wrong with a row."""

    reason: str
    column: str | None = None


class Origin(NamedTuple):
    """Where a row stands in its file."""

    line: int  # Counted from 1. In a format without lines, it is the row's number.
    text: str = ""
    file: str | None = None  # Only of a table in parts.


class Reject(NamedTuple):
    """A row that cannot be read."""

    row: int  # Among all rows of the table, counted from 0.
    line: int
    column: str | None
    reason: str
    text: str
    file: str | None
