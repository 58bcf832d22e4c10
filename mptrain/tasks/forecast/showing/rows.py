"""Forecasts as `predict` writes them: a row for each series and step."""

import numpy as np
from numpy.typing import NDArray

from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.model.forecaster import Forecast
from mptrain.tasks.forecast.reading.history import History
from mptrain.tasks.forecast.reading.keys import typed
from mptrain.tasks.forecast.reading.layout import Layout

RESULTS = ("prediction", "lower", "upper")


def future_moments(history: History, layout: Layout) -> Integers:
    """The S × horizon moments that are forecast."""
    steps = history.bounds[1][:, None] + np.arange(layout.horizon)
    return layout.clock.moments_of(steps, history.anchors[:, None])


def batch_of(forecast: Forecast) -> PredictionBatch:
    @np.errstate(over="ignore")  # The batch refuses an infinity.
    def column(values: NDArray[np.float64]) -> NDArray[np.float32]:
        return values.astype(np.float32).reshape(-1, 1)

    batch = PredictionBatch(None, column(forecast.prediction))
    if forecast.lower is not None and forecast.upper is not None:
        batch.ends = column(forecast.lower), column(forecast.upper)
    return batch


def columns_of(history: History, layout: Layout, batch: PredictionBatch) -> Columns:
    keys = [(name, np.repeat(typed(own), layout.horizon)) for name, own in history.keys.items()]
    times = layout.clock.cells(future_moments(history, layout).ravel())
    results = zip(RESULTS, (batch.outputs, *(batch.ends or ())), strict=False)
    return [*keys, (layout.time, times), *((name, own[:, 0]) for name, own in results)]
