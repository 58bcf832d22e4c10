"""Splits the text of a table into rows and cells, and accounts for every line.

Most lines are *regular*: one whole row, with any quotes around whole cells. NumPy finds their
cells many lines at a time. Every other line is looked at singly.

DuckDB's reader cannot replace this one: when strict it refuses blank and fence lines, and when
lenient it pads short rows and lets a stray quote swallow whole rows, without a word.
"""

import logging
import re
from collections import Counter

import numpy as np

from mptrain.data.tables.formats.headers import FENCES
from mptrain.data.tables.formats.layout import Layout
from mptrain.data.tables.formats.repeats import QUOTE, HeaderMatcher
from mptrain.data.tables.formats.subheaders import FIGURE
from mptrain.data.tables.formats.text_file import MAX_LINE_BYTES
from mptrain.errors import InputError

PIECE_BYTES = 2**18
NEWLINE = ord("\n")
# The first bytes of fences, and of the byte-order mark that comes with a repeated header.
ODD_STARTS = np.isin(np.arange(256), list(b"`~\xef"))

log = logging.getLogger("mptrain")


class RowSplitter:
    """Finds the *bounds*: cell c of row r lies between `bounds[c, r]` and `bounds[c + 1, r]`.

    Those are places in `text` and then in `extra`, which gets irregular rows in regular form.
    """

    def __init__(self, text: bytearray, layout: Layout, where: str, keep_empty: bool) -> None:
        self.text = text
        self.extra = bytearray()
        self.skipped: Counter[str] = Counter()  # The number of lines, by the reason.
        self._layout = layout
        self._where = where
        self._keep_empty = keep_empty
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
        tail = text[-PIECE_BYTES:]
        self._content_end = len(text) - len(tail) + len(tail.rstrip())
        self._noted: set[str] = set()

    def split(self) -> np.ndarray:
        position = self._pass_header()
        # Irregular rows grow by their quotes, to three times their length at the most.
        place_type = np.int32 if 4 * len(self.text) < 2**31 else np.int64
        # No row is shorter than its separators.
        most = min(self._count_lines(), len(self.text) // self._width)
        bounds = np.empty((self._width + 1, most), place_type)
        count = 0
        while position < len(self.text):
            end = self.text.find(b"\n", position + PIECE_BYTES) + 1 or len(self.text)
            rows, position = self._split_piece(position, end)
            bounds[:, count : count + len(rows)] = rows.T
            count += len(rows)
        return bounds[:, :count]

    def _count_lines(self) -> int:
        text = np.frombuffer(self.text, np.uint8)
        starts = range(0, len(text), PIECE_BYTES)
        return sum(int(np.count_nonzero(text[n : n + PIECE_BYTES] == NEWLINE)) for n in starts)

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
            cells, position = self._read_single(start + int(starts[line]))
            if cells is not None:
                singles[line] = self._append(cells)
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

    def _read_single(self, start: int) -> tuple[list[bytes] | None, int]:
        """The cells of the row that begins there, or None if it is skipped; and where it ends."""
        end = self.text.index(b"\n", start) + 1
        line = self.text[start:end].decode().strip()
        if line.startswith(FENCES) and self._layout.separator not in line:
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
        if len(cells) < self._width:
            raise self._refusal(start, f"has fewer cells than the {self._width} columns")
        if any(texts[self._width :]):
            hint = "a cell with a separator in it needs quotes"
            raise self._refusal(start, f"has more cells than the {self._width} columns ({hint})")
        return cells[: self._width], end

    def _pass_subheaders(self, position: int) -> int:
        for subheader in self._layout.subheaders:
            if position < len(self.text):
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
        if not match and not tabs:
            raise self._refusal(start, "has a quote that does not end where its cell does")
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
        return self.text.count(b"\n", 0, position) + 1

    def _note_once(self, position: int, what: str) -> None:
        if what not in self._noted:
            self._noted.add(what)
            log.warning(f"line {self._line(position)} of {self._where} {what}")

    def _refusal(self, position: int, what: str) -> InputError:
        return InputError(f"cannot read {self._where}: line {self._line(position)} {what}")
