"""How far forecasts miss, as the backtests have shown it: by step, and by each series' scale."""

import functools
import math
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from mptrain.inference.distributions import t_quantile
from mptrain.tasks.forecast.model.blend import NETWORKS, Parts
from mptrain.tasks.forecast.scores import Values

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995)
# Where backtests are few, errors are taken to follow Student's distribution with this freedom.
# The mean of its absolute value is 1.
FREEDOM = 4
# A quantile counts half if so many independent errors lie beyond it.
ENOUGH_ERRORS = 8
# The growth of the errors with the step counts half if it is measured on so many cuts.
ENOUGH_CUTS = 10
# A series' own spread takes over from the usual one as its history grows by so many values.
SHORT_HISTORY = 4
USUAL_SPREAD = 0.2
# Later errors are a little larger than the backtests', and a few backtests are a poor guide.
WIDENING = 1.02
WIDENING_OF_ONE = 0.35
MAX_ERROR = 20.0

Quantiles = Annotated[tuple[float, ...], Meta(min_length=len(LEVELS), max_length=len(LEVELS))]


class Misses(Struct, frozen=True, forbid_unknown_fields=True):
    """The absolute error at step h, in spreads, is h to the `power` times one with `quantiles`."""

    power: float
    quantiles: Quantiles  # At `LEVELS`.

    @classmethod
    def of(cls, errors: Values) -> Self:
        """From N × horizon absolute errors in spreads, with NaN for unknown ones."""
        is_known = ~np.isnan(errors)
        cuts = int(is_known.any(1).sum())
        steps = np.arange(1, errors.shape[1] + 1)
        power = _power(errors, steps) * cuts / (cuts + ENOUGH_CUTS)
        known = (errors / steps**power)[is_known]
        # The errors of one cut go together.
        worth = float(np.sqrt(is_known.sum(1)).sum())
        size = (worth * np.minimum(known, MAX_ERROR).mean() + 1) / (worth + 1) if cuts else 1.0
        quantiles = size * _shapes()
        if cuts:
            beyond = worth * (1 - np.array(LEVELS))
            trust = beyond / (beyond + ENOUGH_ERRORS)
            quantiles += trust * (np.quantile(known, LEVELS) - quantiles)
        widening = WIDENING + WIDENING_OF_ONE / (cuts + 1)
        return cls(power, tuple(np.maximum.accumulate(widening * quantiles).tolist()))

    def margins(self, level: float, horizon: int) -> Values:
        """For each step, the spreads within which that share of the errors lies."""
        shape = _shape(level)
        shapes = _shapes()
        quantile = float(np.interp(shape, [0, *shapes], [0, *self.quantiles]))
        return np.arange(1, horizon + 1) ** self.power * quantile * max(1, shape / shapes[-1])


class Calibration(Struct, frozen=True, forbid_unknown_fields=True):
    """What turns a forecast's spreads into an interval."""

    usual_spread: float  # As a share of the forecast, for a series that is too short to tell.
    dense: Misses
    sparse: Misses

    @classmethod
    def of(cls, parts: Parts, forecasts: Values, truth: Values) -> Self:
        sizes = abs(forecasts).mean(1)
        spreads = parts.spreads.mean(1)
        tells = (sizes > 0) & (spreads > 0)
        usual = float(np.median(spreads[tells] / sizes[tells])) if tells.any() else USUAL_SPREAD
        spreads = _spreads(parts, forecasts, usual)
        is_sparse = parts.is_sparse[:, 0]
        errors = abs(forecasts - truth)
        # An interval of theirs holds all from 0 to the forecast, whatever its margin.
        errors[parts.is_sparse & (np.sign(truth) * np.sign(truth - forecasts) <= 0)] = 0
        errors /= np.where(spreads > 0, spreads, np.nan)
        return cls(usual, Misses.of(errors[~is_sparse]), Misses.of(errors[is_sparse]))

    def bounds(self, parts: Parts, forecasts: Values, level: float) -> Values:
        """2 × N × horizon lower and upper bounds. Those of a mostly-zero series include 0."""
        horizon = forecasts.shape[1]
        dense, sparse = (own.margins(level, horizon) for own in (self.dense, self.sparse))
        spreads = _spreads(parts, forecasts, self.usual_spread)
        margins = np.where(parts.is_sparse, sparse, dense) * spreads
        held = np.where(parts.is_sparse, 0, forecasts)
        lower = np.minimum(forecasts - margins, held)
        return np.stack([lower, np.maximum(forecasts + margins, held)])


def _spreads(parts: Parts, forecasts: Values, usual: float) -> Values:
    """The history's own spreads, and more where the networks and the smoothing disagree."""
    distances = abs(parts.forecasts[NETWORKS] - parts.forecasts["ets"]).mean(1, keepdims=True)
    least = usual * abs(forecasts) * np.exp(np.maximum((1 - parts.lengths) / SHORT_HISTORY, -16))
    return np.maximum(parts.spreads + (1 - parts.sparseness) * distances, least)


def _power(errors: Values, steps: np.ndarray) -> float:
    """The slope of the mean error against the step, with both on a logarithmic scale."""
    counts = (~np.isnan(errors)).sum(0)
    totals = np.nansum(np.minimum(errors, MAX_ERROR), 0)
    is_seen = totals > 0
    if is_seen.sum() < 2:
        return 0.0
    x = np.log(steps[is_seen])
    x -= x.mean()
    slope = (x * np.log(totals[is_seen] / counts[is_seen])).sum() / np.square(x).sum()
    return float(np.clip(slope, -0.5, 1.0))


def _shape(level: float) -> float:
    return t_quantile(max((1 + level) / 2, math.nextafter(0.5, 1)), FREEDOM)


@functools.cache
def _shapes() -> Values:
    return np.array([_shape(level) for level in LEVELS])
