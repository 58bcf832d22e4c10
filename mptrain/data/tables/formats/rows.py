"""Splits the text of a table into rows and cells, and accounts for every line.

Most lines are *regular*: one whole row, with any quotes around whole cells. NumPy finds their
cells many lines at a time. Every other line is looked at singly.

DuckDB's reader cannot replace this one: when strict it refuses blank and fence lines, and when
lenient it pads short rows and lets a stray quote swallow whole rows, without a word.
"""

import logging
import math
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.faults import BadCell
from mptrain.data.tables.formats.headers import FENCES
from mptrain.data.tables.formats.layout import Layout
from mptrain.data.tables.formats.repeats import QUOTE, HeaderMatcher
from mptrain.data.tables.formats.subheaders import FIGURE
from mptrain.data.tables.formats.text_file import (
    MAX_LINE_BYTES,
    NOT_TEXT,
    count_lines,
    not_text_reason,
)

PIECE_BYTES = 2**18
NEWLINE = ord("\n")
# The first bytes of fences, and of the byte-order mark that comes with a repeated header.
ODD_STARTS = np.isin(np.arange(256), list(b"`~\xef"))
OPEN_QUOTE = re.compile(rb' *+"(?:[^"]++|"")*+\Z')

log = logging.getLogger("mptrain")


class Irregular(NamedTuple):
    """Where an irregular row stood. One with a fault has been given empty cells."""

    start: int
    end: int
    fault: str | None = None


class Split(NamedTuple):
    """The rows of a stretch of text."""

    text: bytearray
    extra: bytearray
    bounds: np.ndarray
    irregular: dict[int, Irregular]  # By each one's first bound.
    first_line: int
    end: int  # Where the next row begins.


class BadRow(BadCell):
    """A row that is passed over where rows may be rejected."""


class _BadLine(Exception):
    """Its arguments are the reason, and where the next line begins."""


class _Unfinished(Exception):
    """A quoted cell goes on past the text that has been read."""


class RowSplitter:
    """Finds the *bounds*: cell c of row r lies between `bounds[c, r]` and `bounds[c + 1, r]`.

    Those are places in `text` and then in `extra`, which gets irregular rows in regular form.
    """

    def __init__(
        self, layout: Layout, where: str, keep_empty: bool, read_options: ReadOptions
    ) -> None:
        self.skipped: Counter[str] = Counter()  # The number of lines, by the reason.
        self._layout = layout
        self._where = where
        self._keep_empty = keep_empty
        self._options = read_options
        self._width = len(layout.names)
        self._separator = layout.separator.encode()
        separator = re.escape(self._separator)
        self._cell = re.compile(
            rb'(?: *+"((?:[^"]++|"")*+)" *+|(?! *+")([^%b\n]*+))([%b\n])' % (separator, separator)
        )
        self._blank = np.zeros(256, bool)
        self._blank[list(b' \t\n"\xc2\xa0' + self._separator)] = True
        self._header = HeaderMatcher(layout)
        self._fenced = False
        self._is_closed = False  # Whether the fence has been closed, so that no row follows.
        self._first_line = 1
        self._noted: set[str] = set()

    def split(self, text: bytearray, stop: int, is_last: bool) -> Split:
        """Return the rows that begin before `stop`. The next text must begin at their `end`."""
        self.text = text
        self.extra = bytearray()
        self._irregular: dict[int, Irregular] = {}
        self._stop = stop
        self._is_last = is_last
        tail = text[-PIECE_BYTES:]
        self._content_end = len(text) - len(tail) + len(tail.rstrip()) if is_last else math.inf
        position = self._pass_header() if self._first_line == 1 else 0
        lines = count_lines(text)
        if self._is_closed:
            self.skipped["below the table"] += lines
            position = len(text)
        # Irregular rows grow by their quotes, and a rejected line gets a cell for each column.
        longest = 4 * len(text) + (3 * self._width * lines if self._options.on_rejects else 0)
        # No other row is shorter than its separators.
        most = lines if self._options.on_rejects else min(lines, len(text) // self._width)
        bounds = np.empty((self._width + 1, most), np.int32 if longest < 2**31 else np.int64)
        count = 0
        while position < self._stop:
            end = text.find(b"\n", position + PIECE_BYTES, self._stop) + 1 or self._stop
            rows, position = self._split_piece(position, end)
            bounds[:, count : count + len(rows)] = rows.T
            count += len(rows)
        first_line = self._first_line
        self._first_line += lines - text.count(b"\n", position)
        return Split(text, self.extra, bounds[:, :count], self._irregular, first_line, position)

    def _pass_header(self) -> int:
        position = 0
        for line in range(self._layout.start):
            end = self.text.index(b"\n", position)
            content = bytes(self.text[position:end])
            if line < self._layout.titles:
                self._fenced |= content.decode().lstrip().startswith(FENCES)
            elif line == self._layout.titles:
                self._header.line = content
            elif self._layout.subheaders:
                self.skipped["with the header's further rows"] += 1
            elif not content.strip(b"|-: "):
                self.skipped["of Markdown"] += 1
            position = end + 1
        if self._layout.titles:
            self.skipped["above the table"] += self._layout.titles
        return position

    def _split_piece(self, start: int, end: int) -> tuple[np.ndarray, int]:
        """The bounds of the rows that begin there, a row in each row, and where the last ends."""
        piece = np.frombuffer(self.text[start:end], np.uint8)
        marks = np.flatnonzero((piece == self._separator[0]) | (piece == NEWLINE))
        is_end = piece[marks] == NEWLINE
        ends = marks[is_end]
        starts = np.concatenate([[0], ends[:-1] + 1])
        regular = ~self._suspects(piece, starts, ends)
        if self._options.on_rejects and self.text.find(NOT_TEXT.encode(), start, end) >= 0:
            regular[np.searchsorted(ends, np.flatnonzero(piece == NOT_TEXT.encode()[0]))] = False
        if self.text.find(b'"', start, end) >= 0:
            outside, misquoted = self._read_quotes(piece, marks, is_end, starts)
            marks = marks[outside]
            is_end = is_end[outside]
            regular[misquoted] = False
        cell_counts = np.diff(np.flatnonzero(is_end), prepend=-1)
        regular &= cell_counts == self._width
        # Lines of nothing but separators can be a million, so they are not looked at singly.
        empty = (ends - starts == cell_counts - 1) & (self._width > 1)
        if self._keep_empty:
            regular |= empty & (cell_counts == self._width)
        empty &= ~regular

        singles: dict[int, list[int]] = {}
        position = start
        for line in np.flatnonzero(~regular & ~empty).tolist():
            if start + starts[line] < position:
                continue
            try:
                single, position = self._split_single(start + int(starts[line]))
            except _Unfinished:
                regular[line:] = empty[line:] = False
                self._stop = end = start + int(starts[line])
                break
            if single is not None:
                singles[line] = single
            if position > start + ends[line] + 1:
                taken = slice(line, np.searchsorted(starts, position - start))
                regular[taken] = False
                empty[taken] = False
        if empty.any():
            self.skipped["empty"] += int(np.count_nonzero(empty))

        bounds = np.empty((np.count_nonzero(regular), self._width + 1), np.int64)
        bounds[:, 0] = starts[regular] - 1
        if not regular.all():
            marks = marks[np.repeat(regular, cell_counts)]
        bounds[:, 1:] = marks.reshape(-1, self._width)
        bounds += start
        if singles:
            order = np.argsort(np.concatenate([np.flatnonzero(regular), list(singles)]))
            bounds = np.concatenate([bounds, list(singles.values())])[order]
        return bounds, max(position, end)

    def _suspects(self, piece: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The lines that may be empty, a fence or the header, by their first and last bytes."""
        places = np.stack([starts, starts + 1, ends - 2, ends - 1])
        edges = piece[places.clip(starts, ends)]
        suspect = self._blank.take(edges).all(0) | ODD_STARTS.take(edges[0])
        return suspect | self._header.suspects(piece, starts, ends)

    def _read_quotes(
        self, piece: np.ndarray, marks: np.ndarray, is_end: np.ndarray, starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which marks are outside quotes, and the lines whose quotes do not enclose whole cells."""
        is_quote = piece == QUOTE
        quotes = np.flatnonzero(is_quote)
        quotes_before = np.cumsum(is_quote, dtype=np.int32)
        above_line = quotes_before[starts] - is_quote[starts]
        line_of_mark = np.cumsum(is_end) - is_end
        inside = (quotes_before[marks] - above_line[line_of_mark]) % 2 == 1
        line_of_quote = np.repeat(np.arange(len(starts)), np.diff(above_line, append=len(quotes)))
        opens = (np.arange(len(quotes)) - above_line[line_of_quote]) % 2 == 0
        # Before the piece's first byte comes its last, which is a line end too.
        neighbours = piece[np.where(opens, quotes - 1, quotes + 1)]
        stray = ~np.isin(neighbours, [self._separator[0], NEWLINE, QUOTE])
        misquoted = np.concatenate([line_of_quote[stray], line_of_mark[is_end & inside]])
        return is_end | ~inside, misquoted

    def _split_single(self, start: int) -> tuple[list[int] | None, int]:
        """The bounds of the row that begins there, or None if it is skipped; and where it ends."""
        fault = None
        try:
            cells, end = self._read_single(start)
        except _BadLine as error:
            fault, end = error.args
            if not self._options.on_rejects:
                raise self._refusal(start, fault, BadRow) from None
            cells = [b""] * self._width
        if cells is None:
            return None, end
        bounds = self._append(cells)
        self._irregular[bounds[0]] = Irregular(start, end - 1, fault)
        return bounds, end

    def _read_single(self, start: int) -> tuple[list[bytes] | None, int]:
        """The cells of the row that begins there, or None if it is skipped; and where it ends."""
        end = self.text.index(b"\n", start) + 1
        line = self.text[start:end].decode().strip()
        if line.startswith(FENCES) and self._layout.separator not in line:
            self._is_closed = self._fenced
            end = len(self.text) if self._fenced else end
            self.skipped["below the table"] += self.text.count(b"\n", start, end)
            return None, end
        if line.startswith("\ufeff"):
            start = self.text.index("\ufeff".encode(), start) + len("\ufeff".encode())
        cells, end = self._read_cells(start)
        texts = [cell.decode().strip() for cell in cells]
        if not any(texts):
            # An empty line is a row of a single column, unless it is among the file's last.
            is_row = len(cells) == self._width and (line or end < self._content_end)
            if is_row and self._keep_empty:
                return cells, end
            self.skipped["empty"] += 1
            return None, end
        if self._header.is_header(texts):
            self.skipped["with the header again"] += 1
            return None, self._pass_subheaders(end)
        if self._header.is_reordered(texts):
            raise self._refusal(
                start,
                "has the header again, with its columns in another order: "
                "save the parts as files of one folder, and name the folder",
            )
        if len(cells) < self._width and line.startswith("#"):
            self.skipped["of comments"] += 1
            return None, end
        if self._options.on_rejects and any(NOT_TEXT in text for text in texts):
            raise _BadLine(not_text_reason(self._options), end)
        if len(cells) < self._width:
            raise _BadLine(f"has fewer cells than the {self._width} columns", end)
        if any(texts[self._width :]):
            hint = "a cell with a separator in it needs quotes"
            raise _BadLine(f"has more cells than the {self._width} columns ({hint})", end)
        return cells[: self._width], end

    def _pass_subheaders(self, position: int) -> int:
        for subheader in self._layout.subheaders:
            with suppress(_BadLine, _Unfinished, ValueError):  # The last is the text's end.
                cells, end = self._read_cells(position)
                if [cell.decode().strip() for cell in cells] == subheader:
                    self.skipped["with the header again"] += 1
                    position = end
        return position

    def _read_cells(self, start: int) -> tuple[list[bytes], int]:
        line_end = self.text.index(b"\n", start)
        unquoted = bytes(self.text[start:line_end]).split(self._separator)
        if self.text.find(b'"', start, line_end) < 0:
            return unquoted, line_end + 1
        cells = []
        position = start
        while match := self._cell.match(self.text, position, start + MAX_LINE_BYTES + 1):
            cells.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
            position = match.end()
            if match[3] == b"\n":
                break
        # Many programs write tabs between cells and know nothing of quoting.
        tabs = self._separator == b"\t" and len(unquoted) == self._width
        may_go_on = not (match or self._is_last) and len(self.text) - start <= MAX_LINE_BYTES
        if may_go_on and OPEN_QUOTE.match(self.text, position):
            raise _Unfinished
        if not match and not tabs:
            raise _BadLine("has a quote that does not end where its cell does", line_end + 1)
        if match and (position == line_end + 1 or not self._takes_in_rows(start, position)):
            return cells, position
        self._note_once(start, "has a quote that does not end in its cell: took it as text")
        return unquoted, line_end + 1

    def _takes_in_rows(self, start: int, end: int) -> bool:
        """Whether a quoted cell that spans those lines is rather a stray quote among whole rows."""
        lines = self.text[start : end - 1].decode().split("\n")
        rows = [line.split(self._layout.separator) for line in lines if line.strip()]
        if any(len(row) != self._width for row in rows) or self._width == 1:
            return False
        numeric = [all(map(FIGURE.fullmatch, column)) for column in zip(*rows, strict=True)]
        if self._separator == b"\t" or any(numeric):
            return True
        self._note_once(start, "has a quoted cell that spans lines which look like whole rows")
        return False

    def _append(self, cells: list[bytes]) -> list[int]:
        bounds = [len(self.text) + len(self.extra) - 1]
        for cell in cells:
            self.extra += b'"%b",' % cell.replace(b'"', b'""')
            bounds.append(len(self.text) + len(self.extra) - 1)
        return bounds

    def _line(self, position: int) -> int:
        return self._first_line + self.text.count(b"\n", 0, position)

    def _note_once(self, position: int, what: str) -> None:
        if what not in self._noted:
            self._noted.add(what)
            log.warning(f"line {self._line(position)} of {self._where} {what}")

    def _refusal(self, position: int, what: str, kind: type[BadCell] = BadCell) -> BadCell:
        reason = f"line {self._line(position)} {what}"
        return kind(f"cannot read {self._where}: {reason}", reason)
