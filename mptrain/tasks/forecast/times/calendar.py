"""Arithmetic on months, and a test for columns that only repeat the calendar."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from mptrain.tasks.forecast.grid import DAY, HOUR, WEEK, YEAR, Integers

# A column follows the hour, the weekday or the month if it has repeated with it so often.
MIN_CYCLES = 3


def month_of(days: Integers) -> Integers:
    """The month of each day. Both are counted from 1970."""
    return _tabulated(lambda own: own.astype("M8[D]").astype("M8[M]").astype(np.int64), days)


def first_day(months: Integers) -> Integers:
    return _tabulated(lambda own: own.astype("M8[M]").astype("M8[D]").astype(np.int64), months)


def days_into_month(days: Integers) -> Integers:
    return days - first_day(month_of(days))


def weekday(days: Integers) -> Integers:
    """0 for a Monday. 1970 began on a Thursday."""
    return (days + 3) % 7


def _tabulated(function: Callable[[Integers], Integers], numbers: Integers) -> Integers:
    """The function's values. NumPy's calendar is slow, and many rows have few days."""
    if numbers.size < 2 or np.ptp(numbers) >= numbers.size:
        return function(numbers)
    least = numbers.min()
    return function(np.arange(least, numbers.max() + 1))[numbers - least]


def repeats_calendar(wall: Integers, values: NDArray[np.float32], is_category: bool) -> bool:
    """Whether the values of some rising times say no more than the times do."""
    days = wall // DAY
    months = month_of(days)
    cycles = {DAY: wall % DAY // HOUR, WEEK: weekday(days), YEAR: months % 12}
    for length, part in cycles.items():
        # A column of names may stand for a part that has not come round yet.
        is_named = is_category and len(np.unique(values)) == len(np.unique(part)) > 2
        if (is_named or wall[-1] - wall[0] >= MIN_CYCLES * length) and _follows(values, part):
            return True
    thursdays = days - weekday(days) + 3
    numbers = (
        *cycles.values(),
        months // 12,
        months % 12 // 3,
        days_into_month(days),
        days - first_day(months // 12 * 12),
        (thursdays - first_day(month_of(thursdays) // 12 * 12)) // 7,
    )
    return any(np.ptp(values - part) == 0 for part in numbers)


def _follows(values: NDArray[np.float32], part: Integers) -> bool:
    table = np.empty(part.max() + 1, values.dtype)
    table[part] = values
    return bool((table[part] == values).all())
