"""Drawn click logs with known probabilities, and runs of the learner on them."""

import functools
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from mptrain.online.job import run_online
from mptrain.online.model.storage import stored_schema
from mptrain.online.options import parse_options

# More rows than the sample has, and than a chunk has, of a table with these few columns.
LONG = 150_000


@functools.cache
def _drawn(rows, seed, level):
    random = np.random.default_rng(seed)
    effects = np.random.default_rng(0).normal(0, 0.8, (2, 200))
    sites, users = random.integers(20, size=rows), random.integers(200, size=rows)
    visits = np.floor(np.exp(random.uniform(0, 9, rows))).astype(int)
    score = level + effects[0, sites] + effects[1, users] + 0.3 * (np.log(visits) - 4.5)
    chances = 1 / (1 + np.exp(-score))
    columns = {"site": np.array([f"site {n}" for n in range(20)], object)[sites]}
    columns |= {"user_id": 1000 + 7 * users, "visits": visits}
    return pd.DataFrame(columns | {"click": (random.random(rows) < chances).astype(int)}), chances


def log(rows=3000, seed=1, level=-1.0):
    return _drawn(rows, seed, level)[0].copy()


def true_chances(rows=3000, seed=1, level=-1.0):
    return _drawn(rows, seed, level)[1]


def save(rows, name="log.csv", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        rows.to_parquet(name, **options)
    elif name.endswith(".xlsx"):
        rows.to_excel(name, index=False)
    elif name.endswith(".jsonl"):
        rows.to_json(name, orient="records", lines=True)
    elif len(rows) >= LONG and not options:
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(rows, preserve_index=False), name)
    else:
        rows.to_csv(name, index=False, **options)
    return name


def run(flags):
    return run_online(parse_options(shlex.split(flags)))


def learn(data, flags="", model="model"):
    """The result of a run that saves a model, with a small table of weights."""
    return run(f"-d {data} --target click -b 16 -f {model} {flags}")


def predict(data, flags="", model="model"):
    run(f"-d {data} -i {model} -t -p answers {flags}")
    return np.loadtxt("answers")


def columns_of(model="model"):
    return {column.name: column for column in stored_schema(model).columns}


def log_loss(chances, clicks):
    return -np.log(np.where(clicks, chances, 1 - chances)).mean()


def regret(change=lambda rows: rows, level=-1.0):
    """How much the model's log-loss on new rows exceeds that of the true probabilities."""
    chances = true_chances(3000, 2, level)
    found = predict(save(change(log(3000, 2, level)), "new.csv"))
    ratios = chances * np.log(chances / found) + (1 - chances) * np.log((1 - chances) / (1 - found))
    return ratios.mean()
