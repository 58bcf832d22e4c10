"""Reads a column of times: dates, periods, or whole numbers that count steps."""

import re
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from mptrain.data.arrays.access import spread
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.columns import DateOrder, Year
from mptrain.data.tables.parsing import zones
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.parsing.spelling import plain_number
from mptrain.data.tables.raw import RawTable, name_words
from mptrain.errors import InputError
from mptrain.tasks.forecast.grid import DAY, Integers
from mptrain.tasks.forecast.times import periods
from mptrain.tasks.forecast.times.calendar import days_into_month
from mptrain.tasks.forecast.times.templates import SPREADSHEET_EPOCH, Moment, find_template

EXAMPLES = 60
# Unix time, with its units in a second. It is known by steps of a minute or more, since 1973.
UNIX = {"%s": 1, "%s000": 1000}
UNIX_SECONDS = (10**8, 2**32)
SERIALS = (18_264, 73_051)  # 1950 and 2100, as a spreadsheet numbers their first days.
MIN_SERIAL_MONTHS = 4
NAMED_STEP = re.compile(r"([^\d%]{1,12})(\d{1,9})")
MAX_NUMBER = 2**53
# Of two orders of day and month, one is right if the other's longest pause is this much longer.
MIN_PAUSE_RATIO = 4


class Notation(msgspec.Struct, frozen=True, omit_defaults=True):
    """How times are written."""

    template: str
    is_dated: bool = True
    date_order: DateOrder | None = None
    first_year: Year | None = None


class Times(NamedTuple):
    """Each row's time."""

    wall: Integers  # Seconds since 1970 by the clock as written, or mere numbers.
    notation: Notation
    offsets: Integers | None = None  # The seconds that each clock is ahead of UTC.
    zone: str = ""  # The one that explains several offsets.

    @property
    def utc(self) -> Integers:
        return self.wall if self.offsets is None else self.wall - self.offsets

    def among(self, rows: Integers) -> "Times":
        offsets = None if self.offsets is None else self.offsets[rows]
        return self._replace(wall=self.wall[rows], offsets=offsets)


def read_times(
    table: RawTable, index: int, options: ReadOptions, trained: Notation | None = None
) -> Times:
    cells = Cells(table, options)
    numbers = _plain_numbers(cells, index)
    if numbers is not None and not (numbers % 1 > 0).any():
        _check_filled(table, index, numbers)
        times = _of_numbers(table, index, numbers, trained)
    elif spelt := _of_periods(cells, index, trained):
        times = spelt
    elif numbers is not None and (yearly := _of_decimal_years(numbers)):
        times = yearly
    elif cells.iso_dates(index) is not None or cells.readings(index, "date", sampled=True):
        order = options.date_order or (trained and trained.date_order) or _even_order(cells, index)
        first_year = options.first_year or (trained and trained.first_year)
        told = replace(options, date_order=order, first_year=first_year)
        times = _of_dates(cells if told == options else Cells(table, told), index)
    else:
        times = _of_named_steps(cells, index)
    if trained and trained.is_dated != times.notation.is_dated:
        had = "dates" if trained.is_dated else "numbers of steps"
        raise InputError(f"{_column(table, index)} had {had} in training")
    return times


def _plain_numbers(cells: Cells, index: int) -> np.ndarray | None:
    """The column's numbers, which a frame or JSON may hold as texts."""
    if plain := cells.plain(index):
        return plain.values
    distinct, codes = cells.texts(index)
    if any(plain_number(text) is None for text in distinct):
        return None
    return np.array(distinct, float)[codes]


def _check_filled(table: RawTable, index: int, values: np.ndarray) -> None:
    if (is_empty := ~(abs(values) < MAX_NUMBER)).any():
        raise InputError(
            f"{_column(table, index)} has no time in {table.row_name(int(is_empty.argmax()))}: "
            "fill it in, or delete that row"
        )


def _of_numbers(table: RawTable, index: int, values: np.ndarray, trained: Notation | None) -> Times:
    numbers = values.astype(np.int64)
    counted = Times(numbers, Notation("%s", is_dated=False))
    if trained and not trained.is_dated:
        return counted
    distinct = np.unique(numbers)
    usual = trained.template if trained else "%G%V" if "week" in table.names[index].lower() else ""
    for template, per_second in UNIX.items():
        first, last = distinct[[0, -1]] // per_second
        is_spaced = (np.diff(distinct) >= 60 * per_second).all() and usual not in periods.CODES
        if is_spaced and UNIX_SECONDS[0] <= first and last < UNIX_SECONDS[1]:
            return Times(numbers // per_second, Notation(template))
    if usual == "%x" or _are_serials(distinct, table.names[index]):
        return Times((numbers - SPREADSHEET_EPOCH) * DAY, Notation("%x"))
    texts = list(map(str, distinct.tolist()))
    if found := periods.read(texts, periods.CODES, usual, _column(table, index)):
        wall = _seconds(found.days)[np.searchsorted(distinct, numbers)]
        return Times(wall, Notation(found.template))
    return counted


def _column(table: RawTable, index: int) -> str:
    return f"column {table.names[index]!r} of {table.where}"


def _are_serials(distinct: Integers, name: str) -> bool:
    """Whether they are a spreadsheet's numbers of days, by their name or their monthly steps."""
    if distinct[0] < SERIALS[0] or distinct[-1] > SERIALS[1]:
        return False
    days = distinct - SPREADSHEET_EPOCH
    is_monthly = any(np.ptp(days_into_month(own)) == 0 for own in (days, days + 1))
    return "date" in name_words(name).split() or (is_monthly and len(days) >= MIN_SERIAL_MONTHS)


def _of_periods(cells: Cells, index: int, trained: Notation | None) -> Times | None:
    distinct, codes = cells.texts(index)
    column = _column(cells.raw_table, index)
    found = periods.read_texts(distinct, trained.template if trained else "", column)
    return found and Times(_seconds(found.days)[codes], Notation(found.template))


def _of_decimal_years(values: np.ndarray) -> Times | None:
    """Months that are written as 2024.083, as R does, or else as 2024.02."""
    years, fractions = np.divmod(values, 1)
    if not ((years >= 1500) & (years < 2200)).all():
        return None
    for template, months in (("%f", 12 * fractions), ("%Y.%m", 100 * fractions - 1)):
        whole = months.round()
        if (abs(months - whole) < 0.05).all() and whole.min() >= 0 and whole.max() < 12:
            starts = (12 * (years - 1970) + whole).astype(np.int64).astype("datetime64[M]")
            return Times(starts.astype("datetime64[s]").astype(np.int64), Notation(template))
    return None


def _seconds(days: np.ndarray) -> Integers:
    """Whole seconds. The last microsecond of a day stays in that day."""
    return np.round(days * DAY * 1e6).astype(np.int64) // 1_000_000


def _even_order(cells: Cells, index: int) -> DateOrder | None:
    """The order in which dates such as 01/02/2024 come at even steps, if only one does."""
    if cells.iso_dates(index) is not None:
        return None
    pauses = {}
    for order, days in cells.readings(index, "date").items():
        steps = np.diff(np.unique(days))
        if not len(steps) or np.isnan(days).any():
            return None
        pauses[order] = steps.max() / np.median(steps)
    if pauses["dmy"] * MIN_PAUSE_RATIO < pauses["mdy"]:
        return "dmy"
    return "mdy" if pauses["mdy"] * MIN_PAUSE_RATIO < pauses["dmy"] else None


def _of_dates(cells: Cells, index: int) -> Times:
    table = cells.raw_table
    days, spelling = cells.values(index, "date")
    _check_filled(table, index, days)
    wall = _seconds(days)
    distinct, codes = cells.texts(index)
    # The row of each text, in an order that does not depend on that of the rows.
    rows = np.empty(len(distinct), np.int64)
    rows[codes] = np.arange(len(codes))
    offsets = None
    if spelling.offsets:
        minutes = np.array([zones.offset_of(text) for text in distinct])
        if np.isnan(minutes).any():
            place = cells.place(index, distinct[np.isnan(minutes).argmax()])
            raise InputError(f"{place}, without the zone that other times have: add it")
        offsets = (60 * minutes).astype(np.int64)[codes]
    order = np.lexsort((np.array(distinct), wall[rows]))
    examples = [
        (Moment(int(wall[rows[n]]), 0 if offsets is None else int(offsets[rows[n]])), distinct[n])
        for n in order[spread(len(order), EXAMPLES)]
    ]
    template = find_template(examples, spelling.date_order, offsets is not None)
    notation = Notation(template, date_order=spelling.date_order, first_year=spelling.first_year)
    return Times(wall, notation, offsets, spelling.zone or "")


def _of_named_steps(cells: Cells, index: int) -> Times:
    """Steps such as d_1 and d_2."""
    distinct, codes = cells.texts(index)
    _check_filled(cells.raw_table, index, np.where(cells.texts(index).filled, 0.0, np.nan))
    name = re.sub(r"\d+$", "", distinct[0])
    numbers = []
    for text in distinct:
        match = NAMED_STEP.fullmatch(text)
        if not match or match[1] != name:
            raise InputError(
                f"{cells.place(index, text)}, which is no time: --time takes dates such as "
                "2024-01-31 14:00, periods such as 2024-01 or 2024Q1, or whole numbers"
            )
        numbers.append(int(match[2]))
    return Times(np.array(numbers, np.int64)[codes], Notation(f"{name}%s", is_dated=False))
