"""Opens a table of any format as a stream of chunks, with the quickest reader for each."""

import functools
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mptrain.data.arrays.access import open_input
from mptrain.data.paths import Source
from mptrain.data.pipes import Pipe
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables import columns
from mptrain.data.tables.apply import names_by_place
from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.formats.parts import PartsTable
from mptrain.data.tables.raw import RawTable, folded, listed
from mptrain.data.tables.source import Opener, table_chunks
from mptrain.errors import InputError
from mptrain.online.io.source import POLL_SECONDS, Stopped, Stream
from mptrain.online.tables.delimited import STREAMED, QuickText
from mptrain.online.tables.schema import Schema

# How Vowpal Wabbit's text starts: any label and tag, a bar, any namespace, and a feature.
EXAMPLE_START = re.compile(rb"((shared|[-+\d.][^|]*) [^\s|]*)?\|[^\s|]* +[^\s|]")
WITHOUT_ARROW = (
    "Parquet is read several times faster with pyarrow: "
    "run pip install '.[arrow]' in mptrain's source folder"
)

log = logging.getLogger("mptrain")


class StreamedPipe(Pipe):
    """A pipe that tells whether reading on would wait. Waiting ends when the run is stopped."""

    def __init__(self, stream: Stream, stop: threading.Event) -> None:
        super().__init__(stream.fileno(), stream.name)
        self.is_paused = False
        self._stop = stop

    def blocks(self) -> Iterator[bytes | None]:
        for block in super().blocks():
            self.is_paused = block is None
            yield block

    def _is_ready(self, seconds: float | None) -> bool:
        while seconds is None and not super()._is_ready(POLL_SECONDS):
            if self._stop.is_set():
                raise Stopped
        return super()._is_ready(seconds)


class QuickOpener(Opener):
    """`read` has the names of all the columns that will be used, if they are known."""

    text = QuickText
    _has_told = False

    def __init__(self, *arguments: Any, read: Sequence[str] = ()) -> None:
        super().__init__(*arguments)
        # The fields of a struct or of a list are named after it.
        parents = (own for name in read for own in accumulate(name.split("."), "{}.{}".format))
        self._read = set(map(folded, parents))

    def _of_file(self, path: Path) -> Iterator[RawTable]:
        if not path.name.lower().endswith(".parquet"):
            return super()._of_file(path)
        if not find_spec("pyarrow"):
            if not self._has_told:
                log.info(WITHOUT_ARROW)
            self._has_told = True
            return super()._of_file(path)
        from mptrain.online.tables.parquet import arrow_chunks  # Loads Arrow.

        chunks = arrow_chunks(path, lambda name: not self._read or folded(name) in self._read)
        return chunks or super()._of_file(path)


def options_for(schema: Schema, read_options: ReadOptions) -> ReadOptions:
    """Return the options for more rows of a model's table."""
    headerless = bool(schema.headerless_width) and not read_options.header_line
    return replace(
        read_options,
        target=None,
        missing=",".join(filter(None, [schema.missing, read_options.missing])),
        not_missing=",".join(filter(None, [schema.not_missing, read_options.not_missing])),
        no_header=read_options.no_header or headerless,
        spelling_only=True,
    )


def new_chunks(source: Source, read_options: ReadOptions) -> Iterator[RawTable]:
    """Yield all the columns of a table that has no model yet, with a row for each of its own."""
    wanted = [read_options.target or ""]
    opened = functools.partial(
        table_chunks, source, wanted, read_options, True, STREAMED, opener=QuickOpener
    )
    return _unless_lines(
        opened, source, wanted, "whose lines have their labels: leave out --target"
    )


def model_chunks(
    source: Source,
    schema: Schema,
    read_options: ReadOptions,
    needed: Sequence[str] = (),
    first: ChunkSize | None = None,
    keep_empty: bool = True,
) -> Iterator[RawTable]:
    """Yield more rows for a model: its columns, those `needed`, and any target and weight."""
    wanted = [column.name for column in schema.columns]
    roles = [column.name for column in (schema.target, schema.weight) if column]
    opener = functools.partial(QuickOpener, read=[*wanted, *needed, *roles])
    size = first or STREAMED
    opened = functools.partial(
        table_chunks, source, wanted, read_options, keep_empty, size, [*wanted, *needed], opener
    )
    cause = f"but the model has learned from a table with the columns {listed(wanted)}"
    for number, table in enumerate(_unless_lines(opened, source, wanted, cause)):
        if not table.has_header:
            _name_columns(table, schema, is_first=not number)
        yield table


def _unless_lines(
    opened: Callable[[], Iterator[RawTable]], source: Source, wanted: Sequence[str], cause: str
) -> Iterator[RawTable]:
    """Yield the chunks. If the first is of no use and is Vowpal Wabbit's text, say that."""
    try:
        chunks = opened()
        head = list(islice(chunks, 1))
    except InputError:
        _refuse_lines(source, cause)
        raise
    if head and head[0].has_header and not any(map(head[0].has, wanted)):
        _refuse_lines(source, cause)
    while head:
        yield head.pop()
    yield from chunks


def _refuse_lines(source: Source, cause: str) -> None:
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        with open_input(Path(source)) as file:
            line = file.read(2**12).lstrip().partition(b"\n")[0].rstrip()
        # A row of Markdown ends with a bar.
        if EXAMPLE_START.match(line) and not line.endswith(b"|"):
            raise InputError(f"{source} is in Vowpal Wabbit's format, {cause}") from None


def _name_columns(table: RawTable, schema: Schema, is_first: bool) -> None:
    used = [columns.Column(column.name, "number") for column in (*schema.columns, schema.target)]
    known = columns.Table(tuple(used[:-1]), used[-1], headerless_width=schema.headerless_width)
    names = names_by_place(table, known, is_first)
    table.rename(names)
    for part in table.parts if isinstance(table, PartsTable) else ():
        part.table.rename(names[: len(part.table.names)])
