"""Reads CSV and TSV text, whole or a chunk of rows at a time."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.chunking import WHOLE, ChunkSize, chunk_sizes
from mptrain.data.tables.formats.delimited_table import DelimitedTable
from mptrain.data.tables.formats.layout import MAX_TITLE_LINES, Layout, find_layout
from mptrain.data.tables.formats.rows import RowSplitter
from mptrain.data.tables.formats.strays import MAX_NOTE_LINES, notes_start
from mptrain.data.tables.formats.summaries import LAST_ROWS, Ends, has_labels, summary_rows
from mptrain.data.tables.formats.text_file import (
    Pieces,
    check_room,
    count_lines,
    decoded,
    whole_lines,
)
from mptrain.data.tables.notices import quiet, quietly
from mptrain.data.tables.raw import NoRows, folded, listed
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

# The layout is judged by the first lines: twice MAX_TITLE_LINES, or fewer if they are this long.
SAMPLE_BYTES = 2**17
MIN_SAMPLE_LINES = 8
# A chunk leaves its last lines to the next, so that the last chunk has all notes and footers.
HELD_LINES = MAX_NOTE_LINES + 2 * LAST_ROWS
MAX_HELD_BYTES = 2**22

Kind = TypeVar("Kind", bound=DelimitedTable)

log = logging.getLogger("mptrain")


def delimited_table(
    content: bytes, where: str, wanted: Sequence[str], read_options: ReadOptions
) -> DelimitedTable:
    """Return the table of a CSV file that is in memory, with a row for each row of empty cells."""
    text = DelimitedText(DelimitedTable, where, wanted, read_options, keep_empty=True)
    [table] = text.chunks(whole_lines(decoded([content], where, read_options), where), WHOLE)
    return table


class DelimitedText(Generic[Kind]):
    """How to read one text. See `table_chunks` for `wanted` and `keep_empty`."""

    splitter = RowSplitter
    later_size: ChunkSize | None = None

    def __init__(
        self,
        kind: type[Kind],
        where: str,
        wanted: Sequence[str],
        read_options: ReadOptions,
        keep_empty: bool,
    ) -> None:
        self._kind = kind
        self._where = where
        self._wanted = wanted
        self._options = read_options
        self._keep_empty = keep_empty

    def chunks(
        self, lines: Pieces, first: ChunkSize | None, again: Callable[[], Pieces] | None = None
    ) -> Iterator[Kind]:
        """Yield the rows that sum up no others. `again` gives a file's lines anew."""

        def read_ahead() -> Iterator[Kind]:
            assert again
            return quietly(self._all_rows(LineBuffer(again(), self._where), None))

        buffer = LineBuffer(lines, self._where)
        ends = Ends()
        found: list[int] | None = None
        labels: dict[str, None] = {}
        kept = 0
        for table in self._all_rows(buffer, first):
            above = ends.rows
            ends.add(table)
            if table.is_whole or not again:
                own_ends = Ends([table]) if above else ends
                own = summary_rows(lambda own=table: [own], own_ends, buffer.has_ended)  # type: ignore[misc]
            else:
                # Whether a row is a total depends on all the others, but few tables have any.
                if found is None and (buffer.has_ended or has_labels(table)):
                    all_ends = ends if buffer.has_ended else Ends(read_ahead())
                    found = summary_rows(read_ahead, all_ends)
                own = [row - above for row in found or () if above <= row < ends.rows]
            if own := [row for row in own if row not in table.faults]:
                left_out = self._leave_out(table, own)
                if len(labels) < LAST_ROWS:
                    labels |= left_out
            table.row_numbers = range(kept, kept + table.rows)
            kept += table.rows
            if buffer.has_ended:
                self._report_summaries(ends.rows - kept, labels)
                labels.clear()
            if table.rows:
                yield table
            del table  # Or two chunks would be held while the next is read.
        if labels:
            self._report_summaries(ends.rows - kept, labels)
        self._check_rows(kept)

    def _leave_out(self, table: Kind, rows: list[int]) -> dict[str, None]:
        """Take those rows out of the table, and return the texts that they begin with."""
        labels = {next(filter(None, table.row_cells(row)), ""): None for row in rows}
        table.keep(np.setdiff1d(np.arange(table.rows), rows))
        return labels

    def _check_rows(self, count: int) -> None:
        if not count:
            raise NoRows(f"{self._where} has no rows below its header")

    def _all_rows(self, buffer: "LineBuffer", first: ChunkSize | None) -> Iterator[Kind]:
        layout = self._find_layout(buffer)
        splitter = self.splitter(layout, self._where, self._keep_empty, self._options)
        has_yielded = False
        for size in chunk_sizes(first, self.later_size):
            while not (buffer.has_ended or buffer.is_paused or buffer.has(size, layout)):
                buffer.read()
            text = buffer.text
            if buffer.has_ended:
                end = notes_start(text, layout, self._keep_empty)
                splitter.skipped["below the table"] += text.count(b"\n", end)
                del text[end:]
            stop = len(text) if buffer.has_ended or buffer.is_paused else _held_start(text)
            split = splitter.split(text, stop, buffer.has_ended)
            buffer.drop(split.end)
            if buffer.has_ended:
                _report_skipped(+splitter.skipped, layout, self._where)
            if split.bounds.shape[1]:
                table = self._kind(self._where, layout, split)
                table.is_whole = buffer.has_ended and not has_yielded
                has_yielded = True
                yield table
                del table
            if buffer.has_ended:
                return
            del text, split
            buffer.read()

    def _find_layout(self, buffer: "LineBuffer") -> Layout:
        """Read the first lines, or as many as a pipe has sent once it has shown a row."""
        while not buffer.has_ended:
            if len(buffer.text) > SAMPLE_BYTES and buffer.lines >= MIN_SAMPLE_LINES:
                break
            if buffer.is_paused and self._shows_a_row(_first_lines(buffer.text)):
                break
            buffer.read()
        return find_layout(_first_lines(buffer.text), self._wanted, self._options, self._where)

    def _shows_a_row(self, lines: list[str]) -> bool:
        if len(lines) > MAX_TITLE_LINES + 1:
            return True
        with suppress(InputError), quiet():  # The header may be yet to come.
            layout = find_layout(lines, self._wanted, self._options, self._where)
            names = set(map(folded, layout.names))
            # A column of lists, `v`, stands for the model's `v.0` and `v.1`.
            wanted = {folded(own) for name in self._wanted for own in (name, name.split(".")[0])}
            is_found = not layout.header or not wanted or not names.isdisjoint(wanted)
            return is_found and any(line.strip() for line in lines[layout.start :])
        return False

    def _report_summaries(self, count: int, labels: dict[str, None]) -> None:
        if count:
            log.warning(
                f"left out {count:,} of the rows of {self._where}, which sum up others: "
                f"they begin with {listed(filter(None, labels))}"
            )


class LineBuffer:
    """The lines that have been read, and not yet split."""

    def __init__(self, pieces: Pieces, where: str) -> None:
        self.text = bytearray()
        self.lines = 0
        self.has_ended = False
        self.is_paused = False
        self._pieces = pieces
        self._where = where
        self._room = usable_memory() // 2

    def read(self) -> None:
        piece = next(self._pieces, b"")
        self.is_paused = piece is None
        self.has_ended = piece == b""
        if piece:
            self.text += piece
            self.lines += count_lines(piece)
            check_room(len(self.text), self._room, self._where)

    def has(self, size: ChunkSize, layout: Layout) -> bool:
        return size.is_reached(self.lines - HELD_LINES, len(layout.names), len(self.text))

    def drop(self, end: int) -> None:
        self.text = self.text[end:]
        self.lines = self.text.count(b"\n")


def _held_start(text: bytearray) -> int:
    start = len(text)
    for _ in range(HELD_LINES):
        if not start or len(text) - start > MAX_HELD_BYTES:
            break
        start = text.rfind(b"\n", 0, start - 1) + 1
    return start


def _first_lines(text: bytearray) -> list[str]:
    lines: list[str] = []
    start = 0
    while start < len(text) and len(lines) < 2 * MAX_TITLE_LINES:
        if start > SAMPLE_BYTES and len(lines) >= MIN_SAMPLE_LINES:
            break
        end = text.index(b"\n", start) + 1
        lines.append(text[start:end].decode())
        start = end
    return lines


def _report_skipped(skipped: Counter[str], layout: Layout, where: str) -> None:
    if not skipped:
        return
    total = skipped.total()
    # Those below the table come last, wherever they were counted.
    counts = sorted(skipped.items(), key=lambda item: item[0] == "below the table")
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts)
    message = f"skipped {total:,} {'line' if total == 1 else 'lines'} of {where}: {reasons}"
    if layout.titles and layout.header:
        message += f"; took line {layout.titles + 1} for the header (--header-line names another)"
    log.warning(message)
