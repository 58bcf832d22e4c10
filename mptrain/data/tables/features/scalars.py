"""Stands in for NumPy on Python's own floats, which is far quicker for a single row."""

import bisect
import math
import operator
from collections.abc import Sequence

isnan = math.isnan
sqrt = math.sqrt
sin = math.sin
cos = math.cos
equal = operator.eq
less = operator.lt
greater = operator.gt
logical_or = operator.or_


def floor(x: float) -> float:
    """The floor, which unlike `math.floor` passes NaN on."""
    return x // 1


def clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


def where(condition: bool, chosen: float, other: float) -> float:
    return chosen if condition else other


def interp(x: float, knots: Sequence[float], values: Sequence[float]) -> float:
    right = bisect.bisect_right(knots, x)
    if right == 0:
        return values[0]
    if right == len(knots):
        return values[-1]
    left = right - 1
    slope = (values[right] - values[left]) / (knots[right] - knots[left])
    return slope * (x - knots[left]) + values[left]
