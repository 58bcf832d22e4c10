"""Points from which series are forecast, with what a score needs to know of each."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.panel import Panel

# A change below this share of a series' size is the rounding of its values.
ROUNDING = 1e-12


class Cuts(NamedTuple):
    """N histories: the first `lengths[n]` values, at least one, of the series `series[n]`."""

    series: Integers
    lengths: Integers

    @classmethod
    def at_ends(cls, panel: Panel) -> Self:
        return cls(np.arange(len(panel)), panel.lengths)


def outcomes(panel: Panel, cuts: Cuts) -> NDArray[np.float64]:
    """N × horizon values that follow the cuts, with NaN in a gap and past a series' end."""
    places = (panel.offsets[cuts.series] + cuts.lengths)[:, None] + np.arange(panel.horizon)
    is_inside = places < panel.offsets[cuts.series + 1, None]
    return np.where(is_inside, panel.values.take(places, mode="clip"), np.nan)


def seasonal_naive(panel: Panel, cuts: Cuts) -> NDArray[np.float64]:
    """N × horizon forecasts: the latest value of each step's phase, or else the latest of all."""
    season = panel.season
    starts = panel.offsets[cuts.series]
    stops = starts + cuts.lengths
    phases = min(season, panel.horizon)
    forecasts = np.repeat(panel.values[_latest_places(panel)[stops - 1]], phases)
    places = (stops[:, None] - season + np.arange(phases)).ravel()
    waiting = np.arange(len(places) if season > 1 else 0)
    while len(waiting := waiting[places[waiting] >= starts[waiting // phases]]):
        values = panel.values[places[waiting]]
        is_gap = np.isnan(values)
        forecasts[waiting[~is_gap]] = values[~is_gap]
        waiting = waiting[is_gap]
        places[waiting] -= season
    return forecasts.reshape(-1, phases)[:, np.arange(panel.horizon) % season]


def mase_scales(panel: Panel, cuts: Cuts) -> NDArray[np.float64]:
    """Each history's mean absolute change over a season, by which MASE divides.

    One that shows no such change takes that from value to value. A constant one has NaN.
    """
    values = panel.values
    starts = panel.offsets[cuts.series]
    stops = starts + cuts.lengths
    least = ROUNDING * _means(abs(values), starts, stops)
    scales = _means(abs(values - np.roll(values, panel.season)), starts + panel.season, stops)
    lacking = ~(scales > least)
    if lacking.any():
        changes = abs(values - np.roll(values[_latest_places(panel)], 1))
        scales[lacking] = _means(changes, starts[lacking] + 1, stops[lacking])
    return np.where(scales > least, scales, np.nan)


def _latest_places(panel: Panel) -> Integers:
    """For each place in the values, the last one up to it that is no gap."""
    return np.maximum.accumulate(np.where(np.isnan(panel.values), 0, np.arange(len(panel.values))))


def _means(values: NDArray[np.float64], starts: Integers, stops: Integers) -> NDArray[np.float64]:
    """The mean of each run's numbers, or NaN. Running totals would lose small series by large."""
    is_number = ~np.isnan(values)
    # In this order, the stretches between the runs, which `reduceat` sums too, do not overlap.
    order = np.argsort(starts, kind="stable")
    bounds = np.stack([np.minimum(starts, stops), stops], 1)[order].ravel()
    sums, counts = (
        np.add.reduceat(np.append(np.where(is_number, own, 0.0), 0.0), bounds)[::2]
        for own in (values, 1.0)
    )
    means = np.empty(len(starts))
    means[order] = sums / np.where(counts > 0, counts, np.nan)
    return np.where(starts < stops, means, np.nan)
