"""The rows of a table to examples: see `layout.EXAMPLE`. Models depend on all that is made here."""

import math
from typing import Any

import numpy as np
from numba import types

from mptrain.online.kernels.memory import (
    as_example,
    f32,
    f64,
    floats,
    i64,
    reader,
    run_header,
)
from mptrain.online.kernels.tables.cells import (
    DECOMPOSED,
    hash_cell,
    hash_number,
    next_word,
    read_number,
    trimmed,
)
from mptrain.online.layout import EXAMPLE_WORDS, LABELED, UNLABELED
from mptrain.online.tables import layout
from mptrain.online.tables.layout import BIN, COMMON, ENTRY_BITS, RARE
from mptrain.runtime.jit import Bytes, Floats, Ints, Longs, inline, instruction, kernel

COLUMN_BYTES = layout.COLUMN.itemsize
CELLS_BYTES = layout.CELLS.itemsize
LARGEST = 1e30
SMALLEST_VALUE = 1e-6
MAX_BIN = 1e6
# A column's features that are not hashed lie at these distances from its seed.
MISSING, VALUE, AT_ORIGIN, WEEKDAYS = range(4)
HOURS = WEEKDAYS + 7
SEASONS = HOURS + 24
BINS = SEASONS + 12
SECONDS_A_DAY = 86_400
DAYS_A_YEAR = 365.2425
# Dates are kept within so many days of 1970.
MAX_DAYS = 1e7

as_plan = reader(layout.PLAN)
as_column = reader(layout.COLUMN)
as_cells = reader(layout.CELLS)


@instruction
def _at_address(context: Any, address: Any, element: Any) -> Any:
    """A pointer to a NumPy scalar type."""
    result = types.CPointer(element.instance_type)
    return result(address, element), lambda c, b, s, v: b.inttoptr(v[0], c.get_value_type(result))


@inline
def _entry(entries: Longs, count: int, key: int) -> int:
    """Return the number that goes with a hash in a sorted list, or 0."""
    low = 0
    high = count
    while low < high:
        middle = (low + high) >> 1
        if entries[middle] >> ENTRY_BITS < key:
            low = middle + 1
        else:
            high = middle
    is_found = low < count and entries[low] >> ENTRY_BITS == key
    return entries[low] & (2**ENTRY_BITS - 1) if is_found else 0


@inline
def _put(out: Ints, used: int, key: int, value: float) -> int:
    out[used] = key
    floats(out)[used + 1] = value
    return used + 2


@inline
def _put_scaled(column: Any, number: float, out: Ints, used: int) -> int:
    """Write a number's value and its bin, both on a logarithmic scale."""
    distance = (f64(f32(number)) - column.origin) * column.per_unit
    # A double's bits follow its logarithm, exactly so at each power of two.
    logarithm = f64(f64(1 + abs(distance)).view(np.int64)) * 2.0**-52 - 1023
    standard = (math.copysign(logarithm, distance) - column.mean) * column.per_deviation
    value = min(max(standard * (1 / layout.MAX_DEVIATIONS), -1.0), 1.0)
    if abs(value) > SMALLEST_VALUE:
        used = _put(out, used, column.seed + VALUE, value)
    if column.bins:
        place = i64(np.floor(min(max(standard * column.bins, -MAX_BIN), MAX_BIN)))
        # Those below the mean take every other place.
        place = BINS + ((2 * place) ^ (place >> 63))
        used = _put(out, used, column.seed + (place if distance else AT_ORIGIN), BIN)
    return used


@inline
def _put_calendar(column: Any, days: float, out: Ints, used: int) -> int:
    # Formats round a day's fraction in different ways, far below a millisecond.
    seconds = i64(np.floor(min(max(days, -MAX_DAYS), MAX_DAYS) * SECONDS_A_DAY + 1e-3))
    day = seconds // SECONDS_A_DAY
    used = _put(out, used, column.seed + WEEKDAYS + day % 7, COMMON)
    season = i64(np.floor(day * (12 / DAYS_A_YEAR))) % 12
    used = _put(out, used, column.seed + SEASONS + season, COMMON)
    if column.hours:
        used = _put(out, used, column.seed + HOURS + seconds % SECONDS_A_DAY // 3600, COMMON)
    return used


@inline
def _put_number(column: Any, number: float, out: Ints, used: int) -> int:
    if column.kind == layout.DATE:
        number /= column.per_day
        used = _put_calendar(column, number, out, used)
    if column.scaled:
        used = _put_scaled(column, number, out, used)
    if column.exact:
        whole = i64(np.floor(min(max(number, -(2.0**62)), 2.0**62) + 0.5))
        used = _put(out, used, column.seed + hash_number(whole, i64(0)), column.size)
    return used


@kernel
def _put_words(seed: int, text: Bytes, at: int, end: int, out: Ints, used: int) -> int:
    for _ in range(layout.MAX_WORDS):
        key, at = next_word(text, at, end)
        if key < 0:
            break
        used = _put(out, used, seed + key, RARE)
    return used


@inline
def _end_run(out: Ints, run: int, used: int, namespace: int) -> int:
    """Write the header of the run that starts at `run`, or take it back if it has no features."""
    out[run] = run_header((used - run) >> 1, namespace)
    return used if used > run + 1 else run


@kernel
def encode(
    plan: Bytes,
    columns: Bytes,
    all_cells: Bytes,
    blanks: Longs,
    blank_filter: Bytes,
    classes: Longs,
    codes: Floats,
    copy: Bytes,
    out: Ints,
    room: int,
) -> int:
    """Write examples until the rows or the room end, or a cell is unread. Returns the words used.

    Columns of one namespace are neighbours. `blanks` lists the texts of missing cells, `classes`
    has each class's number plus 1, and `codes` the numbers that stand for a missing cell.
    """
    work = as_plan(plan)
    work.unread = -1
    done = 0
    while work.row < work.rows and done + work.widest <= room:
        row = work.row
        for index in range(EXAMPLE_WORDS):
            out[done + index] = 0
        example = as_example(out + done)
        example.form = UNLABELED
        example.importance = 1
        example.initial = work.initial
        run = done + EXAMPLE_WORDS
        used = run + 1
        namespace = 0
        for place in range(work.columns):
            column = as_column(columns + place * COLUMN_BYTES)
            cells = as_cells(all_cells + place * CELLS_BYTES)
            kind = column.kind
            if column.namespace != namespace:
                run = _end_run(out, run, used, namespace)
                used = run + 1
                namespace = column.namespace
            text = _at_address(cells.text, np.uint8)
            start = 0
            end = 0
            key = 0
            number = _at_address(cells.numbers, np.float64)[row] if cells.numbers else math.nan
            if cells.wholes:
                whole = _at_address(cells.wholes, np.int64)[row]
                key = 0 if whole == layout.NO_WHOLE else hash_number(whole, i64(0))
            elif cells.text and number != number:
                cell = i64(_at_address(cells.codes, np.int32)[row]) if cells.codes else row
                start = _at_address(cells.starts, np.int32)[cell] + cells.gap
                start, end = trimmed(text, start, i64(_at_address(cells.ends, np.int32)[cell]))
                if kind >= layout.NUMBER and not cells.settled:
                    number = read_number(text, start, end, cells.mark)
                if number != number:
                    key = hash_cell(cells, text, start, end, column.cased, copy)
            if kind == layout.CLASS and key > 0:
                found = _entry(classes, work.classes, key)
                number = f64(found - 1) if found else number
            if number == number:
                key = 0
                for index in range(work.codes if kind >= layout.NUMBER else 0):
                    number = math.nan if f32(number) == codes[index] else number
            elif key > 0 and blank_filter[key & (layout.FILTER_BYTES - 1)]:
                blank = _entry(blanks, work.blanks, key)
                if blank == layout.ALWAYS_MISSING or (blank and kind >= layout.NUMBER):
                    key = 0
            is_unread = key == DECOMPOSED or abs(number) > LARGEST
            is_unread |= key > 0 and kind >= layout.CLASS and not column.mixed
            is_unread |= kind == layout.WEIGHT and not number >= 0
            if is_unread and not cells.settled:
                work.unread = place
                return done
            if kind == layout.CLASS or kind == layout.AMOUNT:
                if number == number:
                    example.form = LABELED
                    example.label = number if kind == layout.AMOUNT else number + 1
                    if work.positive >= 0:
                        example.label = 1 if number == work.positive else -1
            elif kind == layout.WEIGHT:
                example.importance = number if number >= 0 else 0
            elif number == number:
                used = _put_number(column, number, out, used)
            elif kind == layout.TEXT and key:
                used = _put_words(column.seed, text, start, end, out, used)
            else:
                used = _put(out, used, column.seed + (key or MISSING), column.size)
        used = _end_run(out, run, used, namespace)
        example.tag_start = used - done
        example.words = used - done
        done = used
        work.row = row + 1
    return done
