"""Puts times on a grid, and gives the time of any step.

A *moment* is a time in seconds since 1970, by the clock that the grid follows, or a mere number.
A series' *anchor* is one of its moments. It gives the series its own weekday, day of the month and
time of day, so series that differ in these still share one grid.
"""

import re
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from mptrain.errors import InputError
from mptrain.tasks.forecast.grid import DAY, HOUR, WEEK, Grid, Integers, zone_offsets
from mptrain.tasks.forecast.times.calendar import days_into_month, first_day, month_of, weekday
from mptrain.tasks.forecast.times.column import Notation, Times
from mptrain.tasks.forecast.times.templates import PART_GAP, Moment, written

MonthDay = Literal["own", "last", "first_weekday", "last_weekday"]

# Holidays move a month's first or last business day by at most so many days.
MAX_HOLIDAYS = 4
SATURDAY = 5
SHORTEST_MONTH = 28
END_OF_YEAR_9999 = 253_402_300_800
# How a later column of a time follows the earlier ones in a message, by its template's last code.
IN_ONE_TEXT = {"q": "-Q%q", "V": "-W%V", "n": "-%m", "e": "-%d", "k": " %H:00", "K": " hour %K"}
UNITS = {
    "second": {"day": DAY, "hour": HOUR, "minute": 60, "second": 1},
    "day": {"week": 7, "day": 1},
    "month": {"year": 12, "quarter": 3, "month": 1},
}


class Clock(msgspec.Struct, frozen=True, omit_defaults=True):
    """A grid, with how the table's times lie on it and are written."""

    grid: Grid
    notation: Notation
    month_day: MonthDay = "own"
    is_utc: bool = False  # Whether the grid follows UTC, and not the local clock.
    # Of times that have offsets: their zone, or else the seconds that they are ahead of UTC.
    zone: str = ""
    utc_offset: int = 0

    @property
    def step(self) -> str:
        """The length of a step, in words."""
        grid = self.grid
        for name, ticks in UNITS.get(grid.unit, {}).items():
            if grid.stride % ticks == 0:
                count = grid.stride // ticks
                return f"1 {name}" if count == 1 else f"{count:,} {name}s"
        return f"{grid.stride:,}"

    @property
    def closures(self) -> str:
        """The steps that never occur, in words; empty if there are none."""
        grid = self.grid
        if grid.cycle == 1:
            return ""
        cycle = "week" if grid.cycle * grid.seconds == WEEK else "day"
        return f"{len(grid.open):,} of the {grid.cycle:,} steps of a {cycle}"

    def moments(self, times: Times) -> Integers:
        if times.offsets is not None and self.is_utc:
            return times.utc
        if times.offsets is not None and self.zone:
            return times.utc + zone_offsets(self.zone, times.utc)
        return times.wall - self._offsets_of_wall(times.wall) if self.is_utc else times.wall

    def ticks(self, moments: Integers, anchors: Integers) -> tuple[Integers, NDArray[np.bool_]]:
        """The moments in the grid's unit, and whether each is at its anchor's time and day."""
        if self.grid.unit in ("number", "second"):
            return moments, np.ones(moments.shape, bool)
        # A local midnight that is written in UTC moves by an hour in summer.
        days, rest = np.divmod(moments - anchors % DAY + HOUR, DAY)
        fits = rest <= 2 * HOUR
        if self.grid.unit == "day":
            return days, fits
        months = month_of(days)
        distances = abs(days - self._days_in(months, anchors))
        if self.month_day.endswith("weekday"):
            return months, fits & (distances <= MAX_HOLIDAYS) & (weekday(days) < SATURDAY)
        return months, fits & (distances == 0)

    def place(
        self, moments: Integers, anchors: Integers, series: Integers
    ) -> tuple[Integers, NDArray[np.bool_], NDArray[np.bool_]]:
        """Each row's step, whether its time is a whole number of strides, and whether it is open.

        `anchors` are those of all series, and `series` has each row's place among them.
        """
        ticks, fits = self.ticks(moments, anchors[series])
        ticks = ticks - self._shifts(anchors)[series]
        steps, is_open = self.grid.steps(ticks)
        return steps, fits & ((ticks - self.grid.origin) % self.grid.stride == 0), is_open

    def moments_of(self, steps: Integers, anchors: Integers) -> Integers:
        """The moments of those steps. The anchors are broadcast against them."""
        ticks = self.grid.ticks(steps) + self._shifts(anchors)
        if self.grid.unit in ("number", "second"):
            return ticks
        days = ticks if self.grid.unit == "day" else self._days_in(ticks, anchors)
        return days * DAY + anchors % DAY

    def wall(self, moments: Integers) -> Integers:
        return self.grid.local(moments) if self.is_utc else moments

    def cells(self, moments: Integers) -> list[NDArray[Any]]:
        """The moments as each of the table's time columns has them: texts, or whole numbers."""
        distinct, places = np.unique(moments, return_inverse=True)
        wall = self.wall(distinct)
        if self.notation.is_dated and wall[-1] >= END_OF_YEAR_9999:
            raise InputError("the horizon reaches past the year 9999")
        offsets = wall - distinct if self.is_utc else self._offsets_of_wall(wall)
        if "%K" in self.notation.template:
            wall = wall - HOUR
        each = list(map(Moment, wall.tolist(), offsets.tolist()))
        columns = []
        for template in self.notation.template.split(PART_GAP):
            texts = np.array([written(template, moment) for moment in each], object)
            is_number = re.fullmatch(r"(%\w)+0*", template) and not re.search("[bBfN]", template)
            columns.append((texts.astype(np.int64) if is_number else texts)[places])
        return columns

    def text(self, moment: int) -> str:
        """A time as a message has it. One in several columns is written as in ISO 8601."""
        parts = self.notation.template.split(PART_GAP)
        template = parts[0] + "".join(IN_ONE_TEXT.get(own[-1], f" {own}") for own in parts[1:])
        clock = replace(self, notation=replace(self.notation, template=template))
        return str(clock.cells(np.array([moment]))[0][0])

    def _shifts(self, anchors: Integers) -> Integers:
        """How many ticks each series' times lie after those of the grid."""
        return (self.ticks(anchors, anchors)[0] - self.grid.origin) % self.grid.stride

    def _offsets_of_wall(self, wall: Integers) -> Integers:
        if not self.zone:
            return np.full(wall.shape, self.utc_offset)
        return zone_offsets(self.zone, wall - zone_offsets(self.zone, wall))

    def _days_in(self, months: Integers, anchors: Integers) -> Integers:
        """The day on which each of those months has its row."""
        first, last = first_day(months), first_day(months + 1) - 1
        if self.month_day == "own":
            return np.minimum(first + days_into_month(anchors // DAY), last)
        if self.month_day == "last":
            return last
        if self.month_day == "first_weekday":
            return np.where(weekday(first) < SATURDAY, first, first + 7 - weekday(first))
        return last - np.maximum(weekday(last) - SATURDAY + 1, 0)


def anchors_of(moments: Integers, series: Integers, is_monthly: bool) -> Integers:
    """Each series' anchor, from rows in the order of series and time.

    It is the last row's moment. With steps of months it is one on the series' usual day, or else
    on its latest if short months lack that, so that a series of month ends has a 31st.
    """
    lasts = np.flatnonzero(np.diff(series, append=-1))
    if not is_monthly:
        return moments[lasts]
    days = days_into_month(moments // DAY)
    usual = np.bincount(31 * series + days, minlength=31 * len(lasts)).reshape(-1, 31).argmax(1)
    is_early = (usual < SHORTEST_MONTH - 1)[series]
    ranks = np.where(is_early, days == usual[series], days) * len(days) + np.arange(len(days))
    firsts = np.append(0, lasts[:-1] + 1)
    return moments[np.maximum.reduceat(ranks, firsts) % len(moments)]
