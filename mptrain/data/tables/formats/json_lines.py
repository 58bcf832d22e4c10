"""JSON files: an object on each line, an array of objects, or an object around the table."""

import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.chunking import ChunkSize, chunk_sizes
from mptrain.data.tables.faults import Fault, Origin
from mptrain.data.tables.formats.json_values import JsonValues, Value, line_refusal
from mptrain.data.tables.formats.nested import MAX_DEPTH, record_columns, too_deep
from mptrain.data.tables.formats.text_file import check_room
from mptrain.data.tables.raw import MemoryTable, NoRows, RawTable, folded, listed
from mptrain.errors import InputError

Record = dict[str, Any]

log = logging.getLogger("mptrain")


class JsonTable(MemoryTable):
    omits_empty = True
    origins: Sequence[Origin] = ()  # Only where rows may be rejected.

    def origin(self, row: int) -> Origin:
        return self.origins[row]


def json_chunks(
    values: JsonValues,
    where: str,
    wanted: Sequence[str],
    read_options: ReadOptions,
    first: ChunkSize | None,
) -> Iterator[RawTable]:
    """Yield a JSON text's rows. The names in `wanted` tell a single row from a whole table."""
    names = {folded(name) for own in wanted for name in (own, *own.split(","))}
    rows = _rows(values, where, names, read_options)
    above = 0
    for size in chunk_sizes(first):
        chunk = _Chunk(bool(read_options.on_rejects))
        try:
            columns = record_columns(chunk.records(rows, size, values.room, where), where)
        except RecursionError:
            raise too_deep(where) from None
        is_whole = chunk.is_last and not above
        if is_whole and not (columns or chunk.faults):
            raise NoRows(f"{where} has no rows")
        if chunk.rows:
            table = JsonTable(columns or {"": np.full(chunk.rows, None)}, where)
            table.is_whole = is_whole
            table.row_numbers = range(above, above + table.rows)
            table.origins = chunk.origins
            table.faults = chunk.faults
            above += table.rows
            yield table
            del table  # Or two chunks would be held while the next is read.
        if chunk.is_last:
            return
        del columns


class _Chunk:
    """Takes the rows of one chunk, and notes what their cells do not show."""

    def __init__(self, keeps_origins: bool) -> None:
        self.rows = 0
        self.origins: list[Origin] = []
        self.faults: dict[int, Fault] = {}
        self.is_last = False
        self._keeps_origins = keeps_origins

    def records(
        self, rows: Iterator[Value | None], size: ChunkSize, room: int, where: str
    ) -> Iterator[Record | None]:
        characters = 0
        width = 1
        for row in rows:
            if row is None:
                return
            if self._keeps_origins:
                self.origins.append(Origin(row.line, row.text))
            if row.fault:
                self.faults[self.rows] = Fault(f"the line {row.fault}")
            self.rows += 1
            yield row.value
            characters += len(row.text)
            width = max(width, len(row.value or ()))
            check_room(characters, room, where)
            if size.is_reached(self.rows, width, characters):
                return
        self.is_last = True


def _rows(
    values: JsonValues, where: str, names: set[str], read_options: ReadOptions
) -> Iterator[Value | None]:
    """Yield the rows, whose value is None for a null. They may span lines, as `jq` prints them."""
    wraps = None
    for found in values:
        if found is None:
            yield None
            continue
        value = found.value
        is_wrapper = isinstance(value, dict) and not found.is_item
        if wraps is None:
            # Several are a web service's answers, one after another.
            wraps = is_wrapper and (values.is_at_end() or _is_page(value, names))
        rows: Iterator[Value] | tuple[Value] = (found,)
        if wraps and is_wrapper:
            records = _unwrapped(value, names, read_options.sheet, where)
            is_row = len(records) == 1 and records[0] is value
            texts = itertools.repeat(found.text if is_row else "")
            rows = map(Value, records, itertools.repeat(found.line), texts, itertools.repeat(True))
        for row in rows:
            if isinstance(row.value, dict | None):
                yield row
                continue
            fault = (
                f'has {json.dumps(row.value)[:40]}, but a row is an object such as {{"size": 3}}'
            )
            if not read_options.on_rejects:
                raise line_refusal(where, row.line, fault)
            yield row._replace(value=None, fault=fault)


def _is_page(record: Record, names: set[str]) -> bool:
    has_rows = any(_has_any(rows[0], names) for rows in _arrays(record).values())
    return has_rows and not _has_any(record, names)


def _has_any(record: Record, names: set[str]) -> bool:
    """Whether one of those names is a key of the record, or lies under one."""
    return not {name.partition(".")[0] for name in names}.isdisjoint(
        folded(key).partition(".")[0] for key in record
    )


def _arrays(record: Record, prefix: str = "", depth: int = 1) -> dict[str, list[Record]]:
    """The arrays of objects in a record, by their dotted keys."""
    found = {}
    for key, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            found[prefix + key] = value
        elif isinstance(value, dict) and depth < MAX_DEPTH:
            found |= _arrays(value, f"{prefix}{key}.", depth + 1)
    return found


def _unwrapped(whole: Record, names: set[str], key: str | None, where: str) -> list[Any]:
    """The rows in an object that is a whole file, which may also be a single row."""
    arrays = _arrays(whole)
    if key and key in arrays:
        return arrays[key]
    plain = {name: cell for name, cell in whole.items() if not isinstance(cell, dict | list)}
    fitting = [name for name, rows in arrays.items() if _has_any(rows[0], names)]
    if not fitting and (_has_any(plain, names) or _has_dotted(whole, names)):
        return [whole]
    if len(keys := fitting or list(arrays)) > 1 or (key and keys):
        raise InputError(f"{where} has rows under {listed(keys)}: choose with --sheet {keys[0]}")
    if keys:
        log.info(f"took the rows under {keys[0]!r} of {where}")
        return arrays[keys[0]]
    try:
        return _rows_of_columns(whole, names) or [whole]
    except (TypeError, ValueError):
        raise InputError(f"{where} has rows or columns of different lengths") from None


def _has_dotted(whole: Record, names: set[str]) -> bool:
    """Whether a wanted name such as `v.0` lies under one of the record's keys."""
    dotted = {name for name in names if "." in name} - set(map(folded, whole))
    return _has_any(whole, dotted)


def _rows_of_columns(whole: Record, names: set[str]) -> list[Record] | None:
    """The rows of a table in one of pandas' orients other than `records`, or of lists by name."""
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return [dict(zip(whole["columns"], row, strict=True)) for row in whole["data"]]
    values = list(whole.values())
    if all(isinstance(own, list) for own in values):
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if not all(isinstance(own, dict) for own in values):
        return None
    are_rows = _has_any(values[0], names) if names else all(map(str.isdigit, whole))
    if are_rows and not _has_any(whole, names):
        return values
    rows: dict[str, Record] = {}
    for name, column in whole.items():
        for label, cell in column.items():
            rows.setdefault(label, {})[name] = cell
    return list(rows.values())
