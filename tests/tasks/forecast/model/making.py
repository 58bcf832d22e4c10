"""Drawn series, and runs on them."""

import numpy as np
import pandas as pd

import mptrain
from tests.training.runs import run


def monthly(count, length, seed=0, noise=0.05):
    """Count × length values that grow and have a season, each row of its own size."""
    random = np.random.default_rng(seed)
    shape = (count, length)
    walks = random.normal(0.004, 0.01, shape).cumsum(1)
    seasons = 0.3 * np.sin(2 * np.pi * (np.arange(length) / 12 + random.random((count, 1))))
    sizes = random.normal(5, 2, (count, 1))
    return np.exp(sizes + walks + seasons + random.normal(0, noise, shape))


def long_table(values, step="MS", **columns):
    """A row for each cell of the matrices."""
    count, length = values.shape
    times = pd.date_range("2001-01-01", periods=length, freq=step)
    table = {"key": np.repeat([f"s{n:04}" for n in range(count)], length)}
    table |= {"t": np.tile(times, count), "y": values.ravel()}
    return pd.DataFrame(table | {name: cells.ravel() for name, cells in columns.items()})


def train(table, out, hooks=None, **settings):
    """A run in this thread, on a file beside its folder."""
    path = out.parent / "table.csv"
    table.to_csv(path, index=False)
    own = {"task": "forecast", "target": "y", "time": "t", "series": "key"}
    return run(hooks, data=path, out=out, **own | settings)


def predicted(out, data=None, interval=0.9):
    """The forecasts and their bounds, each as series × horizon."""
    table = mptrain.load(out, workers=1).predict_table(data, interval=interval)
    count = len(set(table["key"]))
    return [np.reshape(table[name], (count, -1)) for name in ("prediction", "lower", "upper")]


def relative_error(forecasts, truth):
    return float((abs(forecasts - truth).mean(1) / abs(truth).mean(1)).mean())
