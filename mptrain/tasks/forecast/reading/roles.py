"""Finds the columns of the target, of the times and of the series, where no flag names them."""

import logging
import re
from typing import NamedTuple

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.dependence.series import TIME_NAME
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import RawTable, folded, listed
from mptrain.errors import InputError
from mptrain.tasks.forecast.options import ForecastOptions
from mptrain.tasks.forecast.reading.keys import find_keys
from mptrain.tasks.forecast.times import periods
from mptrain.tasks.forecast.times.column import Times
from mptrain.tasks.forecast.times.parts import read_parts

STEP_NAME = re.compile(r"(?i)ds|step|hour|time[\W_]?(idx|index|step)")
HOUR_NAMES = ("hour", "hr", "time")
HOUR_CELL = re.compile(r"([01]?\d|2[0-4])(:\d\d){0,2}")
PART_NAMES = (
    ("year", "month", "day", "hour"),
    ("year", "month", "day"),
    ("year", "month"),
    ("year", "quarter"),
    ("year", "week"),
)

log = logging.getLogger("mptrain")


class Roles(NamedTuple):
    """Places of columns."""

    target: int
    time: list[int]
    series: list[int]
    known: set[int]  # Those of --known.
    others: list[int]  # All but the first three and those of --drop.


def find_roles(cells: Cells, options: ReadOptions, own: ForecastOptions) -> tuple[Roles, Times]:
    table = cells.raw_table
    targets = table.find_each(options.target, "--target")
    if not targets:
        raise InputError(f"--target must name the column to forecast: one of {listed(table.names)}")
    series = list(dict.fromkeys(table.find_each(own.series, "--series")))
    dropped = table.find_all(options.drop, "--drop")
    known = table.find_all(own.known, "--known")
    named = {"--target": targets, "--series": series}
    named |= {"--known": sorted(known), "--drop": sorted(dropped)}
    if own.time:
        named["--time"] = table.find_each(own.time, "--time")
    flags: dict[int, str] = {}
    for flag, indexes in named.items():
        for index in indexes:
            if flags.setdefault(index, flag) != flag:
                raise InputError(f"{table.names[index]!r} is in both {flags[index]} and {flag}")
    free = [index for index, name in enumerate(table.names) if name and index not in flags]
    time = _with_year(cells, named.get("--time") or _time_columns(cells, free), free)
    free = [index for index in free if index not in time]
    times = read_parts(table, time, options)
    if not series:
        series = _key_columns(table, times, free)
    others = sorted(known.union(free).difference(series))
    return Roles(targets[0], time, series, known, others), times


def _time_columns(cells: Cells, free: list[int]) -> list[int]:
    names = cells.raw_table.names
    dated = [index for index in free if _holds_dates(cells, index)]
    named = [n for n in free if TIME_NAME.fullmatch(names[n]) or STEP_NAME.fullmatch(names[n])]
    for found in (dated, [index for index in dated if index in named], [] if dated else named):
        if len(found) == 1:
            return _with_hour(cells, found[0], free) if dated else found
    if not dated and (parts := year_and_parts(names, free)):
        return parts
    choices = [names[index] for index in dated or named or free]
    if not choices:
        raise InputError(f"{cells.raw_table.where} has no column of times: add one")
    raise InputError(f"--time must name the column of times: one of {listed(choices)}")


def year_and_parts(names: list[str], free: list[int]) -> list[int]:
    """The columns of a year and of its parts, such as year and month, if there are such."""
    words = {folded(names[index]): index for index in free}
    parts = next((own for own in PART_NAMES if words.keys() >= set(own)), ())
    return [words[part] for part in parts]


def _with_hour(cells: Cells, date: int, free: list[int]) -> list[int]:
    """A column of dates, and that of the hour if the dates have none."""
    names = cells.raw_table.names
    hours = [index for index in free if index != date and folded(names[index]) in HOUR_NAMES]
    if not hours or ":" in cells.texts(date).distinct[0]:
        return [date]
    days, clocks = cells.texts(date), cells.texts(hours[0])
    if not all(map(HOUR_CELL.fullmatch, clocks.distinct)):
        return [date]
    # The hour of a daily reading or of a day's peak is no part of the time.
    pairs = np.unique(days.codes.astype(np.int64) * len(clocks.distinct) + clocks.codes)
    is_full = 2 * len(pairs) > len(days.distinct) * len(clocks.distinct)
    return [date, hours[0]] if is_full and len(pairs) > len(days.distinct) else [date]


def _with_year(cells: Cells, time: list[int], free: list[int]) -> list[int]:
    """The columns of the time, with that of the year before one that counts its months or weeks."""
    names = cells.raw_table.names
    years = [index for index in free if folded(names[index]) == "year"]
    if len(time) > 1 or not years or ("year", folded(names[time[0]])) not in PART_NAMES:
        return time
    plain = cells.plain(time[0])
    is_part = np.nanmax(plain.values) <= 53 if plain else not _holds_dates(cells, time[0])
    return [years[0], *time] if is_part else time


def _holds_dates(cells: Cells, index: int) -> bool:
    if cells.plain(index):
        return False
    if cells.iso_dates(index) is not None or cells.readings(index, "date", sampled=True):
        return True
    return periods.is_period(cells.texts(index).distinct[0])


def _key_columns(table: RawTable, times: Times, free: list[int]) -> list[int]:
    """The columns that tell series apart. If none do, the first repeated time is refused later."""
    found = find_keys(table, times.utc, free) or []
    if found:
        names = listed(table.names[index] for index in found)
        log.info(f"told the series apart by {names} (--series names other columns)")
    return found
