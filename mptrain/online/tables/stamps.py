"""Dates that a log writes as numbers: counts since 1970, or digits such as 14102100."""

import numpy as np

from mptrain.data.tables.raw import name_words
from mptrain.online.tables.schema import Digits
from mptrain.runtime.patterns import deferred

TIME_NAME = deferred(r"time|date|epoch|unix|\b(ts|at|when|created|updated)\b")
PERIOD_NAME = deferred(r"\b(day|hour|dt|ds)\b")
# The steps in a day of the counts from 1970.
EPOCH_STEPS = (86_400, 86_400e3, 86_400e6, 86_400e9)
# The days since 1970 that a log's dates are taken to stay within.
USUAL_DAYS = (7_000, 30_000)
LAYOUTS: tuple[Digits, ...] = ("YYYYMMDD", "YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss")


def _are_usual(days: np.ndarray) -> bool:
    return bool(len(days) and USUAL_DAYS[0] < days.min() and days.max() < USUAL_DAYS[1])


def steps_per_day(name: str, values: np.ndarray) -> float | None:
    """Return the steps in a day, if the numbers count seconds or parts of them from 1970."""
    if not TIME_NAME.search(name_words(name)):
        return None
    known = values[~np.isnan(values)]
    return next((float(steps) for steps in EPOCH_STEPS if _are_usual(known / steps)), None)


def digits_of(name: str, values: np.ndarray) -> Digits | None:
    """Return the layout under which all the numbers are dates, if there is one."""
    words = name_words(name)
    if not TIME_NAME.search(words) and not PERIOD_NAME.search(words):
        return None
    known = values[~np.isnan(values)]
    # 20110301 could be either.
    layouts = ("YYMMDDhh", *LAYOUTS) if "hour" in words else (*LAYOUTS, "YYMMDDhh")
    return next((own for own in layouts if _are_usual(days_of(known, own))), None)


def days_of(values: np.ndarray, digits: Digits) -> np.ndarray:
    """Return the days since 1970, or NaN for a number that is no date."""
    is_date = (values >= 0) & (values < 10 ** len(digits)) & (values == np.floor(values))
    stamps = np.where(is_date, values, 0).astype(np.int64)
    if not digits.startswith("YYYY"):
        stamps += 20 * 10 ** len(digits)
    stamps *= 100 ** (3 - len(digits.partition("DD")[2]) // 2)
    year = stamps // 10**10
    month, day, hour, minute, second = (stamps // 100**place % 100 for place in range(4, -1, -1))
    is_date &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    is_date &= (hour < 24) & (minute < 60) & (second <= 60)
    first = (12 * (year - 1970) + month - 1).astype("datetime64[M]").astype("datetime64[D]")
    days = first.astype(np.int64) + day - 1 + (3600 * hour + 60 * minute + second) / 86_400
    return np.where(is_date, days, np.nan)
