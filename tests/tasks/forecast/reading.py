"""Reads tables of series as `train` and `predict` do, without a model."""

import numpy as np
import pandas as pd

from mptrain.data.preprocessing import ReadOptions
from mptrain.tasks.forecast.model.forecaster import Forecast
from mptrain.tasks.forecast.options import ForecastOptions
from mptrain.tasks.forecast.reading import more
from mptrain.tasks.forecast.reading.learn import learn_series
from mptrain.tasks.forecast.showing.rows import written


def frame(times, keys="a", **columns):
    """A row for each key and time. `y` counts the rows from 100."""
    table = pd.DataFrame([(key, time) for key in keys for time in times], columns=["key", "t"])
    return table.assign(**{"y": 100.0 + np.arange(len(table))} | columns)


def learn(table, **settings):
    own = {key: settings.pop(key) for key in ForecastOptions.__struct_fields__ if key in settings}
    own = {"time": "t", "series": "key", "horizon": 2} | own
    return learn_series(table, ReadOptions(target="y", **settings), ForecastOptions(**own))


def new_rows(data, table):
    return more.read_more(table, data.layout, data.history, ReadOptions())


def updated(data, table):
    return more.updated(new_rows(data, table), data.history, data.layout)


def future(data, history=None):
    """The columns that `predict` would write, as lists."""
    history = history or data.history
    zeros = np.zeros((len(history), data.layout.horizon))
    return {
        name: cells.tolist() for name, cells in written(history, data.layout, Forecast(zeros))[1]
    }
