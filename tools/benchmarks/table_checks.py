"""The defaults on texts, on a forecast, with a wild cell, and on more and more rows."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import mptrain
from tools.benchmarks.reading import Usage
from tools.benchmarks.table import Table
from tools.benchmarks.tables import train

GROWTH_ROWS = (100_000, 1_000_000)
NOTE = "Whole commands on one worker. MB is the peak resident memory of the largest process."


def _rmse(run: Path, frame: pd.DataFrame, target: str) -> float:
    predictions = mptrain.load(run, workers=1).predict(frame)[:, 0]
    return float(np.sqrt(np.mean(np.square(predictions - frame[target]))))


def _add(table: Table, check: str, measure: str, value: float, usage: Usage) -> None:
    row = {"check": check, "measure": measure, "value": f"{value:.4f}"}
    table.add(row | {"CPU s": usage.cpu_seconds, "MB": usage.megabytes})


def line(rows: int, seed: int) -> pd.DataFrame:
    a, b = np.random.default_rng(seed).normal(size=(2, rows))
    return pd.DataFrame({"a": a, "b": b, "y": 3 * a + b})


def friedman(rows: int, seed: int) -> pd.DataFrame:
    """Friedman's first function, a shop for each 20 rows, and noise with a deviation of 1."""
    random = np.random.default_rng(seed)
    x = random.random((10, rows))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    shops = random.integers(rows // 20, size=rows)
    frame = pd.DataFrame(x.T.round(5)).add_prefix("x")
    frame["shop"] = pd.Series(shops).map("shop {}".format)
    return frame.assign(y=(y + np.sin(shops) + random.normal(size=rows)).round(4))


def checks(flags: argparse.Namespace, folder: Path) -> Table:
    table = Table(NOTE)
    more = flags.flags.split()
    data = folder / "train.csv"
    run = folder / "run"

    usage = train(flags.data / "banking" / "train.csv", "category", run, *more)
    error = mptrain.load(run).evaluate(flags.data / "banking" / "test.csv")["error"]
    _add(table, "banking", "accuracy", 1 - error, usage)

    demand = pd.read_csv(flags.data / "tables14" / "vic_elec.csv")
    later = demand["Time"] >= "2014"
    demand[~later].to_csv(data, index=False)
    usage = train(data, "Demand", run, *more)
    error = _rmse(run, demand[later], "Demand") / demand["Demand"].std()
    _add(table, "vic_elec, 2014", "RMSE in deviations", error, usage)

    wild = line(2000, 0)
    wild.loc[1000, "a"] = 999_999
    wild.to_csv(data, index=False)
    usage = train(data, "y", run, *more)
    _add(table, "wild cell", "RMSE", _rmse(run, line(2000, 1), "y"), usage)

    for rows in GROWTH_ROWS:
        friedman(rows, 0).to_csv(data, index=False)
        usage = train(data, "y", run, *more)
        _add(table, f"{rows:,} rows", "RMSE", _rmse(run, friedman(rows, 1)[:20_000], "y"), usage)
    return table
