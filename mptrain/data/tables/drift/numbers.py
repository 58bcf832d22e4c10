"""Tells numbers that have changed their meaning from numbers that have only moved on."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from mptrain.data.tables.columns import Column
from mptrain.data.tables.drift.evidence import CROWDING_ROWS, NEARLY_ALL, Drift, Sample
from mptrain.data.tables.drift.profile import HIDDEN_VALUES, LEVELS, Profile, ratios_of, rows_beyond

QUARTILES = (0.25, 0.5, 0.75)
TAILS = [place for place, level in enumerate(LEVELS) if level < QUARTILES[0]]
# Far values are a share of the rows, beyond the training range by a multiple of its width.
FAR = ((1 / 3, 1.0), (NEARLY_ALL, 0.25))
# Years, timestamps and serial numbers leave their range, but by less than this factor.
MIN_FAR_FACTOR = 1.25
MIN_SCALE_FACTOR = 1.5
MIN_STRETCH = 1.25
# A running column may rise by so many times the width of its range.
RUNNING_WIDTHS = 10
# Two columns are alike if their quartiles differ by this share of the interquartile range.
MAX_QUARTILE_GAP = 0.3
# A float32 copy of a value at a quantile is not beyond it.
ROUNDING = 1e-6


def number_drift(
    profile: Profile, sample: Sample, others: Iterable[Column], partners: np.ndarray | None
) -> Drift | None:
    """The numbers' drift, if they are far off, rescaled, or like those of one of the `others`.

    `partners` are the values of the profile's partner in the same rows.
    """
    nonzero = sample.where(abs(sample.values) > 0)
    if not profile.quantiles or _are_typical(profile, nonzero.values):
        return None
    low, high = profile.bounds
    median = _quartiles(nonzero.values)[1]
    if profile.running and low <= median <= high + RUNNING_WIDTHS * (high - low):
        return None
    then = f"was {_range(*_bulk(profile.quantiles))}"
    share = _far_share(profile, nonzero) or _rescaled_share(profile, nonzero)
    tail_share = _tail_share(profile.quantiles, profile, nonzero)
    if tail_share and (twin := _twin(profile, nonzero.values, others)):
        then += f", and {twin.name!r} had these values"
        share = share or tail_share
    if not share and partners is not None and profile.ratios and profile.ratios.quantiles:
        # Small houses may fill a file, but they would have few rooms too.
        ratios = Sample(ratios_of(sample.values, partners), sample.weight)
        share = _rescaled_share(profile.ratios, ratios.where(ratios.values > 0))
        then += f", in another proportion to {profile.partner!r}"
    if not share:
        return None
    rising = np.sort(nonzero.values)
    beyond = int(LEVELS[TAILS[-1]] * len(rising))
    return Drift(share, f"is {_range(rising[beyond], rising[-1 - beyond])}", then)


def _bulk(quantiles: Sequence[float]) -> tuple[float, float]:
    """The range between the tails."""
    return quantiles[TAILS[-1]], quantiles[-1 - TAILS[-1]]


def _are_typical(profile: Profile, values: np.ndarray) -> bool:
    """Whether too few are in the tails for any drift. Most columns need no more than this."""
    low, high = _bulk(profile.quantiles)
    in_tails = (values < low) | (values > high)
    if profile.magnitudes:
        in_tails |= abs(values) < _bulk(profile.magnitudes)[0]
    return int(np.count_nonzero(in_tails)) < max(CROWDING_ROWS, FAR[0][0] * len(values))


def _range(low: float, high: float) -> str:
    ends = [f"{end:,.0f}" if 1e3 <= abs(end) < 1e15 else f"{end:.4g}" for end in (low, high)]
    return f"mostly {' to '.join(dict.fromkeys(ends))}"


def _quartiles(values: np.ndarray) -> list[float]:
    rising = np.sort(values)
    return [float(rising[int(level * len(rising))]) for level in QUARTILES]


def _stored_quartiles(quantiles: Sequence[float]) -> list[float]:
    return [quantiles[LEVELS.index(level)] for level in QUARTILES]


def _far_share(profile: Profile, sample: Sample) -> float:
    """The share of the values that are far outside the training range, or 0 if too few are."""
    low, high = profile.bounds
    values = sample.values
    if profile.running:  # However far it has risen.
        values = np.minimum(values, high)
    is_apart = np.ones(len(values), bool)
    for end in (low, high):
        is_apart &= abs(values - end) > (1 - 1 / MIN_FAR_FACTOR) * np.maximum(abs(values), abs(end))
    gaps = np.maximum(low - values, values - high)
    # After the codes 1, 2 and 3, a 4 is one more of their kind.
    is_apart &= gaps > (1 if high - low >= 2 else 0)
    for least_share, widths in FAR:
        is_far = is_apart & (gaps >= widths * (high - low))
        if least_share == NEARLY_ALL:
            is_far |= ((values < 0) & (low >= 0)) | ((values > 0) & (high <= 0))
        if sample.crowds(is_far, least_share, HIDDEN_VALUES):
            return float(is_far.mean())
    return 0.0


def _tail_share(quantiles: Sequence[float], profile: Profile, sample: Sample) -> float:
    """The share of the values in a tail of the training data that most of them crowd, or 0."""
    for place in TAILS:
        low = quantiles[place]
        high = quantiles[-1 - place]
        below = sample.values < low - ROUNDING * abs(low)
        above = sample.values > high + ROUNDING * abs(high)
        for inside, tails in ((below, 1), (above, 1), (below | above, 2)):
            if sample.crowds(inside, 0.5, tails * rows_beyond(LEVELS[place], profile.nonzero)):
                return float(inside.mean())
    return 0.0


def _rescaled_share(profile: Profile, sample: Sample) -> float:
    """As `_tail_share`, if the values are spread as another unit would spread them.

    A season or a later stretch of time lies in a tail too, but is narrow for its size.
    """
    quantiles = profile.magnitudes or profile.quantiles
    sample = sample._replace(values=abs(sample.values))
    if not (share := _tail_share(quantiles, profile, sample)):
        return 0.0
    lower, median, upper = _quartiles(sample.values)
    old_lower, old_median, old_upper = _stored_quartiles(quantiles)
    if min(old_lower, old_upper) <= 0:  # Only a damaged profile has that.
        return 0.0
    if old_median / MIN_SCALE_FACTOR < median < old_median * MIN_SCALE_FACTOR:
        return 0.0
    is_scaled = 2 * math.log(upper / lower) >= math.log(old_upper / old_lower)
    # As from Celsius to Fahrenheit, which also have different zeros.
    is_stretched = upper - lower >= MIN_STRETCH * (old_upper - old_lower) and not profile.running
    return share if is_scaled or is_stretched else 0.0


def _twin(profile: Profile, values: np.ndarray, others: Iterable[Column]) -> Column | None:
    """Another column, whose values in training were distributed as these are."""
    quartiles = np.array(_quartiles(values))
    for column in others:
        if column.profile and column.profile is not profile and column.profile.quantiles:
            stored = _stored_quartiles(column.profile.quantiles)
            if abs(quartiles - stored).max() < MAX_QUARTILE_GAP * (stored[-1] - stored[0]):
                return column
    return None
