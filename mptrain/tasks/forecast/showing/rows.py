"""Forecasts as `predict` writes them: a row for each series and step."""

import numpy as np

from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns
from mptrain.tasks.forecast.model.forecaster import Forecast
from mptrain.tasks.forecast.reading.closures import future_steps, open_steps
from mptrain.tasks.forecast.reading.history import History
from mptrain.tasks.forecast.reading.keys import typed
from mptrain.tasks.forecast.reading.layout import RESULTS, Layout


def written(
    history: History, layout: Layout, forecast: Forecast
) -> tuple[PredictionBatch, Columns]:
    """The forecasts as an array, and as the columns of a table."""
    is_open = open_steps(history, layout)
    with np.errstate(over="ignore"):  # The batch refuses an infinity.
        results = [own[is_open].astype(np.float32) for own in forecast if own is not None]
    batch = PredictionBatch(None, results[0][:, None])
    if results[1:]:
        batch.ends = results[1][:, None], results[2][:, None]
    series = np.nonzero(is_open)[0]
    moments = layout.clock.moments_of(future_steps(history, layout), history.anchors[:, None])
    columns: Columns = [(name, typed(cells)[series]) for name, cells in history.keys.items()]
    columns += zip(layout.time, layout.clock.cells(moments[is_open]), strict=True)
    return batch, columns + list(zip(RESULTS, results, strict=False))
