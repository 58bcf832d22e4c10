"""What a column of numbers is like: its scale, and whether its whole numbers name things."""

from typing import NamedTuple

import numpy as np

from mptrain.online.tables.schema import Scale

# Up to so many different values are each learned by themselves, and need no bins.
FEW = 32
# A column is measured from its low end if its upper half reaches so much further than its lower.
SKEW = 2
# Otherwise the scale is nearly linear within so many median distances of the median.
LINEAR_REACH = 3
# The bins in a deviation grow as the cube root of the rows, as those of a histogram do.
ROOT_OF_ROWS_A_BIN = 6
LONG_TABLE_BINS = 4.0

MIN_SPIKED_SHARE = 0.05
# Prices and hours favour round numbers, and amounts are often 0. Identifiers do neither.
MAX_ROUND_SHARE = 0.4
MAX_LOWEST_SHARE = 0.1
TREND_PARTS = 8
# Chi-squared with seven degrees of freedom passes it one time in a hundred.
MIN_TREND = 18.5
# A value's mean target is drawn towards all rows' by so many rows.
PRIOR_ROWS = 5


def bins_for(rows: int, is_whole: bool) -> float:
    bins = round(rows ** (1 / 3) / ROOT_OF_ROWS_A_BIN, 2)
    return bins if is_whole else max(bins, LONG_TABLE_BINS)


def scale_of(values: np.ndarray, bins: float) -> Scale:
    """Return a scale that is logarithmic along a long tail, and about linear for a bell."""
    # The kernel takes them so, which makes a float32 of Parquet equal to its text.
    values = values.astype(np.float32).astype(np.float64)
    if not len(values) or np.ptp(values) == 0:
        return Scale(float(values[0]) if len(values) else 0.0, 1.0, 0.0, 2.0, bins)
    lowest, low, median, high, highest = np.quantile(values, [0, 0.1, 0.5, 0.9, 1], method="lower")
    if high - median > SKEW * (median - low) or median == lowest:
        origin = 0.0 if 0 <= lowest <= highest / 10 else lowest
        unit = np.quantile(values[values > origin] - origin, 0.1, method="lower")
    else:
        origin = median
        unit = LINEAR_REACH * np.median(abs(values[values != origin] - origin))
    distances = (values - origin) / unit
    logarithms = np.copysign(np.log2(1 + abs(distances)), distances)
    # Rounding hides the last bit of a logarithm, which varies with the processor.
    mean, deviation = (float(np.float32(own)) for own in (logarithms.mean(), logarithms.std()))
    return Scale(float(origin), float(unit), mean, max(deviation, 1e-3), bins)


class WholeNumbers(NamedTuple):
    have_own_effects: bool  # Whether each should have a weight, besides that of its bin.
    are_identifiers: bool  # Whether their order means nothing.


def judge_whole(values: np.ndarray, targets: np.ndarray, is_named: bool) -> WholeNumbers:
    """Judge over FEW different whole numbers. `is_named` says that their column sounds like people.

    Counts and measures have a smooth distribution with a peak, and a smooth effect.
    """
    distinct, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    deviations = targets - targets.mean()
    sums = np.bincount(codes, deviations)
    is_numbered = is_named or _has_spikes(distinct, sizes) or _is_flat(distinct, sizes)
    is_amount = (values % 5 == 0).mean() > MAX_ROUND_SHARE or sizes[0] > MAX_LOWEST_SHARE * len(
        values
    )
    repeats = is_named or len(values) >= 2 * len(distinct)
    if is_numbered and repeats and not is_amount and not _has_trend(sums, sizes):
        return WholeNumbers(True, True)
    return WholeNumbers(is_numbered or _is_rough(sums, sizes, deviations.var()), False)


def _has_spikes(distinct: np.ndarray, sizes: np.ndarray) -> bool:
    """Return whether many rows have a number far more often than its neighbours would suggest."""
    are_next = np.diff(distinct) == 1
    beside = np.append(0, sizes[:-1] * are_next) + np.append(sizes[1:] * are_next, 0)
    beside[[0, -1]] *= 2  # Those at the ends have one neighbour.
    is_spike = sizes - beside / 2 > 3 * np.sqrt((sizes + beside) / 2)
    is_spike[sizes.argmax()] = False
    return bool(sizes[is_spike].sum() > MIN_SPIKED_SHARE * (sizes.sum() - sizes.max()))


def _is_flat(distinct: np.ndarray, sizes: np.ndarray) -> bool:
    """Return whether all numbers of their range are about as common, by Kolmogorov's distance."""
    even = (distinct - distinct[0] + 1) / (distinct[-1] - distinct[0] + 1)
    distance = abs(sizes.cumsum() / sizes.sum() - even).max()
    return bool(distance < 0.02 + 1.5 / np.sqrt(sizes.sum()))


def _has_trend(sums: np.ndarray, sizes: np.ndarray) -> bool:
    """Return whether ranges of the numbers differ in target more than single ones explain."""
    effects = sums / (sizes + PRIOR_ROWS)
    effects -= effects.mean()
    between = sum(part.sum() ** 2 / len(part) for part in np.array_split(effects, TREND_PARTS))
    return bool(between > MIN_TREND * effects.var())


def _is_rough(sums: np.ndarray, sizes: np.ndarray, variance: float) -> bool:
    """Return whether neighbours among the commonest numbers differ in their targets."""
    common = np.sort(np.argsort(-sizes, kind="stable")[:FEW])
    rows = sizes[common]
    squares = np.diff(sums[common] / rows) ** 2 / (1 / rows[1:] + 1 / rows[:-1])
    return bool(squares.mean() > 2 * variance)
