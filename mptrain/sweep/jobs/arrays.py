"""Data that a program holds in memory, saved as a file that a sweep's performers can read."""

import hashlib
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mptrain.data.tables.typed import cell_text, objects
from mptrain.errors import InputError
from mptrain.runtime.files import remove_stale_drafts, write_whole


def _path_for(arrays: dict[str, np.ndarray], folder: Path, suffix: str) -> Path:
    """A path that is named by the values, so that the same data gives the same jobs again."""
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name} {array.shape} {array.dtype}".encode())
        if array.dtype == object:
            digest.update(ascii(array.tolist()).encode())
        else:
            digest.update(array.reshape(-1).view(np.uint8).data)
    path = folder / f"data-{digest.hexdigest()[:12]}{suffix}"
    folder.mkdir(parents=True, exist_ok=True)
    remove_stale_drafts(path)
    return path


def save_arrays(source: Any, folder: Path) -> Path:
    """Save an array `x`, a pair `(x, y)` or arrays by name, as an `.npz` file."""
    if not isinstance(source, Mapping):
        parts = source if isinstance(source, tuple) else (source,)
        source = dict(zip("xy", parts, strict=False))
    arrays: dict[str, Any] = {}
    for name, values in source.items():
        array = np.ascontiguousarray(values)
        arrays[name] = array.astype(str) if array.dtype == object else array
    path = _path_for(arrays, folder, ".npz")
    if not path.exists():
        with write_whole(path) as file:
            np.savez(file, **arrays)
    return path


def _is_missing(cell: Any) -> bool:
    """Whether a cell is None, NaN, or pandas's NaT or NA, which cannot be compared with itself."""
    return cell is None or type(cell).__name__ == "NAType" or bool(np.any(cell != cell))


def _column(values: Any) -> np.ndarray:
    """The column in a type that Parquet has: numbers, booleans, times, or else text."""
    column = np.asarray(values, None if hasattr(values, "dtype") else object)
    if column.ndim != 1:
        raise InputError("a table's columns must be flat sequences, all of one length")
    types: dict[str, Any] = {"f": np.float64, "M": "datetime64[us]", "m": "timedelta64[us]"}
    if column.dtype.kind in "iubfMm":
        return np.ascontiguousarray(column, types.get(column.dtype.kind))
    # NumPy's own text of a list rounds its numbers.
    cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column.tolist()]
    cells = [None if _is_missing(cell) else cell for cell in cells]
    if not all(isinstance(cell, bool | None) for cell in cells):
        cells = [None if cell is None else str(cell) for cell in cells]
    return np.array(cells, object)


def _for_duckdb(column: np.ndarray) -> np.ndarray:
    """The column with any durations as text, since Parquet's intervals cannot be negative."""
    return objects(list(map(cell_text, column))) if column.dtype.kind == "m" else column


def save_table(source: Any, folder: Path) -> Path:
    """Save columns by name, such as a pandas DataFrame's, as a Parquet file."""
    import duckdb

    columns = {str(name): _column(source[name]) for name in source.keys()}  # noqa: SIM118
    if len({len(column) for column in columns.values()}) != 1:
        raise InputError("a table's columns must be flat sequences, all of one length")
    path = _path_for(columns, folder, ".parquet")
    if path.exists():
        return path
    # DuckDB writes only to a path of its own, and not whole or not at all.
    with tempfile.TemporaryDirectory() as scratch, duckdb.connect() as database:
        written = Path(scratch, "table.parquet")
        try:
            database.register("columns", {name: _for_duckdb(own) for name, own in columns.items()})
            database.table("columns").write_parquet(str(written))
        except duckdb.Error as error:
            raise InputError(f"cannot save the table: {str(error).splitlines()[0]}") from None
        with open(written, "rb") as table, write_whole(path) as file:
            shutil.copyfileobj(table, file)
    return path
