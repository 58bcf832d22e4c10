"""Forecasts of seasonal naive, Theta, exponential smoothing and a model for sparse series."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mptrain.runtime.cache import load_kernel
from mptrain.runtime.integers import ceil_div
from mptrain.tasks.forecast.cuts import Cuts, seasonal_naive
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.local.fitting import NAMES, forecast_rows
from mptrain.tasks.forecast.local.rows import Matrix
from mptrain.tasks.forecast.local.smoothing import KERNEL
from mptrain.tasks.forecast.panel import Panel
from mptrain.training.run import Interrupted

# The models see about so many of the latest steps, or so many cycles of a season if that is more.
MAX_HISTORY = 1024
MAX_CYCLES = 6
# A thread takes histories with about so many values at a time. A forecast counts as that many.
CHUNK_VALUES = 2**16
FORECAST_VALUES = 8


def local_forecasts(
    panel: Panel, cuts: Cuts, threads: int = 1, interrupted: Callable[[], bool] = lambda: False
) -> dict[str, Matrix]:
    """N × horizon forecasts by `naive`, `theta`, `ets` and `sparse`.

    Each depends on its cut's history alone, and is not negative unless that history has been.
    """
    load_kernel(KERNEL)
    naive = seasonal_naive(panel, cuts)
    forecasts = np.empty((len(NAMES), *naive.shape))
    starts = panel.offsets[cuts.series, None]
    stops = starts + cuts.lengths[:, None]

    def forecast(chunk: tuple[int, Integers]) -> None:
        if interrupted():
            raise Interrupted
        width, rows = chunk
        places = stops[rows] + np.arange(-width, 0)
        values = np.where(places >= starts[rows], panel.values.take(places, mode="clip"), np.nan)
        is_one_gap = np.isnan(values).all(1)
        values[is_one_gap, -1] = naive[rows[is_one_gap], 0]
        forecasts[:, rows] = forecast_rows(values, panel.seasons, panel.horizon)

    with ThreadPoolExecutor(threads) as executor:
        list(executor.map(forecast, _chunks(panel, cuts)))
    return {"naive": naive, **dict(zip(NAMES, forecasts, strict=True))}


def _chunks(panel: Panel, cuts: Cuts) -> list[tuple[int, Integers]]:
    """Groups of cuts, each with the width to which its histories are padded or shortened.

    A width follows from a history's own length, with four of them in each doubling.
    """
    lengths = np.minimum(cuts.lengths, max(MAX_HISTORY, MAX_CYCLES * max(panel.seasons[:2])))
    _, bits = np.frexp(lengths)
    units = 2 ** np.maximum(bits - 3, 4)
    widths = ceil_div(lengths, units) * units
    chunks = []
    for width in np.unique(widths).tolist():
        rows = np.flatnonzero(widths == width)
        size = max(1, CHUNK_VALUES // (width + FORECAST_VALUES * panel.horizon))
        chunks += [(width, rows[start : start + size]) for start in range(0, len(rows), size)]
    return chunks
