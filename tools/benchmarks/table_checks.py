"""The defaults on one row, a wild cell, a forecast, texts, and on more and more rows."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

import mptrain
from tools.benchmarks.drawn_tables import friedman
from tools.benchmarks.reading import Usage
from tools.benchmarks.table import Table
from tools.benchmarks.table_cases import all_cases, write_split
from tools.benchmarks.tables import train
from tools.benchmarks.trees import fit_peer

Row = dict[str, Any]

LATENCY_TABLES = ("phoneme", "mlc_churn", "wine")
LATENCY_CALLS = 500
TESTED_ROWS = 20_000
NOTE = (
    "Whole commands on one worker. MB is the peak resident memory of the largest process. A row's "
    "microseconds are the median of calls that take turns, each with another row."
)


def _rmse(run: Path, frame: pd.DataFrame, target: str) -> float:
    predictions = mptrain.load(run, workers=1).predict(frame)[:, 0]
    return float(np.sqrt(np.mean(np.square(predictions - frame[target]))))


def _row(check: str, measure: str, value: float, usage: Usage) -> Row:
    row = {"check": check, "measure": measure, "value": f"{value:.4f}"}
    return row | {"CPU s": usage.cpu_seconds, "MB": usage.megabytes}


def _microseconds(function: Callable[[Any], object], argument: Any) -> float:
    began = time.perf_counter()
    function(argument)
    return 1e6 * (time.perf_counter() - began)


def latency(flags: argparse.Namespace, folder: Path) -> Iterator[Row]:
    for case in (case for case in all_cases(flags.data) if case.name in LATENCY_TABLES):
        train_file, test_file = write_split(case, 0, folder)
        own = [word for key, value in case.settings.items() for word in (f"--{key}", value)]
        usage = train(train_file, case.task["target"], folder / "run", *own, *flags.flags.split())
        model = mptrain.load(folder / "run", workers=1)
        fit = fit_peer("catboost", train_file, test_file, case.task)
        peer = fit.estimator.predict_proba if fit.classes else fit.estimator.predict
        rows = pd.read_csv(test_file).drop(columns=case.task["target"]).to_dict("records")
        lists = fit.test_features.to_numpy(object).tolist()
        turns = [
            (_microseconds(model.predict, row), _microseconds(peer, values))
            for row, values in zip(rows[:LATENCY_CALLS], lists, strict=False)
        ]
        ours, theirs = map(median, zip(*turns, strict=True))
        measure = f"{ours:.0f} µs over CatBoost's {theirs:.0f} µs"
        yield _row(f"one row of {case.name}", measure, ours / theirs, usage)


def _line(rows: int, seed: int) -> pd.DataFrame:
    a, b = np.random.default_rng(seed).normal(size=(2, rows))
    return pd.DataFrame({"a": a, "b": b, "y": 3 * a + b})


def wild(flags: argparse.Namespace, folder: Path) -> Iterator[Row]:
    frame = _line(2000, 0)
    frame.loc[1000, "a"] = 999_999
    frame.to_csv(folder / "train.csv", index=False)
    usage = train(folder / "train.csv", "y", folder / "run", *flags.flags.split())
    yield _row("wild cell", "RMSE", _rmse(folder / "run", _line(2000, 1), "y"), usage)


def forecast(flags: argparse.Namespace, folder: Path) -> Iterator[Row]:
    demand = pd.read_csv(flags.data / "tables14" / "vic_elec.csv")
    later = demand["Time"] >= "2014"
    demand[~later].to_csv(folder / "train.csv", index=False)
    usage = train(folder / "train.csv", "Demand", folder / "run", *flags.flags.split())
    error = _rmse(folder / "run", demand[later], "Demand") / demand["Demand"].std()
    yield _row("vic_elec, 2014", "RMSE in deviations", error, usage)


def texts(flags: argparse.Namespace, folder: Path) -> Iterator[Row]:
    banking = flags.data / "banking"
    usage = train(banking / "train.csv", "category", folder / "run", *flags.flags.split())
    error = mptrain.load(folder / "run").evaluate(banking / "test.csv")["error"]
    yield _row("banking", "accuracy", 1 - error, usage)


def growth(flags: argparse.Namespace, folder: Path) -> Iterator[Row]:
    for rows in flags.rows:
        friedman(np.random.default_rng(0), rows).to_csv(folder / "train.csv", index=False)
        usage = train(folder / "train.csv", "y", folder / "run", *flags.flags.split())
        fresh = friedman(np.random.default_rng(1), rows)[:TESTED_ROWS]
        row = _row(f"{rows:,} rows", "RMSE", _rmse(folder / "run", fresh, "y"), usage)
        yield row | {"µs a row": 1e6 * usage.cpu_seconds / rows}


CHECKS = {check.__name__: check for check in (latency, wild, forecast, texts, growth)}


def checks(names: Sequence[str], flags: argparse.Namespace, folder: Path) -> Table:
    table = Table(NOTE)
    for name in names:
        for row in CHECKS[name](flags, folder):
            table.add(row)
    return table
