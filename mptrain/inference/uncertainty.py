"""95% intervals for scores, and whether one model's lead over another is more than noise.

Samples that share a *unit*, a number from 0, are not independent. Without `units` each sample is
its own, and without `weights` all count alike. Nothing here is drawn at random.
"""

import math
from typing import NamedTuple

import numpy as np

from mptrain.inference.distributions import beta_quantile, t_quantile

# The chance that each end of an interval is passed.
TAIL = 0.025
# Fewer units than this agree too often by chance, whatever their spread.
MIN_DIFFERING_UNITS = 5
# The share of the largest gains that a second test cuts down to the size of the next.
CLIPPED_SHARE = 0.1
# A model that leads the trivial one by so many standard errors counts as half noise.
HALF_NOISE_LEAD = 4.0


class Interval(NamedTuple):
    low: float
    high: float

    def facts(self, name: str) -> dict[str, float]:
        """The ends, under the keys that they have beside the score of that name."""
        return {f"{name}_low": float(self.low), f"{name}_high": float(self.high)}

    def widened(self, score: float, factor: float, most: float = math.inf) -> "Interval":
        """The interval with its ends so many times as far from the score, and within its range."""
        if factor == 1:
            return self
        low, high = (score + factor * (end - score) for end in self)
        return Interval(max(low, min(self.low, 0.0)), min(high, most))


class Mean(NamedTuple):
    """A weighted mean, and how far it can be trusted."""

    value: float
    error: float  # Its standard error.
    units: float  # The number of equal units that would be worth as much as those there are.
    samples: float  # Likewise.
    totals: np.ndarray  # What each unit adds to the mean.
    pulls: np.ndarray  # How far each unit moves the mean.

    @property
    def freedom(self) -> float:
        return max(1.0, min(self.units, len(self.totals) - 1))


def weighted_mean(
    values: np.ndarray, units: np.ndarray | None = None, weights: np.ndarray | None = None
) -> Mean:
    """The mean, with the jackknife's standard error over the units.

    Samples that are all of one unit count as independent: nothing shows how units differ.
    """
    values = np.asarray(values, np.float64)
    shares = np.ones(len(values)) if weights is None else np.asarray(weights, np.float64)
    shares = shares / shares.sum()
    if units is None or np.ptp(units[shares > 0]) == 0:
        units = np.arange(len(values))
    sizes = np.bincount(units, shares)
    totals = np.bincount(units, shares * values)[sizes > 0]
    sizes = sizes[sizes > 0]
    mean = float(totals.sum())
    pulls = (totals - mean * sizes) / np.maximum(1 - sizes, 1e-9)
    error = math.sqrt(np.square(pulls).sum() * (1 - 1 / len(sizes)))
    worth = [float(1 / np.square(own).sum()) for own in (sizes, shares)]
    return Mean(mean, error, worth[0], worth[1], totals, pulls)


def _inflation(freedom: float) -> float:
    """The factor on a variance that allows for its being measured on few units."""
    return (t_quantile(1 - TAIL, freedom) / t_quantile(1 - TAIL, math.inf)) ** 2


def binomial_interval(share: float, count: float) -> Interval:
    """Clopper and Pearson's interval for a share of so many independent trials."""
    share = 1.0 if share > 1 - 1e-12 else share  # Sums of shares miss it by their rounding.
    hits = share * count
    low = beta_quantile(TAIL, hits, count - hits + 1) if share > 0 else 0.0
    high = beta_quantile(1 - TAIL, hits + 1, count - hits) if share < 1 else 1.0
    return Interval(low, high)


def share_interval(
    values: np.ndarray,
    units: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    worth: float | None = None,
) -> Interval:
    """The interval of the mean of values from 0 to 1, such as a classifier's errors.

    Zeros and ones get the binomial interval of as many trials as they are worth. That is at most
    their number, or else the `worth` of the samples that they stand for.
    """
    mean = weighted_mean(values, units, weights)
    share = min(1.0, max(0.0, mean.value))
    worst = binomial_interval(share, mean.units)
    if not np.isin(values, (0, 1)).all():
        low, high = mean_interval(values, units, weights)
        return Interval(max(low, worst.low), min(high, worst.high))
    variance = _inflation(mean.freedom) * mean.error**2
    samples = worth or mean.samples
    measured = share * (1 - share) / variance if variance else samples
    trials = max(mean.units, min(measured, samples))
    # Until several units have shown the rarer outcome, it may well come a whole unit at a time.
    rare = weighted_mean(np.asarray(values) == (share < 0.5), units, weights)
    doubt = 0.5 ** int(np.count_nonzero(rare.totals))
    return binomial_interval(share, trials ** (1 - doubt) * mean.units**doubt)


def mean_interval(
    values: np.ndarray, units: np.ndarray | None = None, weights: np.ndarray | None = None
) -> Interval:
    """The interval of the mean of values with a long upper tail, such as losses.

    A sample usually lacks its share of the rare large values, so the upper end is the farther.
    """
    with np.errstate(all="ignore"):
        mean = weighted_mean(values, units, weights)
    if not math.isfinite(mean.value + mean.error):
        return Interval(math.nan, math.nan)
    size = abs(mean.value) or float(np.finfo(np.float32).eps)
    if mean.error <= 1e-9 * size:
        # Equal values show no spread, but so large a share of others could have been missed.
        margin = size * binomial_interval(0.0, mean.units).high
        return Interval(mean.value - margin if mean.value else 0.0, mean.value + margin)
    # The standard error is itself unsure where a few units make most of it.
    squares = np.square(mean.pulls / mean.error)
    freedom = min(mean.freedom, 3 * float(squares.sum() ** 2 / np.square(squares).sum()))
    margin = t_quantile(1 - TAIL, freedom) * mean.error
    if np.min(values) < 0:
        return Interval(mean.value - margin, mean.value + margin)
    step = t_quantile(1 - TAIL, mean.freedom) * mean.error / size
    low = size * max(1 - step, 1 / (1 + step + step**2))
    high = size + margin * (1 + min(margin / size, 4.0))
    # The next unit could well lie two deviations past the worst.
    unseen = float(mean.pulls.max()) + 2 * mean.error / math.sqrt(mean.units)
    return Interval(low, high + unseen)


def error_interval(
    errors: np.ndarray,
    is_rmse: bool,
    units: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    worth: float | None = None,
) -> Interval:
    """The interval of an error: of a share, or of the root of the mean of squares."""
    if not is_rmse:
        return share_interval(errors, units, weights, worth)
    low, high = mean_interval(errors, units, weights)
    return Interval(math.sqrt(low), math.sqrt(high))


def crossing_factor(
    gains: np.ndarray, units: np.ndarray | None = None, weights: np.ndarray | None = None
) -> float:
    """The factor on a cross-validated score's margins, from the gains over the trivial model.

    Two samples that happen to agree each help to predict the other, so luck counts twice. That
    doubles the variance for a model that has learnt only noise, and fades as it learns more.
    """
    with np.errstate(all="ignore"):
        mean = weighted_mean(gains, units, weights)
    lead = mean.value / mean.error if mean.value > 0 and mean.error > 0 else 0.0
    return math.sqrt(1 + 1 / (1 + (lead / HALF_NOISE_LEAD) ** 2))


def is_clear_gain(
    gains: np.ndarray,
    units: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    comparisons: int = 1,
    handicap: float = 0.0,
    widening: float = 1.0,
) -> bool:
    """Whether the mean of the gains, each sample's lead of one model over another, is above 0.

    `comparisons` is the number of such leads of which this one was picked for being the largest.
    `handicap` is the part of the mean that does not count, and `widening` a factor on its margin.
    """
    gains = np.asarray(gains, np.float64)
    if not (np.isfinite(gains).all() and (gains > 0).any()):
        return False
    # One huge gain swamps the standard error. Cutting it down can only lower the mean.
    clipped = np.minimum(gains, np.quantile(gains[gains > 0], 1 - CLIPPED_SHARE))
    tail = TAIL / comparisons
    ends = (_least_mean(own, units, weights, tail, widening) for own in (gains, clipped))
    return any(end > handicap for end in ends)


def _least_mean(
    gains: np.ndarray,
    units: np.ndarray | None,
    weights: np.ndarray | None,
    tail: float,
    widening: float,
) -> float:
    """The lower end of the interval of the gains' mean."""
    mean = weighted_mean(gains, units, weights)
    if np.count_nonzero(mean.totals) < min(MIN_DIFFERING_UNITS, len(mean.totals)):
        return -math.inf
    # As if one more sample had gone the other way, so that equal gains have a spread too.
    contrary = float(np.median(abs(gains[gains != 0]))) / mean.samples
    margin = t_quantile(1 - tail, mean.freedom) * math.hypot(mean.error, contrary)
    return mean.value - contrary / 2 - widening * margin


def auc_interval(
    scores: np.ndarray,
    hits: np.ndarray,
    units: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Interval | None:
    """The interval of the area under the ROC curve, or None unless there are hits and others.

    It is DeLong's variance over the units, as a binomial interval that stays between 0 and 1.
    """
    weights = np.ones(len(hits)) if weights is None else weights
    if not (weights[hits].any() and weights[~hits].any()):
        return None
    _, ranks = np.unique(scores, return_inverse=True)
    of_hits, of_others = (weights * own / weights[own].sum() for own in (hits, ~hits))
    hits_at, others_at = (np.bincount(ranks, own) for own in (of_hits, of_others))
    others_below = (others_at.cumsum() - others_at / 2)[ranks]
    hits_above = (1 - hits_at.cumsum() + hits_at / 2)[ranks]
    auc = min(1.0, float(np.sum(of_hits * others_below)))
    pulls = of_hits * (others_below - auc) + of_others * (hits_above - auc)
    if units is None or np.ptp(units) == 0:
        units = np.arange(len(hits))
    return auc_interval_of(auc, *(np.bincount(units, own) for own in (pulls, of_hits, of_others)))


def auc_interval_of(
    auc: float, pulls: np.ndarray, of_hits: np.ndarray, of_others: np.ndarray
) -> Interval:
    """The same, from how far each unit moves the AUC, and its shares of the hits and the others."""
    fewest = min(1 / np.square(own).sum() for own in (of_hits, of_others))
    variance = _inflation(max(1.0, fewest - 1)) * np.square(pulls).sum()
    measured = auc * (1 - auc) / variance if variance > 1e-24 else fewest
    # A few samples of the rarer kind, all ranked well, do not show that none is ranked badly.
    return binomial_interval(auc, float(min(max(measured, fewest), fewest**1.5 + fewest)))


def ratio_interval(
    parts: np.ndarray, wholes: np.ndarray, units: np.ndarray | None = None
) -> Interval | None:
    """The interval of the mean over some columns of `sum(parts) / sum(wholes)`, such as the IoU.

    Both are samples × columns, and no part exceeds its whole. None if there are no wholes.
    """
    totals = wholes.sum(0)
    if not totals.any():
        return None
    parts, wholes = (own[:, totals > 0] / totals[totals > 0] for own in (parts, wholes))
    ratios = parts.sum(0)
    ratio = min(1.0, float(ratios.mean()))
    sizes = wholes.mean(1)
    pulls = (parts - ratios * wholes).mean(1)
    mean = weighted_mean(ratio + pulls / np.maximum(sizes, 1e-300), units, sizes)
    variance = _inflation(mean.freedom) * mean.error**2
    measured = ratio * (1 - ratio) / variance if variance > 1e-24 else mean.units
    return binomial_interval(ratio, max(measured, mean.units))
