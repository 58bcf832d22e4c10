"""CSV and TSV files."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.formats.foreign import refuse_foreign_format
from mptrain.data.tables.formats.layout import MAX_TITLE_LINES, Layout, find_layout
from mptrain.data.tables.formats.repeats import QUOTE
from mptrain.data.tables.formats.rows import RowSplitter
from mptrain.data.tables.formats.strays import notes_start, summary_rows
from mptrain.data.tables.formats.text_file import read_pieces
from mptrain.data.tables.parsing import numerals
from mptrain.data.tables.raw import Numbers, RawTable, Texts, factorize, listed
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.threads import map_blocks

T = TypeVar("T")

# The layout is judged by the first lines: twice MAX_TITLE_LINES, or fewer if they are this long.
SAMPLE_BYTES = 2**17
MIN_SAMPLE_LINES = 8
# Cells are worked on so many at a time, to stay in the processor's cache.
BLOCK_ROWS = 2**15
# A block of cells no longer than this is copied into a matrix.
MAX_SHORT_BYTES = 64
# So many cells of a column show whether it may hold lists.
FIRST_CELLS = 100
SPACE = ord(" ")
HASH_BITS = 16
# Multiplicative hashing: an odd factor for each eight bytes of a cell.
_HASH_FACTORS = np.array([pow(0x9E3779B97F4A7C15, n, 2**64) for n in range(1, 9)], np.uint64)
# Row n keeps the first n bytes of a cell, and clears the rest.
_MASKS = np.tri(MAX_SHORT_BYTES + 1, MAX_SHORT_BYTES, -1, np.uint8)

log = logging.getLogger("mptrain")


def read_delimited(
    path: Path, wanted: Sequence[str], read_options: ReadOptions, keep_empty: bool
) -> RawTable:
    """The table of a CSV file. See `open_table` for `wanted` and `keep_empty`."""
    refuse_foreign_format(path)
    pieces = read_pieces(path, read_options.encoding)
    where = str(path)
    return DelimitedTable(where, *split_delimited(pieces, where, wanted, read_options, keep_empty))


def split_delimited(
    pieces: Iterator[bytes],
    where: str,
    wanted: Sequence[str],
    read_options: ReadOptions,
    keep_empty: bool,
) -> tuple[Layout, bytearray, np.ndarray]:
    """The layout, text and bounds for a `DelimitedTable`, from pieces of whole lines."""
    text = bytearray()
    for piece in pieces:
        text += piece
        if len(text) > SAMPLE_BYTES and text.count(b"\n") >= MIN_SAMPLE_LINES:
            break
    layout = find_layout(_first_lines(text), wanted, read_options, where)
    for piece in pieces:
        text += piece
    end = notes_start(text, layout, keep_empty)
    note_lines = text.count(b"\n", end)
    del text[end:]
    splitter = RowSplitter(text, layout, where, keep_empty)
    bounds = splitter.split()
    splitter.skipped += Counter({"below the table": note_lines})
    _report_skipped(splitter.skipped, layout, where)
    text += splitter.extra + bytes(MAX_SHORT_BYTES)
    return layout, text, bounds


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
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
    message = f"skipped {total:,} {'line' if total == 1 else 'lines'} of {where}: {reasons}"
    if layout.titles and layout.header:
        message += f"; took line {layout.titles + 1} for the header (--header-line names another)"
    log.warning(message)


class DelimitedTable(RawTable):
    """A table that keeps its text and where its cells are; see `RowSplitter` for `bounds`."""

    def __init__(self, where: str, layout: Layout, text: bytearray, bounds: np.ndarray) -> None:
        super().__init__(where, layout.names, bounds.shape[1])
        self.rename(layout.names, layout.aliases)
        self.continental = layout.separator == ";"
        self.has_header = layout.header is not None
        self._text = text
        self._bytes = np.frombuffer(text, np.uint8)
        self._windows = sliding_window_view(self._bytes, MAX_SHORT_BYTES)
        self._bounds = bounds
        self._has_quotes = b'"' in text
        self._drop_summaries()

    def numbers(self, index: int) -> Numbers | None:
        blocks = self._read_blocks(index, numerals.read_numbers)
        return Numbers.joined(blocks) if blocks else None

    def iso_dates(self, index: int) -> np.ndarray | None:
        blocks = self._read_blocks(index, numerals.read_iso_dates)
        return np.concatenate(blocks) if blocks else None

    def texts(self, index: int) -> Texts:
        # Each block's distinct cells are listed in turn, and then merged with the other blocks'.
        each: list[bytes] = []
        places = []
        for distinct, codes in map_blocks(functools.partial(self._distinct, index), self._firsts):
            places.append(codes + len(each))
            each += distinct
        distinct, codes = factorize(each)
        texts = Texts([cell.decode() for cell in distinct], codes[np.concatenate(places)])
        return texts.map(_unquoted) if self._has_quotes else texts

    def may_nest(self, index: int) -> bool:
        starts, ends = self._block(index, 0)
        starts += self._bytes[starts] == QUOTE
        is_filled = (starts < ends - 1) | ((starts < ends) & (self._bytes[starts] != QUOTE))
        initials = self._bytes[starts[is_filled][:FIRST_CELLS]].tobytes()
        return not initials or b"[" in initials or b"{" in initials

    @property
    def _firsts(self) -> range:
        """The first row of each block."""
        return range(0, self.rows, BLOCK_ROWS)

    def _block(self, index: int, first: int) -> tuple[np.ndarray, np.ndarray]:
        """The starts and ends of a block's cells."""
        bounds = self._bounds[index : index + 2, first : first + BLOCK_ROWS].astype(np.intp)
        return bounds[0] + 1, bounds[1]

    def _distinct(self, index: int, first: int) -> tuple[list[bytes], np.ndarray]:
        starts, ends = self._block(index, first)
        if (cells := self._matrix(starts, ends)) is not None:
            return _distinct_rows(cells)
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        return factorize(bytes(self._text[start:end]) for start, end in spans)

    def _read_blocks(self, index: int, read: Callable[[np.ndarray], T | None]) -> list[T]:
        """The result of `read` for each block's cells; nothing unless it can read them all."""
        failed = False

        def read_block(first: int) -> T | None:
            nonlocal failed
            cells = None if failed else self._bare_cells(index, first)
            if cells is None or (block := read(cells)) is None:
                failed = True
                return None
            return block

        blocks = map_blocks(read_block, self._firsts)
        return [] if failed else [block for block in blocks if block is not None]

    def _bare_cells(self, index: int, first: int) -> np.ndarray | None:
        """The `_matrix` of a block, without the quotes and spaces around its cells."""
        starts, ends = self._block(index, first)
        if self._has_quotes:
            quoted = self._bytes[starts] == QUOTE
            np.add(starts, 1, out=starts, where=quoted)
            np.subtract(ends, 1, out=ends, where=quoted)
        cells = self._matrix(starts, ends)
        if cells is not None and (cells == SPACE).any():
            self._strip_spaces(starts, ends)
            return self._matrix(starts, ends)
        return cells

    def _strip_spaces(self, starts: np.ndarray, ends: np.ndarray) -> None:
        for _ in range(MAX_SHORT_BYTES):
            leading = (self._bytes[starts] == SPACE) & (starts < ends)
            trailing = (self._bytes[ends - 1] == SPACE) & (starts + 1 < ends)
            if not (leading.any() or trailing.any()):
                return
            starts[leading] += 1
            ends[trailing] -= 1

    def _matrix(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray | None:
        """A row of bytes for each cell, padded with zeros; None if some cell is long."""
        lengths = ends - starts
        longest = max(1, int(lengths.max()))
        if longest > MAX_SHORT_BYTES:
            return None
        # Taken as single items, the cells are copied several times as fast as rows of bytes.
        items = self._windows[:, :longest].view(f"V{longest}")[:, 0]
        cells = items[starts].view(np.uint8).reshape(-1, longest)
        cells *= np.ascontiguousarray(_MASKS[:, :longest]).take(lengths, axis=0)
        return cells

    def _row_texts(self, row: int) -> list[str]:
        spans = itertools.pairwise(self._bounds[:, row].tolist())
        return [_unquoted(self._text[start + 1 : end].decode()).strip() for start, end in spans]

    def _drop_summaries(self) -> None:
        if rows := summary_rows(self, self._row_texts):
            labels = (next(filter(None, self._row_texts(row)), "") for row in rows)
            log.warning(
                f"left out {len(rows):,} of the rows of {self.where}, which sum up others: "
                f"they begin with {listed(dict.fromkeys(filter(None, labels)))}"
            )
            self._bounds = np.delete(self._bounds, rows, axis=1)
            self.rows -= len(rows)


def _distinct_rows(cells: np.ndarray) -> tuple[list[bytes], np.ndarray]:
    """The result of `factorize`, found quickly. A few cells may be listed more than once."""
    strings = numerals.as_strings(cells)
    word_count = ceil_div(cells.shape[1], 8)
    words = strings.astype(f"S{8 * word_count}").view(np.uint64).reshape(-1, word_count)
    slots = (words @ _HASH_FACTORS[:word_count] >> np.uint64(64 - HASH_BITS)).astype(np.intp)
    rows = np.arange(len(cells), dtype=np.int32)
    first_in_slot = np.full(2**HASH_BITS, len(cells), np.int32)
    np.minimum.at(first_in_slot, slots, rows)
    firsts = first_in_slot[slots]
    # A row that shares only its slot with an earlier one stands for itself.
    collided = np.flatnonzero(words.take(firsts, axis=0) != words) // word_count
    firsts[collided] = collided
    is_first = firsts == rows
    places = np.cumsum(is_first, dtype=np.int32) - 1
    return strings[is_first].tolist(), places[firsts]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell
