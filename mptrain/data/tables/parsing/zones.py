"""Puts zoned times on the clock that a model was trained on.

A date's value is its clock as written, since the local hour is what matters. An offset is in
minutes east of UTC, and NaN for a time without a zone.
"""

import math
import re
import zoneinfo
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.tables.columns import Spelling
from mptrain.data.tables.parsing.numerals import MICROSECONDS_A_DAY
from mptrain.errors import InputError
from mptrain.runtime.patterns import deferred

MINUTES_A_DAY = 1440
# So many times at one offset are no sample of times from several places.
MIN_TIMES_OF_ONE_PLACE = 20
HOURS_BY_NAME = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2}
HOURS_BY_NAME |= {"eet": 2, "eest": 3, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "est": -5}
HOURS_BY_NAME |= {"edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONE = deferred(
    r"(?::\d\d|t\d{6})(?:[.,]\d+)? ?(?:[ap]m)? ?(?P<name>[a-z]{1,4})?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?: \d{4})?$",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# `datetime` holds these days in every zone.
_FIRST_DAY = -719_000
_LAST_DAY = 2_932_000


def offset_of(text: str) -> float:
    """The offset that a date's text gives."""
    match = _ZONE.search(text.lower())
    if not match:
        return math.nan
    if match["sign"]:
        minutes = 60 * int(match["hours"]) + int(match["minutes"] or 0)
        return -minutes if match["sign"] == "-" else minutes
    return 60 * HOURS_BY_NAME.get(match["name"], math.nan)


def listed_offsets(offsets: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unique(offsets[~np.isnan(offsets)])))


def find_zone(days: np.ndarray, offsets: np.ndarray) -> str | None:
    """The zone whose summer time explains a column's several offsets, if there is one."""
    if len(listed_offsets(offsets)) < 2:
        return None
    zoned = ~np.isnan(offsets)
    offsets = offsets[zoned]
    instants = shifted(days[zoned], -offsets)
    sample = [(instants[row], offsets[row]) for row in spread(len(offsets), 200)]
    names = [
        name
        for name in sorted(zoneinfo.available_timezones())
        if "/" in name and all(_offset_at(name, instant) == offset for instant, offset in sample)
    ]
    # Zones that agree on these rows may differ later. The rule that most share is the likeliest.
    later = instants.max() + np.arange(0, 3650, 30)
    rules = {name: offsets_at(name, later).tobytes() for name in names}
    votes = Counter(rules.values())
    names.sort(key=lambda name: -votes[rules[name]])
    return next((name for name in names if (offsets_at(name, instants) == offsets).all()), None)


def offsets_at(zone: str, instants: np.ndarray) -> np.ndarray:
    """The zone's offset at each of those days since 1970, in UTC."""
    days, places = np.unique(np.floor(instants), return_inverse=True)
    at_start = np.array([_offset_at(zone, day) for day in days.tolist()])
    at_end = np.array([_offset_at(zone, day + 1) for day in days.tolist()])
    offsets = at_start[places]
    for row in np.flatnonzero((at_start != at_end)[places]):
        offsets[row] = _offset_at(zone, instants[row])
    return offsets


def _offset_at(zone: str, instant: float) -> float:
    try:
        rules = zoneinfo.ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise InputError(f"this machine lacks the time zone {zone!r}: install tzdata") from None
    seconds = round(min(max(instant, _FIRST_DAY), _LAST_DAY) * 86_400, 3)
    offset = (_EPOCH + timedelta(seconds=seconds)).astimezone(rules).utcoffset()
    return (offset or timedelta()) / timedelta(minutes=1)


def shifted(days: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """The days so much later. Whole microseconds give the bits of that clock's own text."""
    microseconds = np.round(days * MICROSECONDS_A_DAY) + minutes * 60e6
    return np.where(abs(minutes) > 0, microseconds / MICROSECONDS_A_DAY, days)


def is_on_clock(days: float, offset: float, trained: Spelling) -> bool:
    """Whether one time is written as training's were, and so needs no conversion."""
    if math.isnan(offset) or trained.offsets is None:
        return True
    if trained.zone:
        return _offset_at(trained.zone, days - offset / MINUTES_A_DAY) == offset
    return offset in trained.offsets


def on_clock(
    days: np.ndarray, offsets: np.ndarray, trained: Spelling, spelling_only: bool = False
) -> np.ndarray | None:
    """The days by training's clock, or None if that is not known for these offsets."""
    zoned = ~np.isnan(offsets)
    if trained.offsets is None or not zoned.any():
        return days
    if len(trained.offsets) == 1:
        return shifted(days, trained.offsets[0] - offsets)
    if trained.zone:
        wanted = offsets.copy()
        wanted[zoned] = offsets_at(trained.zone, shifted(days, -offsets)[zoned])
        return shifted(days, wanted - offsets)
    if not trained.offsets:
        has_times = (days[zoned] % 1).any()
        return None if has_times else days
    # Training had the local times of several places, which times at one offset no longer show.
    found = listed_offsets(offsets)
    converted = len(found) == 1 and zoned.sum() >= MIN_TIMES_OF_ONE_PLACE and not spelling_only
    return days if set(found) <= set(trained.offsets) and not converted else None
