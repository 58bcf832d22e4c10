"""The cells of some rows of a CSV or TSV file."""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mptrain.data.tables.faults import Fault, Origin
from mptrain.data.tables.formats.layout import Layout
from mptrain.data.tables.formats.repeats import LOWER_CASE, QUOTE
from mptrain.data.tables.formats.rows import NEWLINE, Split
from mptrain.data.tables.parsing import numerals
from mptrain.data.tables.raw import Numbers, RawTable, Texts, factorize
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.threads import map_blocks

T = TypeVar("T")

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
_LETTERS = ~np.isin(np.arange(256), list(b'\0 "+,-.0123456789Ee'))


class DelimitedTable(RawTable):
    """A table that keeps its text and where its cells are; see `RowSplitter` for the bounds."""

    def __init__(self, where: str, layout: Layout, split: Split) -> None:
        super().__init__(where, layout.names, split.bounds.shape[1])
        self.rename(layout.names, layout.aliases)
        self.continental = layout.separator == ";"
        self.has_header = layout.header is not None
        self._first_line = split.first_line
        self._irregular = split.irregular
        self._bounds = split.bounds
        self._take_text(split.text, split.extra)
        self._find_faults()

    def _take_text(self, text: bytearray, extra: bytes | bytearray = b"") -> None:
        text += extra + bytes(MAX_SHORT_BYTES)
        self._text = text
        self._bytes = np.frombuffer(text, np.uint8)
        self._windows = sliding_window_view(self._bytes, MAX_SHORT_BYTES)
        self._has_quotes = b'"' in text
        self._line_ends: np.ndarray | None = None

    def _find_faults(self) -> None:
        reasons = {key: own.fault for key, own in self._irregular.items() if own.fault}
        rows = np.flatnonzero(np.isin(self._bounds[0], list(reasons))).tolist() if reasons else []
        self.faults = {row: Fault(f"the line {reasons[int(self._bounds[0, row])]}") for row in rows}

    def keep(self, rows: np.ndarray) -> None:
        """Leave out all other rows."""
        self._bounds = self._bounds[:, rows]
        self.rows = len(rows)
        self._find_faults()

    def among(self, rows: np.ndarray) -> Self:
        some = copy.copy(self)
        some.row_numbers = np.asarray(self.row_numbers)[rows]
        some._irregular = {}
        some.keep(rows)
        starts = some._bounds[0] + 1
        ends = some._bounds[-1] + 1
        firsts = np.flatnonzero(starts != np.append(-1, ends[:-1]))
        lasts = np.append(firsts[1:], len(rows)) - 1
        runs = zip(starts[firsts].tolist(), ends[lasts].tolist(), strict=True)
        some._take_text(bytearray().join(self._text[start:end] for start, end in runs))
        some._bounds -= (ends - np.cumsum(ends - starts)).astype(ends.dtype)
        return some

    def origin(self, row: int) -> Origin:
        before, end = self._bounds[[0, -1], row].tolist()
        start, end, _ = self._irregular.get(before, (before + 1, end, None))
        if self._line_ends is None:
            self._line_ends = np.flatnonzero(self._bytes == NEWLINE)
        line = self._first_line + int(np.searchsorted(self._line_ends, start))
        return Origin(line, self._text[start:end].decode())

    def spans(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the text, and the places in it just before and after each cell of a column."""
        before = np.ascontiguousarray(self._bounds[index], np.int32)
        after = np.ascontiguousarray(self._bounds[index + 1], np.int32)
        return self._bytes, before, after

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

    def has_letters(self, index: int) -> np.ndarray | None:
        starts, ends = self._bounds[index : index + 2].astype(np.intp)
        cells = self._matrix(starts + 1, np.minimum(ends, starts + MAX_SHORT_BYTES))
        assert cells is not None
        return _LETTERS[cells].any(1)

    def may_nest(self, index: int) -> bool:
        for rows in (FIRST_CELLS, BLOCK_ROWS):
            before, ends = self._bounds[index : index + 2, :rows].astype(np.intp)
            starts = before + 1 + (self._bytes[before + 1] == QUOTE)
            is_filled = (starts < ends - 1) | ((starts < ends) & (self._bytes[starts] != QUOTE))
            initials = self._bytes[starts[is_filled][:FIRST_CELLS]].tobytes()
            if len(initials) == FIRST_CELLS:
                break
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

    def row_cells(self, row: int) -> list[str]:
        spans = itertools.pairwise(self._bounds[:, row].tolist())
        return [_unquoted(self._text[start + 1 : end].decode()).strip() for start, end in spans]

    def rows_with(
        self, index: int, words: Sequence[bytes], accepts: Callable[[str], bool]
    ) -> np.ndarray:
        """Return the rows whose cell there has one of the words, in any case, and is accepted."""
        starts, ends = self._bounds[index : index + 2].astype(np.intp)
        if (cells := self._matrix(starts + 1, ends)) is not None:
            lowered = (cells | LOWER_CASE).tobytes()
            if not any(word[:1] in lowered and word in lowered for word in words):
                return np.zeros(0, int)
        distinct, codes = self.texts(index)
        return np.flatnonzero(np.array(list(map(accepts, distinct)))[codes])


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
