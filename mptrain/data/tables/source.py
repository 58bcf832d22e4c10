"""Tells a table from other data, and opens it."""

from collections.abc import Mapping, Sequence

from mptrain.data.preprocessing import IMAGE_SUFFIXES, ReadOptions
from mptrain.data.sources import Source, path_of
from mptrain.data.tables.delimited import read_delimited
from mptrain.data.tables.raw import MemoryTable, RawTable

TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")


def is_table(source: Source, expected: bool) -> bool:
    """Where a table is `expected`, so is a dict, or a file whose name says nothing else."""
    if not (path := path_of(source)):
        return hasattr(source, "keys") and (expected or not isinstance(source, Mapping))
    other = path.is_dir() or path.suffix.lower() in (".npy", ".npz", *IMAGE_SUFFIXES)
    return not other and (expected or path.name.lower().endswith(TABLE_SUFFIXES))


def open_table(
    source: Source, wanted: Sequence[str], read_options: ReadOptions, keep_empty: bool = False
) -> RawTable:
    """The names in `wanted` help to find a header. `keep_empty` keeps rows of empty cells."""
    if not (path := path_of(source)):
        return MemoryTable(source)
    if path.suffix.lower() == ".parquet":
        from mptrain.data.tables.parquet import ParquetTable  # Loads DuckDB.

        return ParquetTable(path)
    return read_delimited(path, wanted, read_options, keep_empty)
