"""Decides whether a target of numbers names classes, or measures or counts something."""

import re

import numpy as np

from mptrain.data.tables.raw import name_words
from mptrain.runtime.patterns import deferred

# Whole numbers can be classes if there are no more different ones than this, with five rows each.
MAX_NUMBERED_CLASSES = 20
ROWS_A_CLASS = 5
# A tail has decayed when its last value has at most this share of the commonest value's rows.
THIN_TAIL = 0.15
# Fewer values under a name such as `price` are rather its bands.
MIN_MEASURED_VALUES = 6

COUNT_NAME = deferred(
    r"\b(counts?|cnt|qty|quantity|total|amount|anzahl|(number|no|nr) of|how many)\b"
    r"|^(n|nb|num|#) \w|\w nb$|\b(visits|claims|children|kids|goals|accidents|defects|orders|units"
    r"|items|calls|clicks|purchases|sales|objects|people|persons|rooms|bedrooms|days|nights|years"
    r"|months|weeks|hours|minutes)\b"
)
MEASURE_NAME = deferred(
    r"\b((bone)?age|mileage|price|cost|weight|mass|height|length|width|area|volume|angle"
    r"|distance|speed|temperature|percent\w*|calories|year|duration)\b"
)
CLASS_NAME = deferred(
    r"\b(class|label|category|type|kind|group|cluster|segment|species|digit|code|id|status"
    r"|rating|stars?|grade|quality|level|stage|severity|priority|tier|band|bracket|range)\b"
    r"|\b(topic|diagnosis|fault|cause|reason|mode|channel|region|outcome|genre|activity|intent)$"
)


def are_classes(name: str, values: np.ndarray) -> bool:
    """Whether a target's known values are class numbers, such as digits or ratings.

    A few whole numbers are, unless the target's name or a decaying tail shows a count.
    """
    distinct, sizes = np.unique(values, return_counts=True)
    few = len(distinct) <= max(2, min(MAX_NUMBERED_CLASSES, len(values) // ROWS_A_CLASS))
    whole = not (distinct % 1).any() and abs(distinct).max() < 2**53
    return bool(few and whole and not is_count(name, distinct, sizes))


def is_count(name: str, distinct: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether whole numbers, each in `sizes` rows, count something or measure it in whole units."""
    if len(distinct) < 3 or distinct[0] < 0:
        return False
    spaced = name_words(name)
    if re.search(r"(?<!ac)(?<!dis)count$", spaced):
        return True
    if CLASS_NAME.search(spaced):
        return False
    is_measure = MEASURE_NAME.search(spaced) and len(distinct) >= MIN_MEASURED_VALUES
    return bool(COUNT_NAME.search(spaced) or is_measure) or _decays(distinct, sizes)


def _decays(distinct: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether the values rise to one peak and then thin out, as Poisson's distribution does."""
    lowest = distinct[0]
    highest = distinct[-1]
    is_scale = (lowest == 1 and highest <= 5) or (lowest > 1 and highest <= 10)
    if len(distinct) < 5 or is_scale or np.median(np.diff(distinct)) > 1:
        return False
    peak = int(sizes.argmax())
    steps = np.diff(sizes)
    # Neighbouring sizes differ by chance, with about this deviation.
    noise = np.sqrt(sizes[1:] + sizes[:-1])
    rises = (steps[1:peak] > -3 * noise[1:peak]).all()
    falls = (steps[peak:] < 3 * noise[peak:]).all()
    mean = np.average(distinct, weights=sizes)
    leans_right = highest - mean > mean - lowest
    thins_out = sizes[-1] <= THIN_TAIL * sizes[peak] and sizes[-2] < sizes[peak] / 2
    # Rare classes are about as rare as each other, while a count's tail goes on falling.
    last = sizes[peak + 1 :][-4:]
    is_level = len(last) == 4 and last.min() >= 5 and last[:2].sum() < 1.25 * last[2:].sum()
    return bool(rises and falls and leans_right and thins_out and not is_level)
