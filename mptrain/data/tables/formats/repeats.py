"""Recognises a table's header where it comes again among the rows, as in joined files."""

import numpy as np

from mptrain.data.tables.formats.layout import Layout
from mptrain.data.tables.formats.subheaders import FIGURE

QUOTE = ord('"')
LOWER_CASE = 0x20  # The bit by which an ASCII letter differs from its capital.


class HeaderMatcher:
    """Picks the lines that may be the header, many at a time, and then judges each singly."""

    def __init__(self, layout: Layout) -> None:
        self.line = b""  # The header as the file has it, once it is known.
        self._header = layout.header or []
        self._width = len(layout.names)
        separator = layout.separator.encode()
        names = [name.encode() for name in self._header]
        self._bare = separator.join(names)
        self._sum = sum(byte | LOWER_CASE for byte in self._bare + b"\n")
        self._initials = np.zeros(256, bool)
        self._initials[[(name + separator)[0] | LOWER_CASE for name in names]] = True

    def suspects(self, piece: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """For each line of the piece, whether it may be the header."""
        suspect = np.zeros(len(starts), bool)
        if self.line:
            same_start = piece[starts] == self.line[0]
            same_end = piece[ends - 1] == self.line[-1]
            suspect |= same_start & same_end & (ends - starts == len(self.line))
        if self._header and self._width > 1:
            suspect[self._respelt(piece, starts, ends)] = True
        return suspect

    def _respelt(self, piece: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The lines that may be the header with other quotes, in another case or another order.

        None of those changes the sum of a line's bytes in lower case, but for the quotes' own.
        """
        quotes = ends - starts - len(self._bare)
        firsts = piece[np.where(piece[starts] == QUOTE, starts + 1, starts)]
        fits = (quotes >= 0) & (quotes <= 2 * self._width) & self._initials[firsts | LOWER_CASE]
        lines = np.flatnonzero(fits)
        if not len(lines):
            return lines
        sums = np.add.reduceat(piece | LOWER_CASE, starts, dtype=np.uint32)[lines]
        return lines[sums == self._sum + QUOTE * quotes[lines]]

    def is_header(self, texts: list[str]) -> bool:
        if len(self._header) == 1:
            return self._may_be_names(texts) and texts == self._header
        return self._may_be_names(texts) and _lowered(texts) == _lowered(self._header)

    def is_reordered(self, texts: list[str]) -> bool:
        """Whether those cells, which are not the header, are its names in another order."""
        if len(texts) <= 2 or not self._may_be_names(texts):
            return False
        return sorted(_lowered(texts)) == sorted(_lowered(self._header))

    def _may_be_names(self, texts: list[str]) -> bool:
        # Under a header of numbers, such as 0,1, an equal line may well be a row.
        return len(texts) == len(self._header) and not all(map(FIGURE.fullmatch, texts))


def _lowered(texts: list[str]) -> list[str]:
    return [text.lower() for text in texts]
