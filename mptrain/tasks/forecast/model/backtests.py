"""Rolling backtests: forecasts from earlier cuts, scored on what followed."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.runtime.integers import ceil_div
from mptrain.tasks.forecast.cuts import Cuts, mase_scales, outcomes
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.model.blend import Parts, Weights, fitted_weights
from mptrain.tasks.forecast.model.intervals import Calibration
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.scores import Scorer, Values

# There are as many origins as give so many cuts, within these limits.
WANTED_CUTS = 600
MIN_ORIGINS, MAX_ORIGINS = 3, 40
# Together they take at most this share of the usual history, unless there is only one.
HELD_SHARE = 0.4
# Of a larger collection, evenly spaced series are tested.
MAX_CUTS = 30_000
MAX_FORECAST_VALUES = 2**19
MAX_HISTORY_VALUES = 2**24
# A cut needs so many values more than a season before it, if the usual series has them.
LEAST_HISTORY = 3
TESTED_LEVEL = 0.9


class Plan(NamedTuple):
    """The origins, as steps before each series' own end, the earliest first; and their cuts.

    All series go back by the same steps. So a backtest knows as much of the others as a forecast.
    """

    shifts: Integers
    cuts: Cuts
    origins: Integers  # Each cut's place among the shifts.

    @classmethod
    def of(cls, panel: Panel) -> "Plan":
        """The plan for a panel in which some series has two values."""
        lengths = panel.lengths
        usual = max(2, _usual_length(lengths))
        wanted = min(max(ceil_div(WANTED_CUTS, len(panel)), MIN_ORIGINS), MAX_ORIGINS)
        count = min(wanted, int(HELD_SHARE * usual / panel.horizon))
        shifts = panel.horizon * np.arange(count, 0, -1)
        if not count:
            shifts = np.array([min(panel.horizon, usual // 2)])
        least = min(panel.season + LEAST_HISTORY, usual - int(shifts[0]))
        series = np.flatnonzero(lengths - shifts[-1] >= least)
        most = min(MAX_CUTS, MAX_FORECAST_VALUES // panel.horizon, MAX_HISTORY_VALUES // usual)
        series = series[spread(len(series), most // len(shifts))]
        histories = lengths[series] - shifts[:, None]
        origins, places = np.nonzero(histories >= least)
        return cls(shifts, Cuts(series[places], histories[origins, places]), origins)

    def training_cuts(self, panel: Panel) -> Cuts:
        """The histories that end at the first origin, of the series that have begun by then."""
        lengths = panel.lengths - self.shifts[0]
        series = np.flatnonzero(lengths > 0)
        return Cuts(series, lengths[series])

    def describe(self) -> str:
        series = len(np.unique(self.cuts.series))
        origins = f"{len(self.shifts)} origins" if len(self.shifts) > 1 else "one origin"
        return f"backtests from {origins} in the last {self.shifts[0]:,} steps of {series:,} series"


class Findings(NamedTuple):
    scores: dict[str, Any]  # Under their keys in a run's result.
    weights: Weights
    calibration: Calibration


def _usual_length(lengths: Integers) -> int:
    """The length of the series that holds the middle value, if they lie in order of length."""
    rising = np.sort(lengths)
    return int(rising[np.searchsorted(rising.cumsum(), rising.sum() / 2)])


def judge(panel: Panel, plan: Plan, parts: Parts, prior: Weights) -> Findings:
    """Scores the backtests' forecasts, and learns the blend's weights and the intervals from them.

    Each origin is scored with the weights that only the origins before it suggest.
    """
    truth = outcomes(panel, plan.cuts)
    scales = mase_scales(panel, plan.cuts)
    forecasts = np.empty_like(truth)
    weights = prior
    for origin in range(len(plan.shifts)):
        rows = np.flatnonzero(plan.origins == origin)
        forecasts[rows] = parts.take(rows).blended(weights)
        past = np.flatnonzero(plan.origins <= origin)
        weights = fitted_weights(prior, parts.take(past), truth[past], scales[past])
    scorer = Scorer(panel, plan.cuts, truth)
    own = scorer.scores(forecasts)
    scores: dict[str, Any] = {f"val_error{end}": own[f"mase{end}"] for end in ("", "_low", "_high")}
    scores |= {f"val_{name}": score for name, score in own.items()}
    scores |= {f"val_{name}": own for name, own in _coverage(panel, plan, parts, forecasts).items()}
    digest = zlib.crc32(truth.tobytes(), zlib.crc32(np.stack(plan.cuts).tobytes(), panel.season))
    scores |= {"val_rows": f"{len(truth)}-{digest:08x}", "split": "time"}
    scores["split_reason"] = plan.describe()
    for name, weight in weights.items():
        mase = scorer.mase(parts.forecasts[name])
        scores |= {f"{name}_weight": weight, f"{name}_error": mase, f"{name}_loss": mase}
    return Findings(scores, weights, Calibration.of(parts, forecasts, truth))


def _coverage(panel: Panel, plan: Plan, parts: Parts, forecasts: Values) -> dict[str, float]:
    """The later origins' coverage, by intervals that only the earlier ones have calibrated.

    With one origin, every other series calibrates those of the rest.
    """
    is_early = plan.origins < (len(plan.shifts) + 1) // 2
    if is_early.all():
        is_early[1::2] = False
    early, late = np.flatnonzero(is_early), np.flatnonzero(~is_early)
    if not (len(early) and len(late)):
        return {}
    truth = outcomes(panel, plan.cuts)
    calibration = Calibration.of(parts.take(early), forecasts[early], truth[early])
    lower, upper = calibration.bounds(parts.take(late), forecasts[late], TESTED_LEVEL)
    scorer = Scorer(panel, Cuts(plan.cuts.series[late], plan.cuts.lengths[late]), truth[late])
    return scorer.coverage(lower, upper)
