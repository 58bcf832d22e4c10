"""Finds the cells of CSV text in which every line is an ordinary row."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from mptrain.online.kernels.memory import i64
from mptrain.online.kernels.tokens import LINE_FEED, SPACE, eight_bytes
from mptrain.runtime.jit import Bytes, Ints, Longs, inline, instruction, kernel

QUOTE = ord('"')
WINDOW = 64
IRREGULAR = -1
u64 = np.uint64
LOWER_CASE = u64(0x2020202020202020)
# The bytes of a no-break space.
NO_BREAK = (0xC2, 0xA0)


@instruction
def _marks(context: Any, text: Any, at: Any, separator: Any) -> Any:
    """Return a bit for each byte of the window that is a separator, a line feed or a quote."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), WINDOW)
        address = builder.gep(values[0], [values[1]])
        window = builder.load(builder.bitcast(address, kind.as_pointer()), align=1)
        first = builder.insert_element(
            kind(None), builder.trunc(values[2], kind.element), cgutils.int32_t(0)
        )
        lanes = ir.VectorType(cgutils.int32_t, WINDOW)(None)
        found = builder.icmp_unsigned("==", window, builder.shuffle_vector(first, first, lanes))
        for byte in (LINE_FEED, QUOTE):
            found = builder.or_(found, builder.icmp_unsigned("==", window, kind([byte] * WINDOW)))
        return builder.bitcast(found, ir.IntType(WINDOW))

    return types.uint64(text, types.int64, types.int64), generate


@inline
def _is_named(text: Bytes, before: int, end: int, name: int) -> bool:
    """Return whether a cell's first eight bytes are those of `name`, in any case."""
    quotes = 1 if text[before + 1] == QUOTE else 0
    length = min(end - before - 1 - 2 * quotes, 8)
    half = u64(32 - 4 * length)
    kept = ~u64(0) >> half >> half
    return i64((eight_bytes(text, before + 1 + quotes) | LOWER_CASE) & kept) == name


@inline
def _is_blank(text: Bytes, start: int, end: int, separator: int) -> bool:
    for at in range(start, end):
        byte = text[at]
        if byte > SPACE and byte != separator and byte != QUOTE and byte not in NO_BREAK:
            return False
    return True


@kernel
def split(
    text: Bytes,
    stop: int,
    separator: int,
    width: int,
    keeps_empty: int,
    last_names: Longs,
    bounds: Ints,
    stride: int,
    progress: Longs,
) -> int:
    """Write the bounds of the rows that end before `stop`, as `RowSplitter` would find them.

    Returns their number, or IRREGULAR if a line needs a closer look, as a repeat of the header
    does, which is known by its two `last_names`. `bounds` is (width + 1) × stride, with room for
    a row more than it takes. `progress` gets the rows' end and their lines. A window of
    bytes must follow `stop`.
    """
    row = 0
    column = 0
    lines = 0
    is_quoted = False
    # A row that spans lines may be a stray quote, unless one of them is no whole row by itself.
    spans_lines = False
    has_odd_line = False
    line_start = 0
    line_separators = 0
    bounds[0] = -1
    for window in range(0, stop, WINDOW):
        marks = _marks(text, window, separator)
        while marks:
            at = window + i64(trailing_zeros(marks))
            marks &= marks - u64(1)
            if at >= stop:
                break
            byte = text[at]
            if byte == separator:
                line_separators += 1
                if not is_quoted:
                    column += 1
                    if column == width:
                        return IRREGULAR
                    bounds[column * stride + row] = at
                continue
            if byte == QUOTE:
                neighbour = at + 1 if is_quoted else at - 1
                outside = text[neighbour] if neighbour >= 0 else LINE_FEED
                if outside != separator and outside != LINE_FEED and outside != QUOTE:
                    return IRREGULAR
                is_quoted = not is_quoted
                continue
            lines += 1
            has_odd_line |= at > line_start and line_separators != width - 1
            line_start = at + 1
            line_separators = 0
            if is_quoted:
                spans_lines = True
                continue
            if column != width - 1 or (spans_lines and not has_odd_line):
                return IRREGULAR
            last = i64(bounds[column * stride + row])
            if _is_named(text, last, at, last_names[1]):
                before = i64(bounds[(column - 1) * stride + row])
                if _is_named(text, before, last, last_names[0]):
                    return IRREGULAR
            if not keeps_empty and _is_blank(text, bounds[row] + 1, at, separator):
                return IRREGULAR
            bounds[width * stride + row] = at
            row += 1
            bounds[row] = at
            progress[0] = at + 1
            progress[1] = lines
            if row + 1 == stride:
                return row
            column = 0
            spans_lines = False
            has_odd_line = False
    return row
