"""MASE, the weighted absolute error and coverage, with their 95% intervals.

Forecasts and truths are N × horizon, with a row for each cut. A truth of NaN is not scored.
"""

import numpy as np
from numpy.typing import NDArray

from mptrain.inference.uncertainty import Interval, mean_interval, share_interval
from mptrain.tasks.forecast.cuts import Cuts, mase_scales, seasonal_naive
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.panel import Panel

Values = NDArray[np.float64]

# With fewer series than this, an error bar counts cuts, and with fewer cuts, parts of the horizon.
MIN_UNITS = 4


class Scorer:
    """Scores forecasts from some cuts against `truth`, which has at least one number."""

    def __init__(self, panel: Panel, cuts: Cuts, truth: Values) -> None:
        self.naive = seasonal_naive(panel, cuts)
        self._is_scored = ~np.isnan(truth)
        self._truth = truth[self._is_scored]
        rows, steps = np.nonzero(self._is_scored)
        series = cuts.series[rows]
        self._units = _units(series, rows, steps)
        # A constant history has no scale. If all are constant, MASE is the absolute error.
        scales = mase_scales(panel, cuts)[rows]
        self._has_scale = ~np.isnan(scales)
        if not self._has_scale.any():
            scales = np.ones(len(rows))
            self._has_scale = ~self._has_scale
        self._scales = scales[self._has_scale]
        scaled_series = series[self._has_scale]
        self._weights = 1 / np.bincount(scaled_series)[scaled_series]

    def mase(self, forecasts: Values) -> float:
        """The mean over the series of their absolute errors, each divided by its cut's scale."""
        return float(np.average(self._scaled_errors(forecasts), weights=self._weights))

    def scores(self, forecasts: Values) -> dict[str, float]:
        """`mase` and `wape`, each also with `_low`, `_high` and `_naive`, for seasonal naive.

        There is no `wape`, the sum of the absolute errors over that of the truths, if all are 0.
        """
        units = self._units[self._has_scale]
        interval = mean_interval(self._scaled_errors(forecasts), units, self._weights)
        scores = {"mase": self.mase(forecasts), **interval.facts("mase")}
        scores["mase_naive"] = self.mase(self.naive)
        sizes = abs(self._truth)
        if not sizes.any():
            return scores
        errors = self._errors(forecasts)
        wape = float(errors.sum() / sizes.sum())
        # To first order, a ratio varies as the mean of these does.
        low, high = mean_interval(wape + (errors - wape * sizes) / sizes.mean(), self._units)
        scores |= {"wape": wape, **Interval(max(low, 0.0), high).facts("wape")}
        return scores | {"wape_naive": float(self._errors(self.naive).sum() / sizes.sum())}

    def coverage(self, lower: Values, upper: Values) -> dict[str, float]:
        """`coverage`, the share of the truths within their bounds, with `_low` and `_high`."""
        hits = (lower[self._is_scored] <= self._truth) & (self._truth <= upper[self._is_scored])
        interval = share_interval(hits, self._units)
        return {"coverage": float(hits.mean()), **interval.facts("coverage")}

    def _errors(self, forecasts: Values) -> Values:
        return np.asarray(abs(forecasts[self._is_scored] - self._truth))

    def _scaled_errors(self, forecasts: Values) -> Values:
        return self._errors(forecasts)[self._has_scale] / self._scales


def _units(series: Integers, rows: Integers, steps: Integers) -> Integers:
    """The group of each error. Those of one group go together, so they count as one."""
    for units in (series, rows):
        if np.count_nonzero(np.bincount(units)) >= MIN_UNITS:
            return units
    parts = -(-MIN_UNITS // len(np.unique(rows)))
    return np.asarray(rows * parts + steps * parts // (steps.max() + 1))
