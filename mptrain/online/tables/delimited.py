"""Reads long CSV and TSV text at the learner's pace: a kernel splits the ordinary rows."""

from collections.abc import Callable, Iterator

import numpy as np

from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.formats.delimited import DelimitedText, LineBuffer
from mptrain.data.tables.formats.delimited_table import DelimitedTable
from mptrain.data.tables.formats.repeats import LOWER_CASE
from mptrain.data.tables.formats.rows import RowSplitter, Split
from mptrain.data.tables.formats.summaries import Ends, summary_rows
from mptrain.data.tables.formats.text_file import NOT_TEXT, Pieces, count_lines
from mptrain.runtime.cache import load_kernel

SPLIT = "mptrain.online.kernels.tables.split:split"
# The kernel reads so many bytes at a time.
PADDING = 64
# A chunk and its examples should stay in the processor's cache.
STREAMED = ChunkSize(2**16, 2**19, 2**6)
# In place of a name that no cell has.
NO_NAME = 1
SPARE_ROOM = 1.25


def _first_bytes(name: str) -> int:
    lowered = bytes(byte | LOWER_CASE for byte in name.encode()[:8])
    return int.from_bytes(lowered.ljust(8, b"\0"), "little", signed=True)


class QuickSplitter(RowSplitter):
    """Leaves a stretch of text to its base class only if some line in it is no ordinary row."""

    _row_bytes = 0.0  # The mean of the last chunk.

    def split(self, text: bytearray, stop: int, is_last: bool) -> Split:
        has_header = self._first_line == 1
        is_broken = self._options.on_rejects and NOT_TEXT.encode() in text
        if has_header or is_broken or self._is_closed or self._width == 1 or stop >= 2**31:
            return super().split(text, stop, is_last)
        header = self._layout.header
        names = list(map(_first_bytes, header[-2:])) if header else []
        # Counting the lines would take a pass. Rows that find no room are left for the next chunk.
        is_all = stop == len(text) or not self._row_bytes
        room = count_lines(text) if is_all else SPARE_ROOM * stop / self._row_bytes
        # An odd number of cache lines keeps the columns in different sets of the cache.
        stride = int(min(room, stop // self._width)) // 32 * 32 + 48
        bounds = np.empty((self._width + 1, stride), np.int32)
        progress = np.zeros(2, np.int64)
        text += bytes(PADDING)
        rows = load_kernel(SPLIT)(
            text=np.frombuffer(text, np.uint8),
            stop=stop,
            separator=self._separator[0],
            width=self._width,
            keeps_empty=self._keep_empty,
            last_names=np.array([NO_NAME, NO_NAME, *names][-2:], np.int64),
            bounds=bounds,
            stride=stride,
            progress=progress,
        )
        del text[-PADDING:]
        end, lines = progress.tolist()
        if rows <= 0 or (end < stop == len(text)):
            return super().split(text, stop, is_last)
        self._row_bytes = end / rows
        first_line = self._first_line
        self._first_line += lines
        return Split(text, bytearray(), bounds[:, :rows], {}, first_line, end)


class QuickText(DelimitedText[DelimitedTable]):
    """A text is read only once, so totals are sought only in its last chunk."""

    splitter = QuickSplitter
    later_size = STREAMED

    def chunks(
        self, lines: Pieces, first: ChunkSize | None, again: Callable[[], Pieces] | None = None
    ) -> Iterator[DelimitedTable]:
        buffer = LineBuffer(lines, self._where)
        kept = 0
        for table in self._all_rows(buffer, first or STREAMED):
            if buffer.has_ended:
                self._drop_summaries(table)
            table.row_numbers = range(kept, kept + table.rows)
            kept += table.rows
            if table.rows:
                yield table
        self._check_rows(kept)

    def _drop_summaries(self, table: DelimitedTable) -> None:
        found = summary_rows(lambda: [table], Ends([table]))
        if rows := [row for row in found if row not in table.faults]:
            self._report_summaries(len(rows), self._leave_out(table, rows))
