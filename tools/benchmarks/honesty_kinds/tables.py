"""Tables whose rows depend on each other: copies, machines' readings and daily series."""

import csv
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

import mptrain
from tools.benchmarks.honesty_kinds import Trial, train

Columns = dict[str, np.ndarray]

NEW_ROWS = 4000
DAYS = 600
NEXT_DAYS = DAYS // 5
HOUSES = 1000


def _rows(table: Columns, rows: Any) -> Columns:
    return {name: column[rows] for name, column in table.items()}


def _tried(folder: Path, known: Columns, new: Columns, target: str = "y") -> Trial:
    result = train(folder, data=known, test=new, target=target, allow_drift=True)
    return Trial(result, result["test_error"])


def _random_labels(rng: np.random.Generator, rows: int) -> Columns:
    features = {f"x{n}": rng.normal(size=rows).round(4) for n in range(6)}
    return features | {"y": rng.choice(["no", "yes"], rows)}


def rows_thrice(seed: int, folder: Path) -> Trial:
    rng = np.random.default_rng(seed)
    known = _rows(_random_labels(rng, 200), rng.permutation(600) % 200)
    return _tried(folder, known, _random_labels(rng, NEW_ROWS))


def machines(seed: int, folder: Path) -> Trial:
    rng = np.random.default_rng(seed)

    def readings(first: int, count: int) -> Columns:
        machine = np.repeat(np.arange(count), 7)
        table = _rows(_random_labels(rng, count), machine)
        for name in list(table)[:-1]:
            table[name] = (table[name] + rng.normal(0, 0.1, len(machine))).round(4)
        return {"machine_id": first + machine} | table

    return _tried(folder, readings(0, 100), readings(100, NEW_ROWS // 7))


def houses_twice(seed: int, folder: Path) -> Trial:
    path = Path(os.environ.get("MPTRAIN_DATA", "."), "tables14", "ames.csv")
    if not path.exists():
        raise mptrain.InputError(f"there is no {path}: give --data")
    with path.open(encoding="utf-8", newline="") as file:
        names, *rows = csv.reader(file)
    table = dict(zip(names, np.array(rows).T, strict=True))
    order = np.random.default_rng(seed).permutation(len(rows))
    known = _rows(table, np.tile(order[:HOUSES], 2))
    return _tried(folder, known, _rows(table, order[HOUSES:]), "Sale_Price")


def _course(rng: np.random.Generator, kind: str, days: np.ndarray) -> np.ndarray:
    shocks = rng.normal(size=len(days))
    if kind == "walk":
        return shocks.cumsum()
    if kind == "seasons":
        year = 4 * np.sin(2 * np.pi * (days / 365 + rng.random()))
        return 0.03 * days + year + 2 * (days % 7 > 4) + shocks
    return np.convolve(shocks, 0.9 ** np.arange(len(days)))[: len(days)]


def series(kind: str, has_columns: bool, seed: int, folder: Path) -> Trial:
    rng = np.random.default_rng(seed)
    days = np.arange(DAYS + NEXT_DAYS)
    table = {"date": (np.datetime64("2021-01-01") + days).astype(str)}
    table["y"] = 100 + _course(rng, kind, days)
    if has_columns:
        table |= {"price": rng.normal(size=len(days)), "offer": rng.integers(0, 2, len(days))}
        table["y"] += 3 * table["offer"] - 2 * table["price"]
    new = _rows(table, days >= DAYS)
    trial = _tried(folder, _rows(table, days < DAYS), new)
    with mptrain.load(folder / "run") as model:
        lower, upper = model.predict_interval(new, 0.9, allow_drift=True)[-2:]
    is_covered = (lower.ravel() <= new["y"]) & (new["y"] <= upper.ravel())
    return trial._replace(coverage=float(is_covered.mean()))


KINDS: dict[str, Any] = {"thrice": rows_thrice, "machines": machines, "houses": houses_twice}
for course in ("walk", "seasons", "autoregressive"):
    KINDS[course] = functools.partial(series, course, False)
    KINDS[f"{course}-columns"] = functools.partial(series, course, True)
