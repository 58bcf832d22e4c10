"""The networks' inputs at some cuts, and the way between their units and the series' own."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from mptrain.runtime.cache import load_kernel
from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.kernels import window_contract as words
from mptrain.tasks.forecast.model.layout import HARMONICS, Layout
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.scores import Values

KERNEL = "mptrain.tasks.forecast.kernels.windows:windows"
SCRATCH_ARRAYS = 5
# Targets and outputs are clipped at so many times the scale, and fixed numbers at deviations.
MAX_SCALES = 100.0
MAX_DEVIATIONS = 4.0
# In a logarithmic view, a forecast is at most e to this power from its base.
MAX_LOG_CHANGE = 3.0


class Windows(NamedTuple):
    """N windows. A network's output is in `scales` from `bases`, which are N × horizon.

    Where `shifts` is a number, all of these are of the logarithm of the values plus that number.
    """

    inputs: NDArray[np.float32]
    bases: Values
    scales: Values  # 0 for a window that is constant.
    step_changes: Values
    shifts: Values

    def targets(self, outcomes: Values) -> NDArray[np.float32]:
        """What the networks should give, with NaN where there is nothing to learn."""
        is_log = ~np.isnan(self.shifts)
        values = outcomes.copy()
        values[is_log] = np.log(np.maximum(outcomes[is_log], 0) + self.shifts[is_log, None])
        scales = np.where(self.scales > 0, self.scales, np.nan)
        scaled = (values - self.bases) / scales[:, None]
        return np.clip(scaled, -MAX_SCALES, MAX_SCALES).astype(np.float32)

    def forecasts(self, outputs: NDArray[np.float32]) -> Values:
        """The values that the networks' outputs stand for."""
        is_log = ~np.isnan(self.shifts)
        changes = outputs * self.scales[:, None]
        values = self.bases + changes
        logarithms = self.bases[is_log] + changes[is_log].clip(-MAX_LOG_CHANGE, MAX_LOG_CHANGE)
        values[is_log] = np.exp(logarithms) - self.shifts[is_log, None]
        return values

    def spreads(self, forecasts: Values, lag: int) -> Values:
        """The usual change over each step's distance, in the series' units.

        A scale is the mean of the changes over one step and over `lag`, and a power law joins them.
        """
        near = np.maximum(self.step_changes, self.scales / lag)
        growth = np.divide(2 * self.scales - near, near, np.ones(len(near)), where=near > 0)
        powers = np.log(np.maximum(growth, 1)) / np.log(max(lag, 2))
        steps = np.arange(1, forecasts.shape[1] + 1)
        spreads = near[:, None] * steps ** np.minimum(powers, 1)[:, None]
        sizes = np.where(np.isnan(self.shifts)[:, None], 1, forecasts + self.shifts[:, None])
        return np.asarray(spreads * sizes)


def windows_at(panel: Panel, cuts: Cuts, layout: Layout, views: Integers) -> Windows:
    """The window before each cut, in the view with that place among the layout's."""
    count = len(views)
    inputs = np.empty((count, layout.width), np.float32)
    bases = np.empty((count, layout.horizon))
    units = np.empty((count, words.UNIT_WORDS))
    main = layout.seasons[0]
    # A year of days falls on other weekdays each time, so its profile is smoothed over a week.
    seasons = [(period, main // 2 if period % main else 0) for period in layout.seasons]
    room = max(view.reach for view in layout.views) + 1
    load_kernel(KERNEL)(
        values=np.ascontiguousarray(panel.values),
        starts=panel.offsets[cuts.series],
        lengths=np.ascontiguousarray(cuts.lengths),
        views=np.array([astuple(view) for view in layout.views], np.float64)[views],
        count=count,
        seasons=np.array(seasons, np.int64),
        season_count=len(seasons),
        window=layout.window,
        horizon=layout.horizon,
        shown=layout.shown,
        lag=layout.lag,
        scratch=np.empty(SCRATCH_ARRAYS * room),
        room=room,
        inputs=inputs,
        stride=layout.width,
        baselines=bases,
        units=units,
    )
    own_view = views[:, None] == np.arange(len(layout.views))
    others = [own_view, _calendar(panel, cuts, layout), _fixed(panel, cuts.series, layout)]
    np.concatenate(others, axis=1, out=inputs[:, layout.series_width :])
    parts = (words.SCALE, words.STEP_CHANGE, words.SHIFT)
    return Windows(inputs, bases, *(units[:, part] for part in parts))


def _calendar(panel: Panel, cuts: Cuts, layout: Layout) -> NDArray[np.float32]:
    """Waves of the first forecast step's phase in each cycle."""
    steps, places = np.unique(panel.starts[cuts.series] + cuts.lengths, return_inverse=True)
    phases = panel.grid.phases(steps)[:, layout.cycles].astype(np.float64)
    angles = [2 * np.pi * (harmonic + 1) * phases for harmonic in range(HARMONICS)]
    waves = np.hstack([wave(each) for each in angles for wave in (np.sin, np.cos)])
    return np.asarray(0.5 * waves.astype(np.float32)[places])


def _fixed(panel: Panel, series: Integers, layout: Layout) -> NDArray[np.float32]:
    columns, codes = np.array(layout.categories, np.int64).reshape(-1, 2).T
    is_in_category = panel.categories[series[:, None], columns] == codes
    places, means, deviations = np.array(layout.numbers).reshape(-1, 3).T
    standard = (panel.fixed[series[:, None], places.astype(np.int64)] - means) / deviations
    numbers = np.nan_to_num(standard).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    return np.hstack([is_in_category, 0.5 * numbers], dtype=np.float32)
