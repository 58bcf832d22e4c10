"""Columns by name, as text or numbers, before anything is made of them."""

import copy
import difflib
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mptrain.data.tables.columns import MAX_COLUMNS
from mptrain.data.tables.faults import Fault, Origin
from mptrain.data.tables.typed import NESTED, cell_text, column_array, is_missing, joined_names
from mptrain.errors import InputError

MAX_NAMES_SHOWN = 12
MAX_CELL_CHARACTERS = 2_000_000
# A format that stores only the filled cells can describe a huge table in a few bytes.
MAX_SPARSE_CELLS = 5_000_000
MAX_CELLS_PER_FILLED = 50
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
        """The blocks as one column, or None if they differ in their decimal marks."""
        marks = frozenset(mark for block in blocks for mark in block.marks)
        if len(marks) > 1:
            return None
        values = np.concatenate([block.values for block in blocks])
        settled = any(block.settled for block in blocks)
        return cls(values, marks, settled, any(block.padded for block in blocks))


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
    """The text without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    """The key by which texts are matched when their spellings differ."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())


def name_words(name: str) -> str:
    """The folded words of a column's name, with spaces between them: `unitPrice` has two."""
    return folded(re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w#]+", " ", name))


def listed(names: Iterable[str], show: Callable[[str], str] = repr) -> str:
    shown = [show(name[:60]) for name in names]
    more = len(shown) - MAX_NAMES_SHOWN
    first = ", ".join(shown[:MAX_NAMES_SHOWN])
    return f"{first} and {more:,} more" if more > 0 else first


class NoRows(InputError):
    """A table is empty, which one part of several may be."""


class RawTable:
    """A table of any format: named columns, which give their cells when they are asked."""

    # Whether the file is of a kind in which 1.234 may well be a thousand and more.
    continental = False
    has_header = True
    # Whether a column that no row fills is simply absent, as in JSON.
    omits_empty = False
    is_whole = True  # False for one of several chunks.

    def __init__(self, where: str, names: Sequence[str], rows: int) -> None:
        check_width(names, where)
        if not rows:
            raise NoRows(f"{where} has no rows below its header")
        self.where = where
        self.rows = rows
        # Each row's place among those of its file.
        self.row_numbers: Sequence[int] | np.ndarray = range(rows)
        # Where rows may be rejected: those whose line cannot be read, and whose cells are empty.
        self.faults: Mapping[int, Fault] = {}
        self.rename(names)

    def rename(self, names: Sequence[str], aliases: Sequence[Sequence[str]] = ()) -> None:
        """Name the columns. Each also answers to those of its `aliases` that no other has."""
        self.names = [tidy(name) for name in names]
        self._exact: dict[str, list[int]] = {}
        self._near: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            self._exact.setdefault(name, []).append(index)
            self._near.setdefault(folded(name), []).append(index)
        self.aliases = aliases or [[]] * len(names)
        uses = Counter(key for own in aliases for key in set(map(folded, own)))
        for index, own in enumerate(aliases):
            for key in map(folded, own):
                if uses[key] == 1:
                    self._near.setdefault(key, [index])

    def numbers(self, index: int) -> Numbers | None:
        """A column's values, read quickly, or None if they must be read from `texts`."""
        raise NotImplementedError

    def iso_dates(self, index: int) -> np.ndarray | None:
        """A column's days and offsets, read quickly, or None if they must be read from `texts`."""
        return None

    def has_letters(self, index: int) -> np.ndarray | None:
        """For each cell, whether a quick look shows it to be no plain number; or else None."""
        return None

    def is_boolean(self, index: int) -> bool:
        """Whether the column's own type is that of True and False. Text has no types."""
        return False

    def stores_utc(self, index: int) -> bool:
        """Whether the column has times in a zone that are stored in UTC, as in Parquet."""
        return False

    def texts(self, index: int) -> Texts:
        raise NotImplementedError

    def may_nest(self, index: int) -> bool:
        """Whether, by a quick look, the column may hold lists or objects, or their texts."""
        return False

    def objects(self, index: int) -> Sequence[Any]:
        """A column's cells as the format stores them: texts, unless it has types."""
        distinct, codes = self.texts(index)
        return [distinct[code] for code in codes.tolist()]

    def row_name(self, row: int) -> str:
        return f"data row {self.row_numbers[row] + 1}"

    def origin(self, row: int) -> Origin:
        return Origin(int(self.row_numbers[row]) + 1)

    def among(self, rows: np.ndarray) -> "RawTable":
        """A table of those rising rows, which holds no memory for the others."""
        raise NotImplementedError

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
        """The columns in a list of names with commas between them, and perhaps in them.

        The name of a struct, or of a heading, stands for all the columns under it.
        """
        parts = names.split(",") if names else []
        found = []
        while parts:
            spans = (n for n in range(len(parts), 0, -1) if self.has(",".join(parts[:n])))
            count = next(spans, 1)
            name = ",".join(parts[:count])
            under = [] if self.has(name) else self.find_under(name)
            found += under or [self.find(name, f"for {flag}")]
            del parts[:count]
        return found

    def find_under(self, name: str) -> list[int]:
        prefix = folded(name) + "."
        return [n for n, own in enumerate(self.names) if folded(own).startswith(prefix)]


def check_width(names: Sized, where: object) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{where} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")


def check_density(rows: int, columns: int, filled: int, where: object) -> None:
    if rows * columns > max(MAX_SPARSE_CELLS, MAX_CELLS_PER_FILLED * filled):
        raise InputError(
            f"{where} has {rows:,} rows of {columns:,} columns, but only {filled:,} filled cells; "
            f"the limit for a table that is under {1 / MAX_CELLS_PER_FILLED:.0%} full "
            f"is {MAX_SPARSE_CELLS:,} cells"
        )


class MemoryTable(RawTable):
    """A table of typed columns: a dict of them, or anything like one, such as a data frame."""

    def __init__(self, source: Any, where: str = "the data") -> None:
        names = list(source.keys()) if hasattr(source, "keys") else source.columns
        check_width(names, where)
        if hasattr(source, "iloc") and source.ndim == 2:  # Its names may repeat.
            self._columns = [column_array(column) for _, column in source.items()]
        else:
            self._columns = [column_array(source[name]) for name in names]
        types = map(str, source.dtypes) if hasattr(source, "get_columns") else ()
        self.utc_columns = {n for n, own in enumerate(types) if "time_zone='" in own}
        shapes = {column.shape for column in self._columns}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            raise InputError("a table's columns must be flat sequences, all of one length")
        super().__init__(where, list(map(str, names)), shape[0])
        if all(isinstance(name, tuple) and len(name) == len(names[0]) for name in names):
            levels = [list(map(cell_text, level)) for level in zip(*names, strict=True)]
            self.rename(*joined_names(levels))

    def numbers(self, index: int) -> Numbers | None:
        # Unlike their texts, typed numbers cannot be read in two ways.
        column = self._columns[index]
        if column.dtype != object:
            return Numbers(column.astype(np.float64)) if column.dtype.kind in "iuf" else None
        others = set(map(type, column)) - NUMBER_TYPES - {Decimal}
        if any(kind.__name__ != "NAType" for kind in others):
            return None
        cells = [None if is_missing(cell) else cell for cell in column] if others else column
        try:
            return Numbers(np.array(cells, np.float64))
        except OverflowError:
            return None

    def has_letters(self, index: int) -> np.ndarray | None:
        return np.array([isinstance(cell, str) for cell in self._columns[index].tolist()])

    def among(self, rows: np.ndarray) -> RawTable:
        some = copy.copy(self)
        some._columns = [column[rows] for column in self._columns]
        some.rows = len(rows)
        some.faults = {}
        some.row_numbers = np.asarray(self.row_numbers)[rows]
        return some

    def is_boolean(self, index: int) -> bool:
        return isinstance(self._first_filled(index), bool | np.bool_)

    def stores_utc(self, index: int) -> bool:
        return index in self.utc_columns

    def may_nest(self, index: int) -> bool:
        if (column := self._columns[index]).dtype != object:
            return False
        first = self._first_filled(index)
        if first is None or (isinstance(first, str) and first.startswith(("[", "{"))):
            return True
        return any(issubclass(kind, NESTED) for kind in set(map(type, column)))

    def _first_filled(self, index: int) -> Any:
        return next((cell for cell in self._columns[index] if not is_missing(cell)), None)

    def objects(self, index: int) -> Sequence[Any]:
        return list(self._columns[index])

    def texts(self, index: int) -> Texts:
        texts = Texts.of(map(cell_text, self._columns[index]))
        if max(map(len, texts.distinct)) > MAX_CELL_CHARACTERS:
            raise InputError(
                f"column {self.names[index]!r} of {self.where} has a cell of over "
                f"{MAX_CELL_CHARACTERS:,} characters, which is the limit"
            )
        return texts.map(encodable)


def encodable(text: str) -> str:
    """The text without NUL and halves of surrogate pairs, which no text file can hold."""
    return text.encode("utf-8", "replace").decode().replace("\0", " ")
