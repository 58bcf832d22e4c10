"""Spellings of periods that only a whole column of times can be known by, such as 2024-31."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptrain.data.tables.parsing import dates
from mptrain.errors import InputError
from mptrain.tasks.forecast.grid import DAY
from mptrain.tasks.forecast.times.templates import Moment, written

Spellings = dict[str, tuple[str, str]]

YEAR = r"((?:1[5-9]|2[01])\d\d)"
ISO_WEEKS = ": number the weeks as ISO 8601 does, or write the date on which each begins"
# Whole numbers that are dates, by their templates: what they match, and the date that this means.
CODES: Spellings = {
    "%Y": (YEAR, r"\1-01-01"),
    "%Y%q": (YEAR + r"(\d)", r"\1q\2"),
    "%Y%m": (YEAR + r"(\d\d)", r"\1-\2"),
    "%G%V": (YEAR + r"(\d\d)", r"\1-w\2"),
    "%Y%m%d": (YEAR + r"(\d\d)(\d\d)", r"\1-\2-\3"),
    "%Y%m%d%H": (YEAR + r"(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:00"),
}
TEXTS: Spellings = {
    **{f"%Y{gap}{end}": (rf"{YEAR}{gap}\d+", r"\1-01-01") for gap in "-/" for end in ("%N", "%o")},
    **{f"%Y{gap}%q": (rf"{YEAR}\{gap}([1-4])", r"\1q\2") for gap in "-/.:"},
    **{f"%Y{gap}%m": (rf"{YEAR}{gap}(\d\d)", r"\1-\2") for gap in "-/_ "},
    **{f"%G{gap}%V": (rf"{YEAR}{gap}(\d\d)", r"\1-w\2") for gap in ("-", "/", "_", " W", "_W")},
    **{f"%qQ{gap}%Y": (rf"(\d)Q{gap}{YEAR}", r"\2q\1") for gap in ("", " ")},
    "%qQ%y": (r"(\d)Q(\d\d)", r"20\2q\1"),
    **{f"Q%q{gap}%y": (rf"Q(\d){gap}(\d\d)", r"20\2q\1") for gap in (" ", "-", "'", " '")},
    "%b %y": (r"([A-Z][a-z]{2}) (\d\d)", r"\1-\2"),
}
# These could be months, or days, unless they show at least so many years, or at most so many.
YEARS_NEEDED = {"%q": range(2, 700), "%o": range(2, 700), "%y": range(1, 28)}


class Periods(NamedTuple):
    template: str
    days: NDArray[np.float64]  # Those since 1970 on which they begin.


def read(texts: list[str], spellings: Spellings, usual: str, column: str) -> Periods | None:
    """Distinct texts by the first spelling that fits them all. The `usual` one is tried first."""
    for template in sorted(spellings, key=lambda own: own != usual):
        days = _days(texts, template, *spellings[template])
        if len(days) == len(texts) and (template == usual or _is_likely(template, days)):
            return Periods(template, np.array(days))
    for template in (own for own in spellings if own.endswith("%V")):
        matches = [re.fullmatch(spellings[template][0], text) for text in texts[:9999]]
        weeks = {int(match[2]) if match else 99 for match in matches}
        if max(weeks) in range(52, 55) and min(weeks) <= 1:
            odd = texts[len(_days(texts, template, *spellings[template]))]
            raise InputError(f"{column} has {odd!r}, and the calendar has no such week{ISO_WEEKS}")
    return None


def read_texts(texts: list[str], usual: str, column: str) -> Periods | None:
    return read(texts, TEXTS, usual, column) if is_period(texts[0]) else None


def is_period(text: str) -> bool:
    return any(re.fullmatch(pattern, text) for pattern, _ in TEXTS.values())


def _days(texts: list[str], template: str, pattern: str, meaning: str) -> list[float]:
    """The days of the texts, up to the first that the template would not have written."""
    days = []
    for text in texts:
        match = re.fullmatch(pattern, text)
        day = dates.days(match.expand(meaning), "dmy") if match else None
        if day is None or written(template, Moment(round(day * DAY))) != text:
            break
        days.append(day)
    return days


def _is_likely(template: str, days: list[float]) -> bool:
    years = len(np.unique(np.array(days, np.int64).astype("M8[D]").astype("M8[Y]")))
    return years in YEARS_NEEDED.get(template[-2:], [years]) or template in CODES
