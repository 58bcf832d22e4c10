"""Reads ISO 8601 dates, and times such as 14:05, from strings."""

import numpy as np
from onnx import TensorProto

from mptrain.data.tables.columns import Column, Spelling, Table
from mptrain.data.tables.parsing import spelling, zones
from mptrain.export.nodes import Nodes
from mptrain.export.raw_columns import texts
from mptrain.export.raw_columns.texts import NAN, Reading
from mptrain.export.tracing import Traced, Tracer

SECONDS_A_DAY = 86_400
# A time zone's changes of offset are stored for these days since 1970, which end in 2100.
ZONE_DAYS = (0, 47_482)

_YEAR = r"(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = r"(?:0[48]|[2468][048]|[13579][26])"  # Two digits that 4 divides, besides 00.
_LEAP_DAY = rf"(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29"
_MONTH_AND_DAY = (
    r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
)
_DAY = f"(?:{_YEAR}-(?:{_MONTH_AND_DAY})|{_LEAP_DAY})"
_HOUR = r"(?:[01][0-9]|2[0-3])"
_FRACTION = r"(?:\.[0-9]+)?"
_SECONDS = f"(?::[0-5][0-9]{_FRACTION})?"
_ZONE = f"(?:Z|[-+]{_HOUR}(?::?[0-5][0-9])?)"
_DATE = f"{_DAY}(?:[T ]{_HOUR}:[0-5][0-9]{_SECONDS}{_ZONE}?)?"
_CLOCK = r"[0-9]{1,9}:[0-5][0-9]"


class TimeReader:
    def __init__(self, add: Nodes, table: Table) -> None:
        self._add = add
        self._tracer = Tracer(add)
        self._blank = texts.any_case(texts.missing_words(table) | spelling.NO_NUMBER)

    def time(self, name: str, clock: str) -> Reading:
        """A time of day or a duration, in seconds."""
        add = self._add
        short = _CLOCK + _FRACTION
        pattern = _CLOCK + _SECONDS + (f"|{short}" if clock == "m:ss" else "")
        known, unread, cells = self._checked(name, pattern, "0:00")
        if clock == "m:ss":
            with_hours = add("StringConcat", texts.text("0:"), cells)
            cells = add("Where", texts.matches(add, cells, short), with_hours, cells)
        return Reading(add("Where", known, self._seconds(cells).name, NAN), unread)

    def date(self, column: Column) -> Reading:
        """Days since 1970, on the clock that the model was trained on."""
        add = self._add
        known, unread, cells = self._checked(column.name, _DATE, "1970-01-01")
        day, after_t = texts.split(add, cells, "T", 2)
        day, after_space = texts.split(add, day, " ", 2)
        time = add("StringConcat", texts.text("0"), add("StringConcat", after_t, after_space))
        is_zoned = texts.matches(add, time, ".*[-+Z].*")
        [time] = texts.split(add, time, "Z", 1)
        time, east = texts.split(add, time, "+", 2, "0")
        time, west = texts.split(add, time, "-", 2, "0")
        offset = self._minutes(east) - self._minutes(west)
        seconds = self._days(*self._numbers(day, "-")) * SECONDS_A_DAY + self._seconds(time)
        wanted = self._trained_offset(column.spelling, seconds - offset * 60, offset)
        converted = seconds + (wanted - offset) * 60
        days = Traced(self._tracer, add("Where", is_zoned, converted.name, seconds.name))
        days = days / SECONDS_A_DAY
        unread = add("Or", unread, add("IsNaN", days.name))
        return Reading(add("Where", known, days.name, NAN), unread)

    def _trained_offset(self, trained: Spelling | None, instant: Traced, offset: Traced) -> Traced:
        """The offset in minutes that a time is converted to, or NaN if there is no telling.

        `instant` is in seconds since 1970 in UTC.
        """
        xp = self._tracer
        if trained is None:  # The oldest models go by UTC.
            return offset * 0
        if trained.offsets is None:
            return offset
        if len(trained.offsets) == 1:
            return offset * 0 + trained.offsets[0]
        if trained.zone:
            return self._zone_offset(trained.zone, instant)
        wanted = offset * NAN
        for own in trained.offsets:
            wanted = xp.where(xp.equal(offset, own), offset, wanted)
        return wanted

    def _zone_offset(self, zone: str, instant: Traced) -> Traced:
        add = self._add
        xp = self._tracer
        starts, offsets = _offset_changes(zone)
        has_begun = add("GreaterOrEqual", add("Unsqueeze", instant.name, [1]), starts)
        count = add("ReduceSum", add("Cast", has_begun, to=TensorProto.INT64), [1], keepdims=0)
        return Traced(xp, add("Gather", np.array([NAN, *offsets]), count))

    def _checked(self, cells: str, pattern: str, stand_in: str) -> tuple[str, str, str]:
        """Masks of the cells that match and that are unread, and the cells with stand-ins."""
        add = self._add
        is_blank = texts.matches(add, cells, self._blank)
        fits = texts.matches(add, cells, pattern)
        known = add("And", fits, add("Not", is_blank))
        unread = add("Not", add("Or", fits, is_blank))
        return known, unread, add("Where", known, cells, texts.text(stand_in))

    def _numbers(self, cells: str, delimiter: str, count: int = 3) -> list[Traced]:
        parts = texts.split(self._add, cells, delimiter, count, "0")
        casts = [self._add("Cast", part, to=TensorProto.DOUBLE) for part in parts]
        return [Traced(self._tracer, name) for name in casts]

    def _seconds(self, cells: str) -> Traced:
        hours, minutes, seconds = self._numbers(cells, ":")
        return hours * 3600 + minutes * 60 + seconds

    def _minutes(self, offsets: str) -> Traced:
        """The minutes of an offset such as 05, 05:30 or 0530."""
        xp = self._tracer
        first, minutes = self._numbers(offsets, ":", 2)
        is_joined = Traced(xp, texts.matches(self._add, offsets, "[0-9]{4}"))
        return xp.where(is_joined, first - xp.floor(first / 100) * 40, first * 60 + minutes)

    def _days(self, year: Traced, month: Traced, day: Traced) -> Traced:
        """Days since 1970. From March, months repeat every 153 days and the leap day is last."""
        xp = self._tracer
        is_early = xp.less(month, 3)
        year = xp.where(is_early, year - 1, year)
        month = xp.where(is_early, month + 9, month - 3)
        leap_days = xp.floor(year / 4) - xp.floor(year / 100) + xp.floor(year / 400)
        return year * 365 + leap_days + xp.floor((month * 153 + 2) / 5) + day - 719_469


def _offset_changes(zone: str) -> tuple[np.ndarray, list[float]]:
    """The seconds since 1970 at which each of a zone's offsets begins, and those offsets."""
    days = np.arange(*ZONE_DAYS, dtype=float)
    daily = zones.offsets_at(zone, days)
    changes = np.flatnonzero(np.diff(daily))
    # Bisection, between a second before each change and one after it.
    before = days[changes] * SECONDS_A_DAY
    after = before + SECONDS_A_DAY
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_before = zones.offsets_at(zone, middle / SECONDS_A_DAY) == daily[changes]
        before = np.where(is_before, middle, before)
        after = np.where(is_before, after, middle)
    first, last = (float(day * SECONDS_A_DAY) for day in ZONE_DAYS)
    return np.array([first, *after, last]), [daily[0], *daily[changes + 1], NAN]
