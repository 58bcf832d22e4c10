"""Measures a table's training rows, to decide on its rich features."""

from collections.abc import Sequence

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.order import by_weight
from mptrain.data.tables.columns import Column
from mptrain.data.tables.features import text
from mptrain.data.tables.features.encode import FIRST_CATEGORY_ID, cycle_position
from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.data.tables.features.spec import (
    LARGEST,
    ColumnFeatures,
    LinearScale,
    Part,
    Quantity,
    RichFeatures,
)
from mptrain.data.tables.features.vectors import fit_scale
from mptrain.runtime.integers import ceil_power_of_two

BINS = 128
# Quantiles of so many evenly spaced rows are close enough.
MAX_MEASURED_ROWS = 2**16
MAX_MEASURED_TEXTS = 2**12
MAX_ONE_HOT = 12
# With more numbers than this, an embedding of each would cost more than it gives.
MAX_RANKED_COLUMNS = 256
# The share of rows beyond each end of a central range, and that range in a normal distribution.
CENTRAL_RANGES = ((0.25, 1.35), (0.1, 2.56), (0.05, 3.29), (0.01, 4.65), (0.0, 2.0))
# The central 98% of a column lie within so many spreads, however peaked it is.
MAX_SPREADS = 12
# A cell is wild if it is so many times as far from the median as all but this share of the cells.
WILD_FACTOR = 5
TAIL_SHARE = 0.002
# An unbent feature follows a number to so many times the farthest distance in training.
EXTRAPOLATION = 2
# A cycle is used only if training covers it, or most of a year: the days that it needs.
CYCLES: dict[Part, float] = {"hour": 0, "weekday": 7, "day": 62, "season": 270}


def fit_features(
    columns: Sequence[Column],
    values: Sequence[np.ndarray],
    training: np.ndarray,
    weights: np.ndarray | None,
    bagged: bool,
    encoder: TextEncoder | None = None,
) -> RichFeatures:
    """The features, measured on the `training` rows. `weights` has one for each of those."""
    measured = training[spread(len(training), MAX_MEASURED_ROWS)]
    if weights is not None:
        measured = training[by_weight(weights, len(measured))]
    numbers = [column for column in columns if column.kind in ("number", "date")]
    ranked = len(numbers) <= MAX_RANKED_COLUMNS
    pairs = zip(columns, values, strict=True)
    fitted = (_column(column, own[measured], ranked, encoder) for column, own in pairs)
    has_texts = any(column.kind == "text" for column in columns)
    return RichFeatures(tuple(fitted), len(training), bagged, encoder if has_texts else None)


def _column(
    column: Column, values: np.ndarray, ranked: bool, encoder: TextEncoder | None
) -> ColumnFeatures:
    if column.kind == "text":
        return ColumnFeatures(vector=fit_scale(encoder, values)) if encoder else _text(values)
    if column.kind == "category" and len(column.categories) > MAX_ONE_HOT:
        return ColumnFeatures(ids=FIRST_CATEGORY_ID + len(column.categories))
    if column.kind == "category":
        return ColumnFeatures(one_hot=len(column.categories), flags_missing=column.marked)
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return ColumnFeatures((Quantity("value"),), flags_missing=column.marked)
    quantities = [_number(known, ranked)]
    if column.kind == "number":
        linear = _linear(known, quantities[0])
        return ColumnFeatures(tuple(quantities), linear=linear, flags_missing=column.marked)
    for part, days in CYCLES.items():
        positions = np.sort(cycle_position(np, known, part))
        if known[-1] - known[0] >= days and positions[0] < positions[-1]:
            knots = _knots(positions) if ranked else ()
            quantities.append(Quantity(part, _quantile(positions, 0.5), knots=knots))
    limits = float(known[0]), float(known[-1])
    return ColumnFeatures(tuple(quantities), limits, flags_missing=column.marked)


def _quantile(rising: np.ndarray, share: float) -> float:
    return float(rising[round(share * (len(rising) - 1))])


def _central_range(rising: np.ndarray, tail: float) -> float:
    return _quantile(rising, 1 - tail) - _quantile(rising, tail)


def _number(rising: np.ndarray, ranked: bool) -> Quantity:
    """A number's median, spread and knots.

    The spread is the deviation that a normal distribution with the same quartiles would have.
    Where most values are equal, a wider range stands in for the quartiles.
    """
    spreads = (_central_range(rising, tail) / normal for tail, normal in CENTRAL_RANGES)
    scale = next((each for each in spreads if each > 0), 1.0)
    scale = max(scale, _central_range(rising, 0.01) / MAX_SPREADS, 1 / LARGEST)
    knots = _knots(rising) if ranked else ()
    return Quantity("value", _quantile(rising, 0.5), min(scale, LARGEST), knots)


def _linear(rising: np.ndarray, number: Quantity) -> LinearScale:
    """The bounds and the scale of a number's unbent feature."""
    low = number.centre - _reach(number.centre - rising[::-1], number.spread)
    high = number.centre + _reach(rising - number.centre, number.spread)
    held = rising.clip(low, high)
    deviation = max(float(held.std()) or 1.0, 1 / LARGEST)
    return LinearScale(max(low, -LARGEST), min(high, LARGEST), float(held.mean()), deviation)


def _reach(distances: np.ndarray, spread: float) -> float:
    """How far from the median a number is followed, given the rising distances to one side.

    A long tail thins out gradually, and is followed past its end. A wild cell stands far apart from
    the tail, and counts as its end.
    """
    outermost = min(len(distances) // 2, max(2, int(TAIL_SHARE * len(distances))))
    fence = WILD_FACTOR * max(distances[-1 - outermost], spread)
    if distances[-1] > fence:
        return float(distances[distances <= fence][-1])
    return EXTRAPOLATION * float(distances[-1])


def _knots(rising: np.ndarray) -> tuple[float, ...]:
    """Quantiles, in which no single value counts for more than a bin. Otherwise a column that is
    mostly zeros would have no bins left for the rest."""
    distinct, counts = np.unique(rising, return_counts=True)
    if len(distinct) <= 2:
        return ()
    weights = np.minimum(counts, max(1, len(rising) / BINS))
    middles = np.cumsum(weights) - weights / 2
    knots = np.interp(np.linspace(middles[0], middles[-1], BINS + 1), middles, distinct)
    return tuple(np.unique(knots).tolist())


def _text(texts: np.ndarray) -> ColumnFeatures:
    """A text's sizes: room for nearly every cell's tokens, and a bucket for each token."""
    hashed = [text.token_hashes(each) for each in texts[spread(len(texts), MAX_MEASURED_TEXTS)]]
    longest = int(np.quantile([len(hashes) for hashes in hashed], 0.98))
    distinct = len({token for hashes in hashed for token in hashes})
    return ColumnFeatures(
        tokens=min(max(longest, 1), text.MAX_TOKENS),
        buckets=min(ceil_power_of_two(2 * distinct), text.MAX_BUCKETS),
    )
