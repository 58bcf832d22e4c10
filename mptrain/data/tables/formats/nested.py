"""Makes columns of lists of numbers and of objects, in a table of any format.

The list `v` gives `v.0`, `v.1` and so on, and the object `a` gives `a.b` for its key `b`.
CSV files and sheets hold them as text, such as `[0.5, 2]` or `{'b': 1}`.
"""

import array
import ast
import functools
import itertools
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mptrain.data.tables.faults import Origin
from mptrain.data.tables.parsing.spelling import MISSING
from mptrain.data.tables.raw import (
    MAX_CELL_CHARACTERS,
    MemoryTable,
    Numbers,
    RawTable,
    Texts,
    check_density,
    check_width,
    encodable,
    folded,
)
from mptrain.data.tables.typed import NESTED, is_missing, objects
from mptrain.errors import InputError

MAX_DEPTH = 32
# The name of a list or an object is repeated in those of all its columns.
MAX_PREFIX_CHARACTERS = 1000
# Python's parser takes some hundred bytes for each character.
MAX_LITERAL_CHARACTERS = 100_000
# NumPy prints a list without commas.
NUMBER_LIST = re.compile(r"\[[-+\d.e\s,na]*\]")


def too_deep(where: object) -> InputError:
    return InputError(f"{where} is nested too deeply; the limit is {MAX_DEPTH} levels")


def record_columns(
    records: Iterable[dict[Any, Any] | None], where: object
) -> dict[str, np.ndarray]:
    """The columns of a row for each record. A key that a record lacks is a missing cell."""
    places: dict[str, array.array[int]] = {}
    filled: dict[str, list[Any]] = {}
    rows = 0
    for record in records:
        for name, cell in _leaves(record or {}, "", 1, where):
            if name not in filled:
                places[name] = array.array("I")
                filled[name] = []
                check_width(filled, where)
            places[name].append(rows)
            filled[name].append(cell)
        rows += 1
    check_density(rows, len(filled), sum(map(len, filled.values())), where)
    columns = {}
    for name in list(filled):
        column = np.full(rows, None, object)
        column[np.asarray(places.pop(name))] = objects(filled.pop(name))
        columns[encodable(name)] = column
    return columns


def _leaves(
    record: dict[Any, Any], prefix: str, depth: int, where: object
) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH:
        raise too_deep(where)
    if len(prefix) > MAX_PREFIX_CHARACTERS:
        raise InputError(
            f"{where} has a key past the limit of {MAX_PREFIX_CHARACTERS:,} characters"
        )
    for key, cell in record.items():
        if isinstance(cell, dict):
            yield from _leaves(cell, f"{prefix}{key}.", depth + 1, where)
        else:
            yield f"{prefix}{key}", cell


def flattened(table: RawTable, wanted: Sequence[str], unpack: Callable[[str], bool]) -> RawTable:
    """The table with columns in place of those lists and objects whose names `unpack` accepts."""
    sources: list[tuple[RawTable, int]] = []
    fields = functools.cache(lambda: _fields_by_parent([*wanted, *table.names], wanted))
    for index, name in enumerate(table.names):
        columns = None
        if table.may_nest(index):
            cells = table.objects(index)
            if all(map(_is_empty, cells)):
                columns = _empty_columns(table, fields().get(folded(name)))
            elif 0 < len(name) < MAX_PREFIX_CHARACTERS and unpack(name):
                columns = _columns_of(name, _parsed(cells), table.where)
            if columns is None:
                _check_size(cells, f"column {name!r} of {table.where}")
        if columns is None:
            sources.append((table, index))
        elif columns:
            inner = flattened(MemoryTable(columns, table.where), wanted, unpack)
            sources += [(inner, place) for place in range(len(inner.names))]
        check_width(sources, table.where)
    unchanged = sources == [(table, index) for index in range(len(table.names))]
    return table if unchanged else _Flattened(table, sources)


def with_empty_columns(table: RawTable, names: Sequence[str]) -> RawTable:
    """The table with a column of missing cells for each of those names."""
    empty = MemoryTable({name: np.full(table.rows, np.nan) for name in names})
    sources = [(own, index) for own in (table, empty) for index in range(len(own.names))]
    return _Flattened(table, sources)


def _is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.lower() in MISSING
    return not len(cell) if isinstance(cell, NESTED) else is_missing(cell)


def _fields_by_parent(names: list[str], wanted: Sequence[str]) -> dict[str, list[str]]:
    """The dotted names below each name that is not itself wanted: `a.b` is below `a`."""
    whole = set(map(folded, wanted))
    fields: dict[str, list[str]] = {}
    for name in names:
        parents = itertools.accumulate(folded(name).split(".", MAX_DEPTH)[:-1], "{}.{}".format)
        for parent in set(parents) - whole:
            fields.setdefault(parent, []).append(name)
    return fields


def _empty_columns(table: RawTable, fields: list[str] | None) -> dict[str, Any] | None:
    """The columns that a list or an object stands for, if it is null in every row."""
    if fields is None:
        return None
    return {name: np.full(table.rows, np.nan) for name in fields if not table.has(name)}


def _parsed(cells: Sequence[Any]) -> Sequence[Any]:
    """The cells with their lists and objects read from text, if every text is one."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        cells = [_literal(cell) if isinstance(cell, str) else cell for cell in cells]
    return [None if _is_empty(cell) else cell for cell in cells]


def _literal(text: str) -> Any:
    if _is_empty(text):
        return None
    if not text.startswith(("[", "{")) or len(text) > MAX_LITERAL_CHARACTERS:
        raise ValueError(text)
    if NUMBER_LIST.fullmatch(text):
        return [float(item) for item in text[1:-1].replace(",", " ").split()]
    with suppress(ValueError):
        return json.loads(text)
    with warnings.catch_warnings(action="ignore"):  # They tell of odd escapes.
        return ast.literal_eval(text)


def _columns_of(name: str, cells: Sequence[Any], where: str) -> dict[str, Any] | None:
    """The columns of objects, or of lists of numbers of one length; None for other cells."""
    rows = [row for row, cell in enumerate(cells) if cell is not None]
    filled = [cells[row] for row in rows]
    if not all(isinstance(cell, NESTED) for cell in filled) or not filled:
        return None
    if all(isinstance(cell, dict) for cell in filled):
        records = (cell and {name: cell} for cell in cells)
        return record_columns(records, f"column {name!r} of {where}") or None
    if any(isinstance(cell, dict) or isinstance(cell[0], str) for cell in filled):
        return None
    try:
        matrix = np.array(filled, np.float64).reshape(len(filled), -1)
    except (ValueError, TypeError, OverflowError):
        return None
    width = matrix.shape[1]
    check_width(range(width), f"the list {name!r} of {where}")
    check_density(len(cells), width, matrix.size, where)
    if width < 2:
        return None
    columns = np.full((width, len(cells)), np.nan)
    columns[:, rows] = matrix.T
    return {f"{name}.{place}": column for place, column in enumerate(columns)}


def _check_size(cells: Iterable[Any], where: str) -> None:
    """Refuse lists and objects that are too deep or too long to be written as text."""
    for _ in range(MAX_DEPTH):
        nested = [cell for cell in cells if isinstance(cell, list | tuple | dict)]
        if max(map(len, nested), default=0) > MAX_CELL_CHARACTERS:
            raise InputError(f"{where} has a cell past the limit of {MAX_CELL_CHARACTERS:,} items")
        if not nested:
            return
        cells = (item for own in nested for item in (own.values() if type(own) is dict else own))
    raise too_deep(where)


class _Flattened(RawTable):
    """A table whose columns are those of other tables."""

    def __init__(self, whole: RawTable, sources: list[tuple[RawTable, int]]) -> None:
        names = [table.names[index] for table, index in sources]
        super().__init__(whole.where, names, whole.rows)
        self.rename(names, [table.aliases[index] for table, index in sources])
        self.continental = whole.continental
        self.has_header = whole.has_header
        self.omits_empty = whole.omits_empty
        self.is_whole = whole.is_whole
        self.faults = whole.faults
        self._whole = whole
        self._sources = sources

    def numbers(self, index: int) -> Numbers | None:
        table, own = self._sources[index]
        return table.numbers(own)

    def iso_dates(self, index: int) -> np.ndarray | None:
        table, own = self._sources[index]
        return table.iso_dates(own)

    def is_boolean(self, index: int) -> bool:
        table, own = self._sources[index]
        return table.is_boolean(own)

    def stores_utc(self, index: int) -> bool:
        table, own = self._sources[index]
        return table.stores_utc(own)

    def texts(self, index: int) -> Texts:
        table, own = self._sources[index]
        return table.texts(own)

    def row_name(self, row: int) -> str:
        return self._whole.row_name(row)

    def origin(self, row: int) -> Origin:
        return self._whole.origin(row)

    def among(self, rows: np.ndarray) -> RawTable:
        some = functools.cache(lambda table: table.among(rows))
        sources = [(some(table), index) for table, index in self._sources]
        return _Flattened(some(self._whole), sources)
