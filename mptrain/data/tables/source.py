"""Opens a table with the reader of its format: whole, or a chunk of rows at a time."""

import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mptrain.data.paths import Source, name_of, path_of
from mptrain.data.pipes import Pipe
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.chunking import WHOLE, ChunkSize
from mptrain.data.tables.formats import parts
from mptrain.data.tables.formats.delimited import DelimitedText
from mptrain.data.tables.formats.delimited_table import DelimitedTable
from mptrain.data.tables.formats.foreign import GZIP, refuse_foreign_format, refuse_foreign_head
from mptrain.data.tables.formats.json_lines import json_chunks
from mptrain.data.tables.formats.json_values import JsonValues
from mptrain.data.tables.formats.nested import flattened, with_empty_columns
from mptrain.data.tables.formats.text_file import Pieces, decoded, file_blocks, whole_lines
from mptrain.data.tables.raw import MemoryTable, RawTable, folded, listed
from mptrain.errors import InputError

# How JSON begins, perhaps in Markdown's fences, and the text that cannot tell yet.
JSON_START = re.compile(rb"(\s*+\[)?\s*+\{|(.*\n){0,9}?(```|~~~).*\n(\s*+\[)?\s*+\{")
UNDECIDED = re.compile(rb"\s*+(\[\s*+)?")

log = logging.getLogger("mptrain")


def open_table(
    source: Source, wanted: Sequence[str], read_options: ReadOptions, keep_empty: bool = False
) -> RawTable:
    """Return all rows of `table_chunks` as one table."""
    [table] = table_chunks(source, wanted, read_options, keep_empty, WHOLE)
    return table


def table_chunks(
    source: Source,
    wanted: Sequence[str],
    read_options: ReadOptions,
    keep_empty: bool = False,
    first: ChunkSize | None = None,
    needed: Sequence[str] | None = None,
    opener: Callable[..., "Opener"] | None = None,
) -> Iterator[RawTable]:
    """Yield the rows of a path, a pipe or a frame. Frames and workbooks are one chunk.

    The names in `wanted` help to find a header. `keep_empty` keeps rows of empty cells. If some
    rows of JSON have a `needed` column, which by default is a wanted one, then all chunks have it.
    """
    if isinstance(source, RawTable):
        return iter([source])
    opened = (opener or Opener)(wanted, read_options, keep_empty, first)

    def unpacked(table: RawTable) -> RawTable:
        return flattened(table, wanted, lambda name: _is_unpacked(name, wanted, read_options))

    chunks = map(unpacked, opened.chunks(source))
    return _completed(chunks, wanted if needed is None else needed, source)


class Opener:
    """Chooses the reader of each file."""

    text: type[DelimitedText[DelimitedTable]] = DelimitedText

    def __init__(
        self,
        wanted: Sequence[str],
        read_options: ReadOptions,
        keep_empty: bool,
        first: ChunkSize | None,
    ) -> None:
        self._wanted = wanted
        self._options = read_options
        self._keep_empty = keep_empty
        self._first = first

    def chunks(self, source: Source) -> Iterator[RawTable]:
        if isinstance(source, Pipe):
            return self._of_pipe(source)
        if not (path := path_of(source)):
            return iter([MemoryTable(source)])
        if parts.is_several(path):
            return parts.part_chunks(path, self._of_file, self._first)
        return self._of_file(path)

    def _of_file(self, path: Path) -> Iterator[RawTable]:
        name = path.name.lower()
        where = str(path)
        if name.endswith(".parquet"):
            from mptrain.data.tables.formats.parquet import parquet_chunks  # Loads DuckDB.

            return parquet_chunks(path, self._first)
        if name.endswith(parts.WORKBOOK_SUFFIXES):
            from mptrain.data.tables.formats.workbook import read_workbook  # Loads openpyxl.

            return iter([read_workbook(path, self._wanted, self._options, self._keep_empty)])

        def pieces() -> Pieces:
            return decoded(file_blocks(path), where, self._options)

        def lines() -> Pieces:
            return whole_lines(pieces(), where)

        if name.endswith(parts.JSON_SUFFIXES):
            return self._of_json(pieces(), where, is_lines=".json" not in path.suffixes)
        refuse_foreign_format(path)
        return self._delimited(where).chunks(lines(), self._first, lines)

    def _of_pipe(self, pipe: Pipe) -> Iterator[RawTable]:
        where = str(pipe)
        pieces = decoded(_checked_blocks(pipe), where, self._options)
        head = b""
        for piece in pieces:
            head += piece or b""
            if not UNDECIDED.fullmatch(head):
                break
        pieces = itertools.chain([head], pieces)
        if JSON_START.match(head):
            return self._of_json(pieces, where, is_lines=True)
        return self._delimited(where).chunks(whole_lines(pieces, where), self._first)

    def _of_json(self, pieces: Pieces, where: str, is_lines: bool) -> Iterator[RawTable]:
        values = JsonValues(pieces, where, self._options, is_lines)
        return json_chunks(values, where, self._wanted, self._options, self._first)

    def _delimited(self, where: str) -> DelimitedText[DelimitedTable]:
        return self.text(DelimitedTable, where, self._wanted, self._options, self._keep_empty)


def _checked_blocks(pipe: Pipe) -> Pieces:
    """Yield a pipe's bytes, unless they begin as another format than CSV or JSON does."""
    blocks = pipe.blocks()
    head = next(blocks, None) or b""
    if head.startswith((GZIP, b"PAR1", b"PK\x03\x04")):
        raise InputError(f"{pipe} must be CSV or JSON lines: unpack it, or name its file in --data")
    if not JSON_START.match(head.removeprefix(b"\xef\xbb\xbf")):
        refuse_foreign_head(head, pipe)
    yield head
    yield from blocks


def _completed(
    chunks: Iterator[RawTable], needed: Sequence[str], source: Source
) -> Iterator[RawTable]:
    """Yield the chunks, with the columns that JSON omits where none of their rows fills them."""
    never_seen = list(needed)
    is_first = True
    for table in chunks:
        is_partial = table.omits_empty and not table.is_whole
        absent = [name for name in needed if not table.has(name)] if is_partial else []
        never_seen = [name for name in never_seen if name in absent]
        if absent and is_first and isinstance(source, Pipe):
            log.warning(f"the first rows of {source} lack {listed(absent)}: took that for missing")
        is_first = False
        yield with_empty_columns(table, list(dict.fromkeys(absent))) if absent else table
        del table  # Or two chunks would be held while the next is read.
    if never_seen:
        raise InputError(f"no row of {name_of(source)} has {listed(never_seen)}")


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
