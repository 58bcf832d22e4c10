"""Chooses the hundred years that a column's years of two digits mean."""

import re

import numpy as np

from mptrain.runtime.patterns import deferred

# The middle of a column's years is before this. A fixed year gives the same model on any day.
LATEST_MIDDLE = 2040
LATEST_BIRTH_MIDDLE = 2025
LATEST_DEADLINE_MIDDLE = 2075
BIRTH_NAME = deferred(r"birth|born|(?<![a-z])d\.?o\.?b|geb|naiss|nacim|nasci", re.IGNORECASE)
DEADLINE_NAME = deferred(r"expir|matur|until|(?<![a-z])due", re.IGNORECASE)
# Years with no longer gap than this go all round the century, and show no beginning.
MAX_CHANCE_GAP = 3


def first_year_of(name: str, short_years: list[int]) -> int | None:
    """The first of the hundred years, or None if the column cannot tell.

    The years begin after their longest gap: 40 to 99 and 00 to 04 are 1940 to 2004.
    """
    years = np.unique(short_years)
    gaps = np.diff(years, prepend=years[-1] - 100)
    gap = int(gaps.max())
    if gap <= MAX_CHANCE_GAP:
        return None
    latest = LATEST_MIDDLE
    if BIRTH_NAME.search(name):
        latest = LATEST_BIRTH_MIDDLE
    elif DEADLINE_NAME.search(name):
        latest = LATEST_DEADLINE_MIDDLE
    start = 2000 + int(years[gaps.argmax()])
    while start + (100 - gap) / 2 >= latest:
        start -= 100
    # New rows may be earlier or later, but more often later.
    return start - gap // 3


def first_year_around(days: float) -> int:
    """The first of the hundred years that have that day in their middle."""
    middle = 1970 + round(days / 365.2425)
    return min(max(middle - 50, 1), 9900)
