"""The networks' training data: windows that are drawn afresh in each epoch."""

import numpy as np
from numpy.typing import NDArray

from mptrain.data.arrays.access import Array, LazyArray
from mptrain.net import rng
from mptrain.runtime.cache import load_kernel
from mptrain.runtime.threads import map_blocks
from mptrain.tasks.forecast.cuts import Cuts, outcomes
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.model.layout import Layout
from mptrain.tasks.forecast.model.windows import KERNEL, windows_at
from mptrain.tasks.forecast.panel import Panel

Floats = NDArray[np.float32]

# The chance of a cut falls with its age, to a half at so many horizons before the series' end.
HALF_LIFE = 4.0
# With few cuts in all, older ones count too.
ENOUGH_CUTS = 20_000
# A window is drawn only with so many values before it, if its series allows.
LEAST_HISTORY = 6
# A thread makes so many inputs and targets at a time.
BLOCK_VALUES = 2**17


class Draws:
    """Windows and their targets, from a panel's series.

    A sample's id alone decides its series, its cut and its view. A long series is drawn no more
    often than a short one.
    """

    def __init__(self, panel: Panel, layout: Layout, seed: int) -> None:
        load_kernel(KERNEL)  # Before the threads need it.
        self.panel = panel
        self.layout = layout
        self._widths = {"x": layout.width, "y": layout.horizon}
        self._lengths = lengths = panel.lengths
        least = np.clip(lengths // 2, 1, max(LEAST_HISTORY, layout.window // 2))
        self._choices = np.maximum(lengths - least, 0)
        # A series with few cuts would have each of them drawn far too often.
        usual = max(1.0, min(layout.horizon, float(self._choices.max())))
        self._totals = np.cumsum(np.minimum(self._choices / usual, 1.0))
        self._half_life = max(HALF_LIFE * layout.horizon, ENOUGH_CUTS / len(panel))
        self._key = rng.stream_key(seed, "(windows)")
        self._kept: tuple[Integers, dict[str, Floats]] | None = None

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
        """The arrays `x` and `y`."""
        layout = self.layout
        arrays = {name: np.empty((len(ids), own), np.float32) for name, own in self._widths.items()}
        size = max(1, BLOCK_VALUES // (layout.width + layout.horizon))

        def fill(start: int) -> None:
            rows = slice(start, start + size)
            cuts, views = self.cuts(ids[rows])
            windows = windows_at(self.panel, cuts, layout, views)
            arrays["x"][rows] = windows.inputs
            arrays["y"][rows] = windows.targets(outcomes(self.panel, cuts))

        map_blocks(fill, range(0, len(ids), size))
        return arrays

    def take(self, name: str, ids: Integers) -> Floats:
        """One of the samples' arrays. Both are asked for in turn, so the other one is kept."""
        kept = self._kept
        if kept and name in kept[1] and np.array_equal(kept[0], ids):
            arrays = dict(kept[1])
        else:
            arrays = self.samples(ids)
        found = arrays.pop(name)
        self._kept = ids.copy(), arrays
        return found

    def arrays(self, count: int) -> dict[str, Array]:
        """The arrays of a data set with so many samples in an epoch."""
        widths = self._widths.items()
        return {name: DrawnArray(self, name, (count, 1, 1, own)) for name, own in widths}


class DrawnArray(LazyArray):
    constant = False
    dtype = np.dtype(np.float32)

    def __init__(self, draws: Draws, name: str, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._draws = draws
        self._name = name

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        out[:, 0, 0] = self._draws.take(self._name, ids)
