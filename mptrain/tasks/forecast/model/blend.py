"""The weights of the networks and of the local models in a forecast."""

import itertools
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mptrain.data.arrays.access import spread
from mptrain.runtime.integers import ceil_div
from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.panel import Panel, ranges
from mptrain.tasks.forecast.scores import Values

NETWORKS = "networks"
MEMBERS = (NETWORKS, "ets", "theta", "naive")
# A weight is a multiple of this.
STEP = 0.05
# The networks' weight before any backtest grows from none to the most, between so many
# independent horizons of history, which are counted in a sample of the series.
FEW_HORIZONS, MANY_HORIZONS = 3, 500
MOST_PRIOR = 0.6
MEASURED_SERIES = 2_000
# Moving the weights a distance d must save this share of the error times d squared: the first
# part for any number of cuts, since one period may be unlike the next, and the second for one cut.
STIFFNESS = 0.15
STIFFNESS_OF_ONE = 6.0
# The share of the cuts, those with the largest errors, that count as less.
OUTLYING = 0.03

Weights = dict[str, float]


class Parts(NamedTuple):
    """What all models have made of N cuts."""

    forecasts: dict[str, Values]  # N × horizon.
    spreads: Values  # N × horizon: how far a history like this one usually moves in so many steps.
    sparseness: Values  # N × 1: from 0 to 1, how far the series counts as mostly zero.
    lengths: Integers  # N × 1.

    @property
    def is_sparse(self) -> NDArray[np.bool_]:
        return self.sparseness > 0.5

    def take(self, rows: Integers) -> "Parts":
        forecasts = {name: values[rows] for name, values in self.forecasts.items()}
        return Parts(forecasts, self.spreads[rows], self.sparseness[rows], self.lengths[rows])

    @classmethod
    def joined(cls, parts: list[Self]) -> "Parts":
        names = parts[0].forecasts
        forecasts = {name: np.concatenate([own.forecasts[name] for own in parts]) for name in names}
        _, *others = zip(*parts, strict=True)
        return Parts(forecasts, *map(np.concatenate, others))

    def blended(self, weights: Weights) -> Values:
        """The forecasts. A mostly-zero series gets a mean, since its median is a useless 0."""
        dense = sum(weight * self.forecasts[name] for name, weight in weights.items())
        sparse = self.forecasts["sparse"]
        return np.asarray(dense + self.sparseness * (sparse - dense))


def independent_horizons(panel: Panel, cuts: Cuts) -> float:
    """How many stretches of a horizon those histories are worth, of series that move apart.

    Forty shops that share every boom and slump teach the networks little more than a few would.
    """
    some = spread(len(cuts.series), MEASURED_SERIES)
    series, lengths = cuts.series[some], cuts.lengths[some]
    lag = ceil_div(panel.horizon, panel.season) * panel.season
    counts = np.maximum(lengths - lag, 0)
    earlier = ranges(panel.offsets[series], counts)
    changes = np.nan_to_num(panel.values[earlier + lag] - panel.values[earlier])
    owners = np.repeat(np.arange(len(series)), counts)

    def centred(values: Values) -> Values:
        return np.asarray(values - np.bincount(owners, values)[owners] / counts[owners])

    turns = centred(np.sign(centred(changes)))
    _, steps = np.unique(ranges(panel.starts[series], counts), return_inverse=True)
    # The design effect: the variance of the series' sum, over the sum of their variances.
    effect = np.square(np.bincount(steps, turns)).sum() / max(np.square(turns).sum(), 1)
    return float(lengths.sum() / panel.horizon / max(effect, 1))


def prior_weights(horizons: float) -> Weights:
    """The weights for a collection of so many independent horizons, before any backtest."""
    ends = np.log([FEW_HORIZONS, MANY_HORIZONS])
    share = float(np.interp(np.log(horizons), ends, [0, MOST_PRIOR]))
    networks = STEP * round(share / STEP)
    return _named(np.array([networks, 1 - networks, 0, 0]))


def fitted_weights(prior: Weights, parts: Parts, truth: Values, scales: Values) -> Weights:
    """The weights near the prior's that have the least MASE on these cuts, or nearly so."""
    is_scored = ~np.isnan(truth) & (scales[:, None] > 0) & (parts.sparseness < 1)
    rows = np.nonzero(is_scored)[0]
    if not len(rows):
        return prior
    errors = np.array([(parts.forecasts[name] - truth)[is_scored] for name in MEMBERS])
    errors /= scales[rows]
    start = np.array([prior[name] for name in MEMBERS])
    _, rows, counts = np.unique(rows, return_inverse=True, return_counts=True)
    sizes = np.bincount(rows, abs((start[:, None] * errors).sum(0))) / counts
    limit = np.quantile(sizes, 1 - OUTLYING, method="higher")
    errors *= np.where(sizes > limit, limit / np.maximum(sizes, 1e-300), 1)[rows]
    blended = (start[:, None] * errors).sum(0)
    stiffness = abs(blended).mean() * (STIFFNESS + STIFFNESS_OF_ONE / len(sizes))

    def cost(weights: Values, errors: Values) -> float:
        return float(abs(errors).mean() + stiffness * np.square(weights - start).sum() / 2)

    weights = start
    units = STEP * np.eye(len(MEMBERS))
    while True:
        least = cost(weights, blended)
        best = None
        for giver, taker in itertools.permutations(range(len(MEMBERS)), 2):
            if weights[giver] < STEP / 2:
                continue
            moved = weights + units[taker] - units[giver]
            moved_errors = blended + STEP * (errors[taker] - errors[giver])
            if (own := cost(moved, moved_errors)) < least * (1 - 1e-9):
                least = own
                best = moved, moved_errors
        if best is None:
            return _named(weights)
        weights, blended = best


def _named(weights: Values) -> Weights:
    return {name: abs(round(own, 2)) for name, own in zip(MEMBERS, weights.tolist(), strict=True)}
