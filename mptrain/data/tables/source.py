"""Opens a table with the reader of its format."""

from collections.abc import Sequence
from pathlib import Path

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source, path_of
from mptrain.data.tables.formats import parts
from mptrain.data.tables.formats.delimited import read_delimited
from mptrain.data.tables.formats.json_lines import JsonTable
from mptrain.data.tables.raw import MemoryTable, RawTable


def open_table(
    source: Source, wanted: Sequence[str], read_options: ReadOptions, keep_empty: bool = False
) -> RawTable:
    """The names in `wanted` help to find a header. `keep_empty` keeps rows of empty cells."""
    if isinstance(source, RawTable):
        return source
    if not (path := path_of(source)):
        return MemoryTable(source)

    def open_file(file: Path) -> RawTable:
        name = file.name.lower()
        if name.endswith(".parquet"):
            from mptrain.data.tables.formats.parquet import ParquetTable  # Loads DuckDB.

            return ParquetTable(file)
        if name.endswith(parts.WORKBOOK_SUFFIXES):
            from mptrain.data.tables.formats.workbook import read_workbook  # Loads openpyxl.

            return read_workbook(file, wanted, read_options)
        if name.endswith(parts.JSON_SUFFIXES):
            return JsonTable(file, read_options.encoding)
        return read_delimited(file, wanted, read_options, keep_empty)

    return parts.read_parts(path, open_file) if parts.is_several(path) else open_file(path)
