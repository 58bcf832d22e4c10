"""Parquet files, read by DuckDB."""

import glob
import re
import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from mptrain.data.arrays.access import open_input
from mptrain.data.tables.chunking import ChunkSize, chunk_sizes
from mptrain.data.tables.columns import MAX_COLUMNS
from mptrain.data.tables.formats.arrow_schema import ArrowType, arrow_types
from mptrain.data.tables.raw import MemoryTable, RawTable, check_width
from mptrain.data.tables.typed import local_times, objects
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_cores, usable_memory

# The types that are fetched as they are. Most others are fetched as text.
NATIVE_TYPES = re.compile(
    r"(DOUBLE|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|BOOLEAN|VARCHAR)(\[\d*\])*"
    r"|TIMESTAMP.*(?<!\])|INTERVAL|BLOB|MAP\(VARCHAR, \w+\)"
)
# These are converted through their text, so that a float32 of 0.1 is 0.1, as in CSV.
NUMBER_TYPES = re.compile(r"(?:FLOAT|DECIMAL\(\d+,\d+\))((?:\[\d*\])*)")
# NumPy's units by pandas' frequencies, where both count periods from 1970.
PERIOD_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "s": "s"}
WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
BYTES_PER_CELL = 16
ROW_NUMBER = "file_row_number"


class Field(NamedTuple):
    path: tuple[str, ...]  # Its name, after those of its structs.
    expression: str
    zone: str | None = None  # UTC for instants, until the file is found to name another.


def connect() -> Any:
    """Return a database in memory, which fetches nothing and writes no file of its own."""
    settings: dict[str, str | bool | int | float | list[str]] = {
        "threads": usable_cores(),
        "memory_limit": f"{max(usable_memory() // 2, 2**28)}B",
        "autoinstall_known_extensions": False,
        "temp_directory": "",  # Otherwise it would spill into the user's folder.
    }
    base = duckdb.connect(config=settings)
    base.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return base


def parquet_chunks(path: Path, first: ChunkSize | None) -> Iterator[RawTable]:
    open_input(path).close()
    try:
        with closing(connect()) as base:
            yield from _ParquetFile(base, path).chunks(first)
    except InputError:
        raise
    except (duckdb.Error, ValueError, LookupError, OverflowError, struct.error) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot read {path}: {cause}") from None


class _ParquetFile:
    def __init__(self, base: Any, path: Path) -> None:
        self._base = base
        self._path = path
        self._pattern = glob.escape(str(path.absolute()))
        file = base.read_parquet(self._pattern, hive_partitioning=False)
        self._fields: list[Field] = []
        for place, name in enumerate(file.columns):
            self._fields += _fields((name,), f"#{place + 1}", file.types[place])
        check_width(self._fields, path)
        # A column of that name hides DuckDB's own, by which it skips to a row.
        self._can_skip = ROW_NUMBER not in map(str.lower, file.columns)
        query = "SELECT num_rows FROM parquet_file_metadata(?)"
        [(self._rows,)] = base.execute(query, [self._pattern]).fetchall()
        stored = _stored_types(base, self._pattern)
        self._types = [stored.get(field.path, ArrowType(field.zone)) for field in self._fields]

    def chunks(self, first: ChunkSize | None) -> Iterator[RawTable]:
        start = 0
        for size in chunk_sizes(first):
            rows = range(start, min(start + size.rows(len(self._fields)), self._rows))
            yield self._table(rows)
            start = rows.stop
            if start == self._rows:
                return

    def _table(self, rows: range) -> RawTable:
        # A small file can hold more cells than fit in memory, if they repeat.
        if (cells := len(rows) * len(self._fields)) > (most := usable_memory() // BYTES_PER_CELL):
            raise InputError(f"{self._path} has {cells:,} cells; this memory's limit is {most:,}")
        selected = (f"{field.expression} AS c{n}" for n, field in enumerate(self._fields))
        query = f"SELECT {', '.join(selected)} FROM read_parquet(?, hive_partitioning = false)"
        if len(rows) < self._rows and self._can_skip:
            query += f" WHERE {ROW_NUMBER} >= {rows.start} AND {ROW_NUMBER} < {rows.stop}"
        elif len(rows) < self._rows:
            query += f" LIMIT {len(rows)} OFFSET {rows.start}"
        fetched = self._base.execute(query, [self._pattern]).fetchnumpy().values()
        pairs = zip(fetched, self._types, strict=True)
        columns = [_converted(np.ma.asarray(column), own) for column, own in pairs]
        table = MemoryTable(dict(enumerate(columns)), str(self._path))
        table.rename([".".join(field.path) for field in self._fields])
        table.utc_columns = {index for index, own in enumerate(self._types) if own.zone}
        table.row_numbers = rows
        table.is_whole = len(rows) == self._rows
        return table


def _fields(path: tuple[str, ...], expression: str, kind: Any) -> Iterator[Field]:
    """A column, or each field of a struct, with the SQL that fetches it."""
    if kind.id == "struct":
        for name, inner in kind.children:
            quoted = name.replace("'", "''")
            yield from _fields((*path, name), f"struct_extract({expression}, '{quoted}')", inner)
    elif NATIVE_TYPES.fullmatch(str(kind)):
        yield Field(path, expression, "UTC" if "TIME ZONE" in str(kind) else None)
    elif match := NUMBER_TYPES.fullmatch(str(kind)):
        is_whole = str(kind).endswith(",0)")  # Such as a long id, which a float would round.
        cast = "" if is_whole else f"::DOUBLE{match[1]}"
        yield Field(path, f"{expression}::VARCHAR{match[1]}{cast}")
    else:
        yield Field(path, f"{expression}::VARCHAR{'[]' if kind.id == 'list' else ''}")


def _stored_types(base: Any, pattern: str) -> dict[tuple[str, ...], ArrowType]:
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'ARROW:schema'::BLOB"
    found = base.execute(query, [pattern]).fetchall()
    return arrow_types(found[0][0], 4 * MAX_COLUMNS) if found else {}


def _converted(column: np.ma.MaskedArray, stored: ArrowType) -> np.ndarray:
    """A fetched column as `MemoryTable` takes it, with None or NaN for its nulls."""
    kind = column.dtype.kind
    if kind == "M" and stored.zone:
        return local_times(column, stored.zone)
    if kind == "i" and stored.duration_unit:
        durations = column.astype(f"timedelta64[{stored.duration_unit}]")
        return np.ma.filled(durations, np.timedelta64("NaT"))
    if kind == "i" and stored.period:
        ordinals = column.tolist()
        return objects([None if n is None else _period(n, stored.period) for n in ordinals])
    if kind == "O":
        cells = column.tolist()
        if np.ma.MaskedArray in map(type, cells):  # Lists with nulls in them.
            cells = [own.tolist() if np.ma.isMA(own) else own for own in cells]
        return objects(cells)
    if not np.ma.is_masked(column):
        return column.data
    return column.filled(np.nan) if kind == "f" else objects(column.tolist())


def _period(ordinal: int, frequency: str) -> str:
    """The text that pandas gives a period, which it stores as a count from 1970."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit == "Q":
        return f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}"
    if unit == "W":
        last = np.datetime64(7 * ordinal - 4 + WEEKDAYS.index(anchor), "D")
        return f"{last - 6}/{last}"
    if unit not in PERIOD_UNITS:
        raise ValueError(f"periods of {frequency!r} are not read: save them as timestamps")
    start = np.array(ordinal, f"datetime64[{PERIOD_UNITS[unit]}]")
    text = str(start).replace("T", " ")
    return f"{text}:00" if PERIOD_UNITS[unit] == "h" else text
