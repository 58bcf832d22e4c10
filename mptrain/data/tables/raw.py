"""Columns by name, as text or numbers, before anything is made of them."""

import difflib
import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mptrain.data.tables.columns import MAX_COLUMNS
from mptrain.errors import InputError

MAX_NAMES_SHOWN = 12
NUMBER_TYPES = {float, int, np.float64, np.int64, type(None)}

Cell = TypeVar("Cell", str, bytes)


def factorize(cells: Iterable[Cell]) -> tuple[list[Cell], np.ndarray]:
    """The distinct cells in the order of their first rows, and each cell's place among them."""
    places: dict[Cell, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(places.__getitem__, cells), np.int32)
    return list(places), codes


class Numbers(NamedTuple):
    """A column of plainly written numbers, with NaN for its missing cells."""

    values: np.ndarray
    marks: frozenset[str] = frozenset()  # "point" or "comma": what was taken for the decimal mark.
    settled: bool = True  # Whether some cell rules out that the mark groups thousands.
    padded: bool = False  # Whether some whole number has a leading zero.

    @classmethod
    def joined(cls, blocks: Sequence["Numbers"]) -> "Numbers | None":
        """None if the blocks differ in their decimal marks."""
        marks = frozenset(mark for block in blocks for mark in block.marks)
        if len(marks) > 1:
            return None
        values = np.concatenate([block.values for block in blocks])
        settled = any(block.settled for block in blocks)
        return cls(values, marks, settled, any(block.padded for block in blocks))


def typed_numbers(cells: Any) -> Numbers | None:
    """Of Python's own numbers and None, which unlike their texts cannot be read in two ways."""
    if not all(type(cell) in NUMBER_TYPES for cell in cells):
        return None
    try:
        return Numbers(np.array(cells, np.float64))
    except OverflowError:
        return None


class Texts(NamedTuple):
    """A column whose row r holds `distinct[codes[r]]`."""

    distinct: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, cells: Iterable[str]) -> "Texts":
        return cls(*factorize(cells))

    @property
    def filled(self) -> np.ndarray:
        """For each row, whether its text is not empty."""
        if "" not in self.distinct:
            return np.ones(len(self.codes), bool)
        return self.codes != self.distinct.index("")

    def map(self, change: Callable[[str], str]) -> "Texts":
        changed = list(map(change, self.distinct))
        if changed == self.distinct:
            return self
        distinct, codes = factorize(changed)
        return Texts(distinct, codes[self.codes])


def tidy(text: str) -> str:
    """Without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    """What is left to match by when spellings differ."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())


def listed(names: Iterable[str], show: Callable[[str], str] = repr) -> str:
    shown = [show(name[:60]) for name in names]
    more = len(shown) - MAX_NAMES_SHOWN
    first = ", ".join(shown[:MAX_NAMES_SHOWN])
    return f"{first} and {more:,} more" if more > 0 else first


class NoRows(InputError):
    """A table is empty, which one part of several may be."""


class RawTable:
    # Whether the file is of a kind in which 1.234 may well be a thousand and more.
    continental = False
    has_header = True

    def __init__(self, where: str, names: Sequence[str], rows: int) -> None:
        check_width(names, where)
        if not rows:
            raise NoRows(f"{where} has no rows below its header")
        self.where = where
        self.rows = rows
        self.rename(names)

    def rename(self, names: Sequence[str]) -> None:
        self.names = [tidy(name) for name in names]
        self._exact: dict[str, list[int]] = {}
        self._near: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            self._exact.setdefault(name, []).append(index)
            self._near.setdefault(folded(name), []).append(index)

    def numbers(self, index: int) -> Numbers | None:
        """The quick way to a column's values. None leaves them to be read from `texts`."""
        raise NotImplementedError

    def iso_dates(self, index: int) -> np.ndarray | None:
        """Likewise for dates: days since 1970 by the clock as written, whatever the zone."""
        return None

    def is_boolean(self, index: int) -> bool:
        """Whether the column's own type is that of True and False. Text has no types."""
        return False

    def texts(self, index: int) -> Texts:
        raise NotImplementedError

    def row_name(self, row: int) -> str:
        return f"data row {row + 1}"

    def has(self, name: str) -> bool:
        return folded(name) in self._near

    def find(self, name: str, why: str) -> int:
        found = self._exact.get(tidy(name)) or self._near.get(folded(name), [])
        if len(found) > 1:
            raise InputError(f"{self.where} has {len(found)} columns named {name!r}: rename one")
        if not found:
            near = difflib.get_close_matches(name, self.names, 1, 0.8)
            hint = f"is it {near[0]!r}?" if near else f"it has {listed(self.names)}"
            raise InputError(f"{self.where} has no column {name!r} {why}: {hint}")
        return found[0]

    def find_all(self, names: str | None, flag: str) -> set[int]:
        return set(self.find_each(names, flag))

    def find_each(self, names: str | None, flag: str) -> list[int]:
        """From names joined by commas, which a name may have in it too."""
        parts = names.split(",") if names else []
        found = []
        while parts:
            spans = (n for n in range(len(parts), 0, -1) if self.has(",".join(parts[:n])))
            count = next(spans, 1)
            found.append(self.find(",".join(parts[:count]), f"for {flag}"))
            del parts[:count]
        return found


def check_width(names: Sized, where: object) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{where} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")


class MemoryTable(RawTable):
    """Of a dict of columns, or anything that acts like one, such as a pandas or Polars frame."""

    def __init__(self, source: Any) -> None:
        names = list(source.keys()) if hasattr(source, "keys") else source.columns
        self._columns = [np.asarray(source[name], _type_of(source[name])) for name in names]
        shapes = {column.shape for column in self._columns}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            raise InputError("a table's columns must be flat sequences, all of one length")
        super().__init__("the data", list(map(str, names)), shape[0])

    def numbers(self, index: int) -> Numbers | None:
        column = self._columns[index]
        if column.dtype == object:
            return typed_numbers(column)
        return Numbers(column.astype(np.float64)) if column.dtype.kind in "iuf" else None

    def is_boolean(self, index: int) -> bool:
        column = self._columns[index]
        return any(isinstance(cell, bool | np.bool_) for cell in column[:100])

    def texts(self, index: int) -> Texts:
        column = self._columns[index]
        if column.dtype.kind == "m":  # Its own text would be in a unit such as microseconds.
            column = column.astype("timedelta64[us]").astype(object)
        return Texts.of("" if cell is None else str(cell) for cell in column)


def _type_of(column: Any) -> type | None:
    """A plain list is left as it is: NumPy would refuse a ragged one, and rewrite a mixed one."""
    return None if hasattr(column, "dtype") else object
