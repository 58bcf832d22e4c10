"""The rows of a table to examples: see `layout.EXAMPLE`. Models depend on all that is made here."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from mptrain.online.kernels.memory import (
    as_example,
    copy_bytes,
    f32,
    f64,
    floats,
    i64,
    reader,
    run_header,
)
from mptrain.online.kernels.tables.cells import (
    DECOMPOSED,
    hash_bytes,
    hash_cell,
    hash_number,
    next_word,
    read_number,
    trimmed,
)
from mptrain.online.kernels.tokens import SPACE
from mptrain.online.layout import EXAMPLE_WORDS, LABELED, UNLABELED
from mptrain.online.tables import layout
from mptrain.online.tables.layout import BIN, COMMON, ENTRY_BITS, RARE
from mptrain.runtime.jit import (
    Bytes,
    Floats,
    Ints,
    Longs,
    given,
    inline,
    instruction,
    kernel,
    prefetch,
)

COLUMN_BYTES = layout.COLUMN.itemsize
CELLS_BYTES = layout.CELLS.itemsize
LINE_BYTES = 64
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
def _put_number(kind: int, column: Any, number: float, out: Ints, used: int) -> int:
    if kind == layout.DATE:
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


class Lists(NamedTuple):
    """See `encode`."""

    blanks: Longs
    blank_filter: Bytes
    classes: Longs
    codes: Floats
    copy: Bytes


@inline
def _read_cell(
    kind: int, column: Any, cells: Any, row: int, copy: Bytes
) -> tuple[float, int, int, int]:
    """Return a cell's number or NaN; its hash, or 0 if it has none; and its text's ends."""
    number = _at_address(cells.numbers, np.float64)[row] if cells.numbers else math.nan
    if cells.wholes:
        whole = _at_address(cells.wholes, np.int64)[row]
        return number, 0 if whole == layout.NO_WHOLE else hash_number(whole, i64(0)), 0, 0
    if not cells.text or number == number:
        return number, 0, 0, 0
    text = _at_address(cells.text, np.uint8)
    cell = i64(_at_address(cells.codes, np.int32)[row]) if cells.codes else row
    start = _at_address(cells.starts, np.int32)[cell] + cells.gap
    start, end = trimmed(text, start, i64(_at_address(cells.ends, np.int32)[cell]))
    if kind >= layout.NUMBER and not cells.settled:
        number = read_number(cells, text, start, end)
        if number == number:
            return number, 0, start, end
    return number, hash_cell(cells, text, start, end, column.cased, copy), start, end


@inline
def _screened(kind: int, work: Any, lists: Lists, number: float, key: int) -> tuple[float, int]:
    """Return a cell's number and hash, once classes are numbered and missing cells have neither."""
    if kind == layout.CLASS and key > 0:
        found = _entry(lists.classes, work.classes, key)
        number = f64(found - 1) if found else number
    if number == number:
        if kind >= layout.NUMBER:
            for index in range(work.codes if kind == layout.AMOUNT else work.shared_codes):
                number = math.nan if f32(number) == lists.codes[index] else number
        return number, 0
    if key > 0 and lists.blank_filter[key & (layout.FILTER_BYTES - 1)]:
        blank = _entry(lists.blanks, work.blanks, key)
        if blank == layout.ALWAYS_MISSING or (blank and kind >= layout.NUMBER):
            return number, 0
    return number, key


@kernel
def _put_plain_categories(
    column: Any, cells: Any, lists: Lists, tile: Ints, ends: Ints, first: int, row: int, rows: int
) -> int:
    """Do the work of `_put_column` from `row` on, up to a cell that needs care. Returns its row."""
    text = _at_address(cells.text, np.uint8)
    starts = _at_address(cells.starts, np.int32)
    stops = _at_address(cells.ends, np.int32)
    codes = _at_address(cells.codes, np.int32)
    hashes = _at_address(cells.hashes, np.int32)
    gap = cells.gap
    last = cells.size - 8
    cased = column.cased
    seed = column.seed
    size = f32(column.size)
    while row < rows:
        cell = first + row
        if given(codes):
            cell = i64(codes[cell])
            if hashes[cell]:
                ends[row] = _put(tile, i64(ends[row]), seed + hashes[cell], size)
                row += 1
                continue
        start = starts[cell] + gap
        end = i64(stops[cell])
        key = i64(MISSING)
        if start < end:
            if end > last or end - start > layout.MAX_CELL_BYTES:
                break
            key, is_plain = hash_bytes(text, start, end, cased)
            is_padded = text[start] == SPACE or text[end - 1] == SPACE
            if is_padded or not is_plain or lists.blank_filter[key & (layout.FILTER_BYTES - 1)]:
                break
            if given(codes):
                hashes[cell] = key
        ends[row] = _put(tile, i64(ends[row]), seed + key, size)
        row += 1
    return row


@inline
def _prefetch(address: int, size: int) -> None:
    for at in range(address, address + size, LINE_BYTES):
        prefetch(_at_address(at, np.uint8), 3)


@inline
def _prefetch_next(work: Any, cells: Any, place: int) -> None:
    """Fetch what the next tile needs of a column: the hardware cannot follow so many runs."""
    row = work.row + work.tile_rows
    if row + work.tile_rows >= work.rows:
        return
    if cells.numbers or cells.wholes:
        _prefetch((cells.numbers or cells.wholes) + 8 * row, 8 * work.tile_rows)
    if cells.codes:
        _prefetch(cells.codes + 4 * row, 4 * work.tile_rows)
    if cells.codes or not cells.text:
        return
    _prefetch(cells.starts + 4 * (row + work.tile_rows) + LINE_BYTES, 4 * work.tile_rows)
    starts = _at_address(cells.starts, np.int32) + row
    first = i64(starts[0])
    size = starts[work.tile_rows] - first
    if cells.gap:  # All columns lie in one text, so each fetches a part.
        size = size // work.columns + 1
        first += place * size
    _prefetch(cells.text + first, size)


@inline
def _put_column(
    kind: int, work: Any, column: Any, cells: Any, lists: Lists, tile: Ints, ends: Ints, rows: int
) -> bool:
    """Add a column's features to the rows of the tile. Returns False if a cell is unread."""
    row = 0
    while row < rows:
        if kind == layout.CATEGORY and cells.text:
            row = _put_plain_categories(column, cells, lists, tile, ends, work.row, row, rows)
            if row == rows:
                break
        number, key, start, end = _read_cell(kind, column, cells, work.row + row, lists.copy)
        number, key = _screened(kind, work, lists, number, key)
        is_unread = key == DECOMPOSED or abs(number) > LARGEST
        is_unread |= key > 0 and kind >= layout.CLASS and not column.mixed
        is_unread |= kind == layout.WEIGHT and not number >= 0
        if is_unread and not cells.settled:
            return False
        used = i64(ends[row])
        if kind == layout.CLASS or kind == layout.AMOUNT:
            if number == number:
                example = as_example(tile + row * work.widest)
                example.form = LABELED
                example.label = number if kind == layout.AMOUNT else number + 1
                if work.positive >= 0:
                    example.label = 1 if number == work.positive else -1
        elif kind == layout.WEIGHT:
            as_example(tile + row * work.widest).importance = number if number >= 0 else 0
        elif kind >= layout.NUMBER and number == number:
            ends[row] = _put_number(kind, column, number, tile, used)
        elif kind == layout.TEXT and key:
            text = _at_address(cells.text, np.uint8)
            ends[row] = _put_words(column.seed, text, start, end, tile, used)
        else:
            ends[row] = _put(tile, used, column.seed + (key or MISSING), column.size)
        row += 1
    return True


@inline
def _next_runs(tile: Ints, runs: Ints, ends: Ints, rows: int, namespace: int) -> None:
    """Give each row's run its header, or take it back if it has no features, and begin another."""
    for row in range(rows):
        tile[runs[row]] = run_header(i64(ends[row] - runs[row]) >> 1, namespace)
        if ends[row] > runs[row] + 1:
            runs[row] = ends[row]
        ends[row] = runs[row] + 1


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
    tile: Ints,
    cursors: Ints,
    out: Ints,
    room: int,
) -> int:
    """Write examples until the rows or the room end, or a cell is unread. Returns the words used.

    Columns of one namespace are neighbours. `blanks` lists the texts of missing cells, `classes`
    has each class's number plus 1, and `codes` the numbers that stand for a missing cell. Rows
    are made a column at a time in `tile`, which is `tile_rows` × `widest`. `cursors` has two
    words for each of those rows.
    """
    work = as_plan(plan)
    work.unread = -1
    lists = Lists(blanks, blank_filter, classes, codes, copy)
    runs = cursors
    ends = cursors + work.tile_rows
    done = 0
    while work.row < work.rows and done + work.widest <= room:
        rows = min(work.tile_rows, work.rows - work.row, (room - done) // work.widest)
        for row in range(rows):
            first = row * work.widest
            for index in range(EXAMPLE_WORDS):
                tile[first + index] = 0
            example = as_example(tile + first)
            example.form = UNLABELED
            example.importance = 1
            example.initial = work.initial
            runs[row] = first + EXAMPLE_WORDS
            ends[row] = first + EXAMPLE_WORDS + 1
        namespace = as_column(columns).namespace
        for place in range(work.columns):
            column = as_column(columns + place * COLUMN_BYTES)
            cells = as_cells(all_cells + place * CELLS_BYTES)
            if column.namespace != namespace:
                _next_runs(tile, runs, ends, rows, namespace)
                namespace = column.namespace
            _prefetch_next(work, cells, place)
            # The two commonest kinds get loops of their own.
            rest = work, column, cells, lists, tile, ends, rows
            if column.kind == layout.CATEGORY:
                is_read = _put_column(i64(layout.CATEGORY), *rest)
            elif column.kind == layout.NUMBER:
                is_read = _put_column(i64(layout.NUMBER), *rest)
            else:
                is_read = _put_column(column.kind, *rest)
            if not is_read:
                work.unread = place
                return done
        _next_runs(tile, runs, ends, rows, namespace)
        for row in range(rows):
            first = row * work.widest
            example = as_example(tile + first)
            example.words = runs[row] - first
            example.tag_start = example.words
            copy_bytes(out + done, tile + first, 4 * i64(example.words))
            done += example.words
        work.row += rows
    return done
