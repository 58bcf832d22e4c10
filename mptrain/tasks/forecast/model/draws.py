"""The networks' training data: windows that are drawn afresh in each epoch."""

import numpy as np
from numpy.typing import NDArray

from mptrain.data.arrays.access import Array, LazyArray
from mptrain.net import rng
from mptrain.tasks.forecast.cuts import Cuts, outcomes
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.model.layout import Layout
from mptrain.tasks.forecast.model.windows import windows_at
from mptrain.tasks.forecast.panel import Panel

Floats = NDArray[np.float32]

# The chance of a cut falls with its age, to a half at so many horizons before the series' end.
HALF_LIFE = 4.0
# With few cuts in all, older ones count too.
ENOUGH_CUTS = 20_000
# A window is drawn only with so many values before it, if its series allows.
LEAST_HISTORY = 6


class Draws:
    """Windows and their targets, from a panel's series.

    A sample's id alone decides its series, its cut and its view. A long series is drawn no more
    often than a short one.
    """

    def __init__(self, panel: Panel, layout: Layout, seed: int) -> None:
        self.panel = panel
        self.layout = layout
        self._lengths = lengths = panel.lengths
        least = np.clip(lengths // 2, 1, max(LEAST_HISTORY, layout.window // 2))
        self._choices = np.maximum(lengths - least, 0)
        # A series with few cuts would have each of them drawn far too often.
        usual = max(1.0, min(layout.horizon, float(self._choices.max())))
        self._totals = np.cumsum(np.minimum(self._choices / usual, 1.0))
        self._half_life = max(HALF_LIFE * layout.horizon, ENOUGH_CUTS / len(panel))
        self._key = rng.stream_key(seed, "(windows)")
        self._last: tuple[Integers, dict[str, Floats]] | None = None

    def cuts(self, ids: Integers) -> tuple[Cuts, Integers]:
        """The samples' cuts and views."""
        bits = rng.draw(self._key, ids.astype(np.uint32), np.arange(3, dtype=np.uint32)[:, None])
        of_series, of_age, of_view = (bits + 0.5) / 2**32
        series = np.searchsorted(self._totals, of_series * self._totals[-1])
        reached = 1 - 0.5 ** (self._choices[series] / self._half_life)
        ages = (-self._half_life * np.log2(1 - of_age * reached)).astype(np.int64)
        lengths = np.maximum(self._lengths[series] - 1 - ages, 1)
        return Cuts(series, lengths), (of_view * len(self.layout.views)).astype(np.int64)

    def samples(self, ids: Integers) -> dict[str, Floats]:
        """The arrays `x` and `y`. Both are asked for in turn, so the last ones are kept."""
        last = self._last
        if last and np.array_equal(last[0], ids):
            return last[1]
        cuts, views = self.cuts(ids)
        windows = windows_at(self.panel, cuts, self.layout, views)
        arrays = {"x": windows.inputs, "y": windows.targets(outcomes(self.panel, cuts))}
        self._last = ids.copy(), arrays
        return arrays

    def arrays(self, count: int) -> dict[str, Array]:
        """The arrays of a data set with so many samples in an epoch."""
        widths = {"x": self.layout.width, "y": self.layout.horizon}
        return {name: DrawnArray(self, name, (count, 1, 1, own)) for name, own in widths.items()}


class DrawnArray(LazyArray):
    constant = False
    dtype = np.dtype(np.float32)

    def __init__(self, draws: Draws, name: str, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._draws = draws
        self._name = name

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        out[:, 0, 0] = self._draws.samples(ids)[self._name]
