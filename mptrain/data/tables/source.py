"""Opens a table with the reader of its format."""

from collections.abc import Sequence
from pathlib import Path

from mptrain.data.paths import Source, path_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.formats import parts
from mptrain.data.tables.formats.delimited import read_delimited
from mptrain.data.tables.formats.json_lines import read_json
from mptrain.data.tables.formats.nested import flattened
from mptrain.data.tables.raw import MemoryTable, RawTable, folded


def open_table(
    source: Source, wanted: Sequence[str], read_options: ReadOptions, keep_empty: bool = False
) -> RawTable:
    """The table of a path or a frame.

    The names in `wanted` help to find a header. `keep_empty` keeps rows of empty cells.
    """
    if isinstance(source, RawTable):
        return source

    def open_file(file: Path) -> RawTable:
        name = file.name.lower()
        if name.endswith(".parquet"):
            from mptrain.data.tables.formats.parquet import read_parquet  # Loads DuckDB.

            return read_parquet(file)
        if name.endswith(parts.WORKBOOK_SUFFIXES):
            from mptrain.data.tables.formats.workbook import read_workbook  # Loads openpyxl.

            return read_workbook(file, wanted, read_options, keep_empty)
        if name.endswith(parts.JSON_SUFFIXES):
            return read_json(file, wanted, read_options)
        return read_delimited(file, wanted, read_options, keep_empty)

    table: RawTable
    if not (path := path_of(source)):
        table = MemoryTable(source)
    elif parts.is_several(path):
        table = parts.read_parts(path, open_file)
    else:
        table = open_file(path)
    return flattened(table, wanted, lambda name: _is_unpacked(name, wanted, read_options))


def _is_unpacked(name: str, wanted: Sequence[str], read_options: ReadOptions) -> bool:
    """Whether a column of lists or objects becomes several. One that is asked for stays whole."""
    if read_options.labels or read_options.no_header:
        return False
    flags = (read_options.drop, read_options.categorical, read_options.text)
    named = [own for flag in flags for own in (flag or "").split(",")]
    if folded(name) in map(folded, [*wanted, *named]):
        return False
    is_for_model = bool(wanted) and not read_options.target
    return not is_for_model or any(folded(own).startswith(f"{folded(name)}.") for own in wanted)
