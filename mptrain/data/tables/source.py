"""Tells a table from other data, and opens it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.data.sources import Source, path_of
from mptrain.data.tables.raw import MemoryTable, RawTable

TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")


def is_table(source: Source, expected: bool) -> bool:
    """Where a table is `expected`, so is a dict, or a file whose name says nothing else."""
    if not (path := path_of(source)):
        return hasattr(source, "keys") and (expected or not isinstance(source, Mapping))
    other = path.is_dir() or path.suffix.lower() in (".npy", ".npz", *IMAGE_SUFFIXES)
    return not other and (expected or path.name.lower().endswith(TABLE_SUFFIXES))


@contextmanager
def raw_table_of(source: Source, wanted: Sequence[str]) -> Iterator[RawTable]:
    if path := path_of(source):
        from mptrain.data.tables.files import open_table  # Loads duckdb.

        with open_table(path, wanted) as raw_table:
            yield raw_table
    else:
        yield MemoryTable(source)
