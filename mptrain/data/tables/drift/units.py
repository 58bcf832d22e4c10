"""Finds a currency or a percent sign that contradicts the training data's."""

import numpy as np

from mptrain.data.tables.columns import Column
from mptrain.data.tables.drift.evidence import Drift, Sample
from mptrain.data.tables.parsing.spelling import same_unit

# Without a profile's quantiles, the training range is taken as so many deviations from the mean.
DEVIATIONS = 3
# A value is plausible up to this factor beyond the training range.
SLACK = 1.5
# A column with larger numbers than this does not hold fractions.
MAX_FRACTION = 10


def unit_drift(column: Column, unit: str | None, values: np.ndarray) -> Drift | None:
    """The drift that a column's `unit` shows, which a single row is enough for.

    Bare numbers contradict no currency. Between bare numbers and percentages, 0.9 may be 90% or
    0.9%, so they contradict each other where the reading that is not taken is plausible.
    """
    trained = column.spelling.unit if column.spelling else unit
    if same_unit(trained, unit):
        return None
    if not (trained and unit) and "%" not in (trained, unit):
        return None
    # Zero is the same in any unit.
    sizes = Sample.of(abs(values[abs(values) > 0])).values
    if not len(sizes):
        return None
    if trained and unit:
        return Drift(1.0, f"is in {unit}", f"was in {trained}")
    low = column.mean - DEVIATIONS * column.deviation
    high = column.mean + DEVIATIONS * column.deviation
    if column.profile and column.profile.quantiles:
        low, high = column.profile.bounds
    largest = SLACK * max(abs(low), abs(high))
    smallest = max(low, -high, 0) / SLACK
    middle = float(np.sort(sizes)[len(sizes) // 2])
    if trained and (100 * middle <= largest or middle < min(smallest, 1)):
        now = f"has numbers without %, such as {middle:.4g}"
        return Drift(1.0, now, f"had percentages, from {low:.4g}% to {high:.4g}%")
    may_be_fraction = smallest <= middle / 100 and largest < MAX_FRACTION
    if unit and (may_be_fraction or middle > largest):
        now = f"has percentages, such as {middle:.4g}%"
        return Drift(1.0, now, f"had numbers without %, from {low:.4g} to {high:.4g}")
    return None
