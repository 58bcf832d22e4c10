"""Finds columns that are the target again: renamed, recoded or rescaled."""

import re

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.tables.raw import name_words
from mptrain.data.tables.screening.exclusion import YEARS, Target
from mptrain.errors import InputError

# Fewer rows may agree by chance.
MIN_ROWS = 20
# So many rows rule most columns out cheaply.
SAMPLE_ROWS = 256
# Rounding to ten levels leaves a copy about this close to the target.
MIN_CORRELATION = 0.99


def is_copy(values: np.ndarray, is_category: bool, target: Target) -> bool:
    """Whether the column equals the target in every row that has both, but for its coding.

    A strong predictor is no copy, since it has rows that disagree.
    """
    if target.is_classes and np.nanmin(values) == np.nanmax(values):
        values = np.isnan(values).astype(float)  # A tick in some rows, and nothing in the others.
    known = values >= 0 if is_category else ~np.isnan(values)
    values = values[known]
    targets = target.values[known].astype(np.float64)
    if len(values) < MIN_ROWS or np.ptp(values) == 0 or np.ptp(targets) == 0:
        return False
    sample = spread(len(values), SAMPLE_ROWS)
    if is_category or target.is_classes:
        return _is_recoded(values[sample], targets[sample]) and _is_recoded(values, targets, 3)
    return any(
        _is_in_order(sign * values[sample], targets[sample]) and _is_rescaled(values, targets, sign)
        for sign in (1, -1)
    )


def check_plain_copy(name: str, values: np.ndarray, target_name: str, target: Target) -> None:
    """Refuses a copy that may be the target's cause, as a length in feet is of a price by the foot.

    Classes have no such cause, and a column that is equal or named alike is the target again.
    """
    known = ~np.isnan(values)
    is_equal = np.array_equal(values[known], target.values[known])
    if not (target.is_classes or is_equal or _words(name) & _words(target_name)):
        raise InputError(
            f"{name!r} gives the target {target_name!r} exactly: name it in --drop if it is "
            "derived from the target, or in --keep if new rows will have it"
        )


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d]+", name_words(name)))


def _is_recoded(values: np.ndarray, targets: np.ndarray, rows_a_value: int = 1) -> bool:
    """Whether they map one to one, with at least so many rows for each value on average."""
    own, own_codes = np.unique(values, return_inverse=True)
    others, other_codes = np.unique(targets, return_inverse=True)
    if len(own) != len(others) or rows_a_value * len(own) > len(values):
        return False
    return len(np.unique(own_codes * len(own) + other_codes)) == len(own)


def _is_in_order(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether no two rows rise in one and fall in the other. Rounding only makes ties."""
    return bool((np.diff(targets[np.lexsort((targets, values))]) >= 0).all())


def _is_rescaled(values: np.ndarray, targets: np.ndarray, sign: int) -> bool:
    """Whether it is the target in other units or on a log scale, perhaps rounded."""
    are_years = YEARS[0] <= values.min() and values.max() <= YEARS[1] and not (values % 1).any()
    if are_years and not np.array_equal(values, targets):
        return False  # A total that grows each year is in order with the years.
    if not _is_in_order(sign * values, targets) or _has_separate_levels(sign * values, targets):
        return False
    pairs = [(values, targets)]
    for shift in (0, 1):
        if targets.min() + shift > 0:
            pairs.append((values, np.log(targets + shift)))
        if values.min() + shift > 0:
            pairs.append((np.log(values + shift), targets))
    steps = np.diff(values)
    # Any two columns that only grow with time are in order, and nearly proportional.
    is_running = bool((steps >= 0).all() or (steps <= 0).all())
    return any(_are_proportional(one, other, strictly=is_running) for one, other in pairs)


def _are_proportional(one: np.ndarray, other: np.ndarray, strictly: bool) -> bool:
    """Whether they lie near a line. `strictly` asks that rounding explains all that is off it."""
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef(one, other)[0, 1]
    if not abs(correlation) > MIN_CORRELATION:
        return False
    if not strictly:
        return True
    scaled = [(own - own.mean()) / own.std() for own in (one, other)]
    rounding = sum(np.median(np.diff(np.unique(own))) for own in scaled) / 2
    return bool(np.median(abs(scaled[0] - correlation * scaled[1])) <= rounding)


def _has_separate_levels(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether each value has a cluster of targets. Those of a rounded copy run into each other."""
    order = np.lexsort((targets, values))
    steps = np.diff(targets[order])
    is_border = np.diff(values[order]) > 0
    within = steps[~is_border & (steps > 0)]
    if len(within) < 4 * is_border.sum():
        return False
    return bool(np.quantile(steps[is_border], 0.25) > 5 * np.median(within))
