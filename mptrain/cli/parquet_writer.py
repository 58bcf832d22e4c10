"""Results as a Parquet file. DuckDB makes it from a draft in CSV, a row group at a time."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np

from mptrain.cli.cell_texts import each_block, quoted
from mptrain.data.tables.formats.parquet import connect
from mptrain.errors import InputError
from mptrain.inference.requests import Columns

# A key of the file's metadata, by which an earlier output is known. pandas and Polars drop it.
MARK = "written_by_mptrain"
GROUP_CELLS = 2**20
MAX_GROUP_ROWS = 2**16
MIN_LINE_BYTES = 2**20
TYPES = {"f4": "FLOAT", "f8": "DOUBLE", "b1": "BOOLEAN", "i4": "BIGINT", "i8": "BIGINT"}


@contextmanager
def parquet_writer(file: IO[bytes]) -> Iterator[Callable[[Columns], None]]:
    with tempfile.TemporaryFile() as draft:
        rows = _Draft(draft)
        yield rows.add
        rows.convert(file)


def own_header(path: Path) -> list[str] | None:
    """Return the names of a file's columns, if `parquet_writer` wrote it."""
    with open(path, "rb") as file, closing(connect()) as base:
        query = "SELECT 1 FROM parquet_kv_metadata(?) WHERE key = ?::BLOB"
        try:
            is_marked = base.execute(query, [_path_of(file), MARK]).fetchall()
            return base.read_parquet(_path_of(file)).columns if is_marked else None
        except duckdb.Error:
            return None


class _Draft:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._types: dict[str, str | None] = {}  # None until a cell shows it.
        self._longest = 0

    def add(self, columns: Columns) -> None:
        if not self._types:
            _check_names([name for name, _ in columns])
        for name, cells in columns:
            self._types[name] = self._types.get(name) or _type_of(cells)
        for texts in each_block(columns, lambda own: list(map(quoted, own)), str, ""):
            # The last, empty cell keeps a row of one null from being an empty line.
            lines = [",".join(cells) + ",\n" for cells in zip(*texts, strict=True)]
            self._longest = max(self._longest, *map(len, lines))
            self._file.write("".join(lines).encode("utf-8", "replace"))

    def convert(self, out: IO[bytes]) -> None:
        self._file.flush()
        self._file.seek(0)
        kinds = [kind or "VARCHAR" for kind in (*self._types.values(), None)]
        columns = ", ".join(f"c{place}: '{kind}'" for place, kind in enumerate(kinds))
        names = ", ".join(f"c{place} AS {quoted(name)}" for place, name in enumerate(self._types))
        line_bytes = max(MIN_LINE_BYTES, 4 * self._longest)
        group_rows = min(MAX_GROUP_ROWS, GROUP_CELLS // len(kinds))
        query = f"""
            COPY (SELECT {names} FROM read_csv(
                '{_path_of(self._file)}', columns = {{{columns}}}, header = false,
                auto_detect = false, delim = ',', quote = '"', escape = '"', new_line = '\\n',
                allow_quoted_nulls = false, max_line_size = {line_bytes},
                buffer_size = {2 * line_bytes}
            )) TO '{_path_of(out)}' (
                FORMAT parquet, ROW_GROUP_SIZE {group_rows}, USE_TMP_FILE false,
                KV_METADATA {{{MARK}: ''}}
            )"""
        try:
            with closing(connect()) as base:
                # Several threads would hold row groups back, to keep their order.
                base.execute(f"SET threads = 1; {query}")
        except duckdb.IOException as error:
            raise OSError(str(error).rpartition(": ")[2]) from None


def _path_of(file: IO[bytes]) -> str:
    return f"/dev/fd/{file.fileno()}"


def _type_of(cells: Any) -> str | None:
    if not isinstance(cells, np.ndarray) or cells.dtype == object:
        if (first := next((cell for cell in cells if cell is not None), None)) is None:
            return None
        cells = np.asarray(first)
    return TYPES.get(cells.dtype.str[1:], "VARCHAR")


def _check_names(names: list[str]) -> None:
    seen: dict[bytes, str] = {}
    for name in names:
        if (other := seen.setdefault(name.encode("utf-8", "replace").lower(), name)) != name:
            raise InputError(
                f"the columns {other!r} and {name!r} differ only in case, so they cannot be "
                "written as Parquet: name a .csv or .jsonl file"
            )
