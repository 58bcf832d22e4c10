"""Turns chunks of a table into the learner's examples."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.columns import Spelling
from mptrain.data.tables.faults import Fault
from mptrain.data.tables.formats.parts import Part, PartsTable
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.parsing.cells import listed_numbers
from mptrain.data.tables.parsing.texts import listed_texts
from mptrain.data.tables.raw import RawTable, Texts, listed
from mptrain.errors import InputError
from mptrain.online.layout import EXAMPLE_WORDS, Record
from mptrain.online.tables import layout
from mptrain.online.tables.cells import ColumnCells, plain_cells, settled_cells, tolerant
from mptrain.online.tables.schema import Column, Schema
from mptrain.runtime.cache import load_kernel

ENCODE = "mptrain.online.kernels.tables.encode:encode"
KINDS = {"category": layout.CATEGORY, "text": layout.TEXT, "number": layout.NUMBER}
KINDS |= {"date": layout.DATE}
BLOCK_WORDS = 2**18
# A tile's examples should stay in the processor's first cache.
TILE_ROWS = 32
TILE_WORDS = 2**16


class Encoded(NamedTuple):
    blocks: list[np.ndarray]  # Each has whole examples: one for each row.
    faults: list[tuple[int, Fault]]  # The rows with a cell that cannot be read.


class _Input(NamedTuple):
    column: Column
    kind: int


def _record(column: Column, kind: int) -> tuple[Any, ...]:
    """Return a `layout.COLUMN`."""
    seed = zlib.crc32(column.name.lower().encode())
    size = layout.RARE if column.many else layout.COMMON
    switches = column.cased, column.mixed, column.exact, column.hours, bool(column.scale)
    numbers: tuple[float, ...] = (0, 0, 0, 0, 0)
    if scale := column.scale:
        numbers = scale.origin, 1 / scale.unit, scale.mean, 1 / scale.deviation, scale.bins
    return kind, column.namespace, seed, *switches, size, *numbers, column.per_day or 1


class _Call:
    """The kernel's arguments, but for its output. It can be used by one thread at a time."""

    def __init__(self, columns: np.ndarray, lists: dict[str, np.ndarray], rows: int) -> None:
        self.cells = np.zeros(len(columns), layout.CELLS)
        self._kept: dict[int, object] = {}  # The arrays at the addresses in `cells`.
        plan = np.zeros(layout.PLAN.itemsize, np.uint8)
        self.plan = Record(plan, layout.PLAN)
        self.plan.columns = len(columns)
        self.plan.rows = rows
        self.plan.positive = -1
        for name in ("blanks", "classes", "codes"):
            self.plan[name] = len(lists[name])
        features = np.where(columns["kind"] == layout.TEXT, layout.MAX_WORDS, 0)
        features += layout.MAX_CELL_FEATURES
        # An odd number of words keeps a tile's rows in different sets of the cache.
        widest = EXAMPLE_WORDS + 1 + int((1 + 2 * features).sum()) | 1
        tile_rows = min(max(TILE_WORDS // widest, 1), TILE_ROWS, rows)
        self.plan.widest = widest
        self.plan.tile_rows = tile_rows
        self._arguments = lists | {
            "plan": plan,
            "columns": columns.view(np.uint8),
            "all_cells": self.cells.view(np.uint8),
            "copy": np.empty(layout.MAX_CELL_BYTES + 16, np.uint8),
            "tile": np.empty(tile_rows * widest, np.int32),
            "cursors": np.empty(2 * tile_rows, np.int32),
        }

    def give(self, place: int, cells: ColumnCells) -> None:
        hashes = None
        if cells.codes is not None and cells.starts is not None:
            hashes = np.zeros(len(cells.starts), np.int32)
        self._kept[place] = cells, hashes
        self.cells[place] = *cells.record(), 0 if hashes is None else hashes.ctypes.data

    def block(self) -> np.ndarray:
        """Return the next rows' examples."""
        widest = int(self.plan.widest)
        room = min(BLOCK_WORDS + widest, widest * int(self.plan.rows - self.plan.row))
        out = np.empty(room, np.int32)
        return out[: load_kernel(ENCODE)(**self._arguments, out=out, room=room)]


def _lists(blanks: Sequence[int], classes: Sequence[int], codes: Iterable[float]) -> dict[str, Any]:
    arrays = {"blanks": np.array(blanks, np.int64), "classes": np.array(classes, np.int64)}
    blank_filter = np.zeros(layout.FILTER_BYTES, np.uint8)
    blank_filter[(arrays["blanks"] >> layout.ENTRY_BITS) % layout.FILTER_BYTES] = 1
    with np.errstate(over="ignore"):
        return arrays | {"blank_filter": blank_filter, "codes": np.array([*codes], np.float32)}


def hashes_of(texts: Sequence[str], cased: bool) -> list[int]:
    """Return each text's hash as a category, before a column's seed is added."""
    columns = np.zeros(1, layout.COLUMN)
    columns["cased"] = cased
    call = _Call(columns, _lists([], [], []), len(texts))
    cells = ColumnCells.of_texts(Texts(list(texts), np.arange(len(texts))))
    call.give(0, cells._replace(settled=True))
    keys = []
    while call.plan.row < len(texts):
        # Each example has a header, a run's header and one feature.
        examples = call.block().view(np.uint32).reshape(-1, EXAMPLE_WORDS + 3)
        keys += examples[:, EXAMPLE_WORDS + 1].tolist()
    return keys


def _entries(numbers: dict[int, int]) -> list[int]:
    return sorted(key << layout.ENTRY_BITS | number for key, number in numbers.items())


def _blanks(read_options: ReadOptions) -> list[int]:
    """Return the entries of the texts that stand for a missing cell."""
    always = spelling.MISSING - listed_texts(read_options.not_missing)
    always |= listed_texts(read_options.missing)
    sorts = {layout.NO_NUMBER: spelling.NO_NUMBER | spelling.MISSING, layout.ALWAYS_MISSING: always}
    numbers: dict[int, int] = {}
    for number, words in sorts.items():
        spelt = [spell(word) for word in words for spell in (str.lower, str.upper, str.title)]
        spelt += [word for word in ("NaN", "NaT") if word.lower() in words]
        numbers |= dict.fromkeys(hashes_of(spelt, True) + hashes_of([*words], False), number)
    return _entries(numbers)


class Encoder:
    """Reads chunks as a model's table was read, by `read_options` from `reading.options_for`.

    With `labels`, the target and the weight are read where a chunk has them. Threads may share it.
    """

    def __init__(self, schema: Schema, read_options: ReadOptions, labels: bool) -> None:
        self._schema = schema
        self._options = read_options
        self._labels = labels
        # By name, so that the order of a file's columns changes no sum.
        ordered = sorted(schema.columns, key=lambda column: (column.namespace, column.name))
        self._inputs = [_Input(column, KINDS[column.kind]) for column in ordered]
        if labels:
            kind = layout.CLASS if schema.classes else layout.AMOUNT
            self._inputs.append(_Input(schema.target, kind))
        if labels and schema.weight:
            self._inputs.append(_Input(schema.weight, layout.WEIGHT))
        self._columns = np.array([_record(*each) for each in self._inputs], layout.COLUMN)
        keys = hashes_of(list(map(str, schema.classes)), schema.target.cased)
        # Classes whose hashes are equal are left to Python.
        uses = Counter(keys)
        classes = _entries({key: n + 1 for n, key in enumerate(keys) if uses[key] == 1})
        self._codes = listed_numbers(read_options.missing)
        own_codes = set((schema.target.spelling or Spelling()).codes)
        own_codes -= listed_numbers(read_options.not_missing)
        self._lists = _lists(_blanks(read_options), classes, [*self._codes, *own_codes])

    def encode(self, table: RawTable) -> Encoded:
        encoded = Encoded([], [])
        start = 0
        for part in table.parts if isinstance(table, PartsTable) else [Part(table, {})]:
            blocks, faults = self._encode_part(part)
            encoded.blocks.extend(blocks)
            encoded.faults.extend((start + row, fault) for row, fault in faults)
            start += part.table.rows
        return encoded

    def _sources(self, part: Part) -> list[tuple[RawTable, int] | None]:
        """Return the table and the index of each input. JSON omits a column that is empty."""
        sources: list[tuple[RawTable, int] | None] = []
        absent = []
        for column, kind in self._inputs:
            is_there = column.name in part.constants or part.table.has(column.name)
            sources.append(part.column(column.name) if is_there else None)
            if not is_there and kind in KINDS.values():
                absent.append(column.name)
        if absent and not part.table.omits_empty:
            where = part.table.where
            raise InputError(f"{where} lacks columns that the model needs: {listed(absent)}")
        return sources

    def _encode_part(self, part: Part) -> Encoded:
        schema = self._schema
        call = _Call(self._columns, self._lists, part.table.rows)
        call.plan.initial = schema.offset
        call.plan.shared_codes = len(self._codes)
        call.plan.positive = -1 if schema.positive is None else schema.positive
        sources = self._sources(part)
        encoded = Encoded([], [])

        def settle(place: int) -> None:
            column, kind = self._inputs[place]
            source = sources[place]
            assert source
            classes = schema.classes if kind == layout.CLASS else ()
            takes_texts = column.has_texts and not self._labels
            options = tolerant(self._options) if takes_texts else self._options
            found = settled_cells(*source, column, options, classes, kind == layout.WEIGHT)
            call.give(place, found.cells)
            if not takes_texts:
                encoded.faults.extend(found.faults.items())

        for place, ((column, kind), source) in enumerate(zip(self._inputs, sources, strict=True)):
            if source and (cells := plain_cells(*source, column, self._options)):
                call.give(place, cells)
            elif source:
                settle(place)
            elif kind == layout.WEIGHT:
                call.give(place, ColumnCells(numbers=np.ones(part.table.rows)))
        while call.plan.row < part.table.rows:
            if len(block := call.block()):
                encoded.blocks.append(block)
            if call.plan.unread >= 0:
                settle(int(call.plan.unread))
        return encoded
