"""From a table's values to its rich features.

The formulas use only arithmetic and the few functions of `xp`. That is NumPy for many rows,
`scalars` for one, and for the ONNX export a stand-in that records them as nodes, so the three
cannot drift apart.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mptrain.data.tables.features import scalars
from mptrain.data.tables.features.spec import (
    RANK_HIGH,
    RANK_LOW,
    ColumnFeatures,
    LinearScale,
    Part,
    Quantity,
    RichFeatures,
)
from mptrain.data.tables.features.text import token_ids
from mptrain.data.tables.features.vectors import vector_features

Values = Any  # One float64 for each row.

# A scaled number bends smoothly towards this many spreads, so that a wild cell does no harm.
SOFT_LIMIT = 3.0
DAYS_A_YEAR = 365.2425
# 1 January 1970 was a Thursday.
FIRST_WEEKDAY = 3
NO_FOLD = -1.0
OTHER_ID = 0
MISSING_ID = 1
FIRST_CATEGORY_ID = 2


def _fraction(xp: Any, values: Values) -> Values:
    return values - xp.floor(values)


def _day_of_month(xp: Any, days: Values) -> Values:
    """The day of the month, from 0."""
    # Counted from March, the months repeat every 153 days and the leap day comes last.
    day = xp.floor(days) + 719_468
    of_era = day - xp.floor(day / 146_097) * 146_097
    leap_days = xp.floor(of_era / 1460) - xp.floor(of_era / 36_524) + xp.floor(of_era / 146_096)
    year = xp.floor((of_era - leap_days) / 365)
    of_year = of_era - (year * 365 + xp.floor(year / 4) - xp.floor(year / 100))
    month = xp.floor((of_year * 5 + 2) / 153)
    return of_year - xp.floor((month * 153 + 2) / 5)


def cycle_position(xp: Any, days: Values, part: Part) -> Values:
    """How far through its day, week, month or year a date is, from 0 to 1."""
    if part == "hour":
        # In whole seconds, since the rounding of a fraction of a day differs from day to day.
        return xp.floor(_fraction(xp, days) * 86_400 + 0.5) / 86_400
    if part == "weekday":
        day = xp.floor(days) + FIRST_WEEKDAY
        return (day - xp.floor(day / 7) * 7) / 7
    if part == "day":
        return _day_of_month(xp, days) / 31
    return _fraction(xp, days / DAYS_A_YEAR)


def _quantity(
    xp: Any, column: ColumnFeatures, quantity: Quantity, values: Values, missing: Values
) -> tuple[Values | None, list[Values]]:
    """A quantity's rank and dense features. A missing cell gets the median, or is off the cycle."""
    if quantity.part == "value":
        if column.limits:
            values = xp.clip(values, *column.limits)
        measure = xp.where(missing, quantity.centre, values)
        scaled = (measure - quantity.centre) / quantity.spread
        dense = [scaled / xp.sqrt(scaled * scaled / SOFT_LIMIT**2 + 1)]
    else:
        measure = xp.where(missing, quantity.centre, cycle_position(xp, values, quantity.part))
        angle = measure * (2 * math.pi)
        dense = [xp.where(missing, 0.0, xp.sin(angle)), xp.where(missing, 0.0, xp.cos(angle))]
    if not quantity.knots:
        return None, dense
    return xp.interp(measure, quantity.knots, _even_ranks(len(quantity.knots))), dense


def _linear(xp: Any, scale: LinearScale, values: Values) -> Values:
    return (xp.clip(values, scale.low, scale.high) - scale.mean) / scale.deviation


@functools.cache
def _even_ranks(count: int) -> list[float]:
    return np.linspace(RANK_LOW, RANK_HIGH, count).tolist()


def encode(xp: Any, features: RichFeatures, inputs: Iterable[Values]) -> list[Values]:
    """Each feature before the layout's `vectors`, in its order.

    A text column has an input for each hashed token, and so none if it has a vector.
    """
    remaining = iter(inputs)
    ranks: list[Values] = []
    dense: list[Values] = []
    linear: list[Values] = []
    ids: list[Values] = []
    tokens: list[Values] = []
    first_id = 0
    for column in features.columns:
        if column.tokens or column.vector:
            tokens += [next(remaining) for _ in range(column.tokens)]
            continue
        values = next(remaining)
        missing = xp.isnan(values)
        for quantity in column.quantities:
            rank, own = _quantity(xp, column, quantity, values, missing)
            dense += own
            if rank is not None:
                ranks.append(rank)
        if column.linear:
            filled = xp.where(missing, column.quantities[0].centre, values)
            linear.append(_linear(xp, column.linear, filled))
        for place in range(column.one_hot):
            dense.append(xp.equal(values, float(place)))
        if column.flags_missing:
            dense.append(missing)
        if column.ids:
            unlisted = xp.logical_or(xp.less(values, 0.0), xp.greater(values + 3, column.ids))
            own_id = xp.where(unlisted, float(OTHER_ID), values + FIRST_CATEGORY_ID)
            ids.append(xp.where(missing, float(MISSING_ID), own_id) + first_id)
            first_id += column.ids
    return [*ranks, *dense, *linear, *ids, *tokens]


def encode_row(features: RichFeatures, values: Sequence[Any]) -> list[float]:
    """The features of one row of Python's floats and texts, as `encode_rows` gives them."""
    inputs: list[float] = []
    vectors: list[float] = []
    for column, value in zip(features.columns, values, strict=True):
        if column.vector and features.encoder:
            vectors += vector_features(features.encoder, column.vector, [value])[0].tolist()
        elif column.tokens:
            inputs += token_ids([value], column.tokens, column.buckets)[0].tolist()
        else:
            inputs.append(value)
    encoded = encode(scalars, features, inputs) + vectors
    return [*encoded, NO_FOLD] if features.bagged else encoded


def encode_rows(features: RichFeatures, values: Sequence[np.ndarray]) -> np.ndarray:
    """The N × width features from each column's values, for rows that are in no fold.

    A column that has a vector is given as its features, from `EncodedTexts`.
    """
    inputs: list[np.ndarray] = []
    vectors: list[np.ndarray] = []
    for column, own in zip(features.columns, values, strict=True):
        if column.vector:
            vectors.append(own)
        elif column.tokens:
            inputs += list(token_ids(own.tolist(), column.tokens, column.buckets).T)
        else:
            inputs.append(own.astype(np.float64, copy=False))
    encoded = np.empty((features.width, len(values[0])), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for place, feature in enumerate(encode(np, features, inputs)):
            encoded[place] = feature
    layout = features.layout
    if vectors:
        encoded[layout.vectors.start : layout.vectors.stop] = np.concatenate(vectors, 1).T
    encoded[layout.fold.start :] = NO_FOLD
    return encoded.T
