"""Tells the kernel where a column's cells are, in a chunk of any format."""

import functools
import re
import unicodedata
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from mptrain.data.preprocessing import Label, ReadOptions
from mptrain.data.tables import notices
from mptrain.data.tables.columns import Spelling
from mptrain.data.tables.faults import Fault
from mptrain.data.tables.formats.delimited_table import DelimitedTable
from mptrain.data.tables.formats.repeats import QUOTE
from mptrain.data.tables.parsing import numerals
from mptrain.data.tables.parsing.cells import MARKS, Cells
from mptrain.data.tables.raw import RawTable, Texts
from mptrain.data.tables.roles import read_weights
from mptrain.data.tables.targets import class_numbers
from mptrain.online.tables.schema import Column
from mptrain.online.tables.stamps import days_of

# Those that the kernel does not hash before they are composed with their letters.
ACCENT = re.compile("[\u0300-\u037f]")
# In place of a decimal mark, so that the kernel reads only whole numbers.
NO_MARK = -1
MAX_DATE_BYTES = 40


class ColumnCells(NamedTuple):
    """The arrays of a `layout.CELLS`. With none, every cell is missing."""

    numbers: np.ndarray | None = None
    wholes: np.ndarray | None = None
    text: np.ndarray | None = None
    starts: np.ndarray | None = None
    ends: np.ndarray | None = None
    gap: int = 0
    codes: np.ndarray | None = None
    mark: int = NO_MARK
    settled: bool = False

    @classmethod
    def of_texts(cls, texts: Texts) -> "ColumnCells":
        encoded = [text.encode() for text in texts.distinct]
        bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
        content = np.frombuffer(b"".join(encoded) + bytes(8), np.uint8)
        codes = np.ascontiguousarray(texts.codes, np.int32)
        return cls(text=content, starts=bounds[:-1], ends=bounds[1:], codes=codes)

    @classmethod
    def of_delimited(cls, table: DelimitedTable, index: int) -> "ColumnCells":
        text, starts, ends = table.spans(index)
        return cls(text=text, starts=starts, ends=ends, gap=1)

    def iso_dates(self) -> np.ndarray | None:
        """Return what `RawTable.iso_dates` does. Fractions of a second may differ in length."""
        if self.text is None or self.starts is None or self.ends is None:
            return None
        starts = self.starts + self.gap
        lengths = self.ends - starts
        if not 0 < lengths.max() <= MAX_DATE_BYTES:
            return None
        dates = np.full((len(starts), 2), np.nan)
        for length in np.unique(lengths[lengths > 0]).tolist():
            rows = np.flatnonzero(lengths == length)
            cells = sliding_window_view(self.text, length)[starts[rows]]
            is_quoted = length > 2 and (cells[:, [0, -1]] == QUOTE).all()
            if (
                own := numerals.read_iso_dates(cells[:, 1:-1].copy() if is_quoted else cells)
            ) is None:
                return None
            dates[rows] = own
        return dates if self.codes is None else dates[self.codes]

    def record(self) -> tuple[int, ...]:
        numbers, wholes, text, starts, ends, codes = (
            0 if array is None else array.ctypes.data for array in (*self[:5], self.codes)
        )
        size = 0 if self.text is None else len(self.text)
        return numbers, wholes, text, size, starts, ends, self.gap, codes, self.mark, self.settled


class StoredTable(RawTable):
    """A table that knows where its cells are."""

    def stored_cells(self, index: int, column: Column) -> ColumnCells | None:
        """Return them, or None if they must be read as numbers or texts."""
        raise NotImplementedError


def plain_cells(
    table: RawTable, index: int, column: Column, read_options: ReadOptions
) -> ColumnCells | None:
    """Return a column's cells as they are written, or None if the kernel cannot read their kind."""
    if column.digits:
        return None
    is_hashed = column.kind in ("category", "text")
    cells = table.stored_cells(index, column) if isinstance(table, StoredTable) else None
    if cells is None and not is_hashed and column.form != "number":
        return None
    if type(table) is DelimitedTable:
        cells = ColumnCells.of_delimited(table, index)
    elif (
        cells is None and not is_hashed and (numbers := table.numbers(index)) and not numbers.marks
    ):
        cells = ColumnCells(numbers=np.ascontiguousarray(numbers.values, np.float64))
    elif cells is None:
        cells = ColumnCells.of_texts(table.texts(index))
    if is_hashed or cells.text is None:
        return cells
    way = read_options.decimal or (column.spelling and column.spelling.decimal)
    if not way and table.continental:
        return cells
    return cells._replace(mark=ord(MARKS[way or "point"]))


def tolerant(read_options: ReadOptions) -> ReadOptions:
    """Return the options under which a cell that cannot be read is a fault, and no error."""
    return replace(read_options, on_rejects=_ignore)


def _ignore(rejects: object) -> None:
    """It is no lambda, so that such options are equal, and `Scorer` keeps its encoder."""


class Settled(NamedTuple):
    cells: ColumnCells
    faults: dict[int, Fault]  # Of the rows whose cell there cannot be read.


def settled_cells(
    table: RawTable,
    index: int,
    column: Column,
    read_options: ReadOptions,
    classes: tuple[Label, ...] = (),
    is_weight: bool = False,
) -> Settled:
    """Return a column's cells as `train` would read them. Those that it cannot stay texts."""
    if column.kind in ("category", "text") and not classes:
        texts = table.texts(index).map(_composed)
        return Settled(ColumnCells.of_texts(texts)._replace(settled=True), {})
    spelling = column.spelling or Spelling()
    # Then no chunk's other columns have a say, and a cell is read alike wherever it stands.
    told = replace(
        read_options,
        decimal=read_options.decimal or spelling.decimal,
        date_order=read_options.date_order or spelling.date_order,
    )
    cells = Cells(table, told)
    if type(table) is DelimitedTable:
        cells.iso_dates = functools.cache(
            lambda own: ColumnCells.of_delimited(table, own).iso_dates()
        )
    with notices.quiet():
        if classes:
            numbers = class_numbers(cells, index, classes, spelling)
        elif is_weight:
            numbers = read_weights(cells, index, spelling).values
        else:
            numbers = cells.values(index, column.form, spelling).values
    if column.digits:
        numbers = days_of(numbers, column.digits)
    faults = {row: fault for row, fault in cells.faults.items() if row not in table.faults}
    found = ColumnCells()
    if faults:
        distinct, codes = table.texts(index).map(_composed)
        unread = np.full(table.rows, len(distinct))
        unread[list(faults)] = codes[list(faults)]
        found = ColumnCells.of_texts(Texts([*distinct, ""], unread))
    numbers = np.ascontiguousarray(numbers, np.float64)
    return Settled(found._replace(numbers=numbers, settled=True), faults)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text) if ACCENT.search(text) else text
