"""The time of one prediction from a loaded model, beside CatBoost's, both with their defaults."""

import argparse
import json
import os
import statistics
import tempfile
import timeit
from pathlib import Path

import catboost
import pandas as pd

import mptrain
from tools.benchmarks.table import Table

CALLS = 200


def measure(path, task, run, rounds):
    """Microseconds for each call. The calls go through different rows, and take turns."""
    frame = pd.read_csv(path)
    targets = frame.pop(task["target"])
    texts = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    frame[texts] = frame[texts].fillna("")
    classifies = task["task"] == "classify"
    kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
    trees = kind(cat_features=texts, verbose=0, allow_writing_files=False).fit(frame, targets)
    peer = trees.predict_proba if classifies else trees.predict
    mptrain.train(data=path, target=task["target"], task=task["task"], out=run, quiet=True)
    model = mptrain.load(run)

    records = frame[:CALLS].to_dict("records")
    lists = [list(record.values()) for record in records]
    columns = [{name: [cell] for name, cell in record.items()} for record in records]
    frames = [frame[row : row + 1] for row in range(CALLS)]
    contenders = {
        "mptrain, columns by name": lambda: list(map(model.predict, columns)),
        "CatBoost, a list": lambda: list(map(peer, lists)),
        "CatBoost, a list, one thread": lambda: [peer(row, thread_count=1) for row in lists],
        "mptrain, a data frame": lambda: list(map(model.predict, frames)),
        "CatBoost, a data frame": lambda: list(map(peer, frames)),
    }
    turns = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, call in contenders.items():
            turns[name].append(timeit.timeit(call, number=1) / CALLS * 1e6)
    return {name: own[1:] for name, own in turns.items()}  # The first turn warms up.


def main(arguments):
    parser = argparse.ArgumentParser(prog="bench.py serving", description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", default=["mlc_churn"], help="of tables14/; by default mlc_churn")
    add("--rounds", type=int, default=15, help=f"turns of {CALLS} calls for each contender (15)")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    flags = parser.parse_args(arguments)
    if not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    folder = flags.data / "tables14"
    tasks = json.loads((folder / "tasks.json").read_text("utf-8"))
    table = Table("Microseconds to predict one row: the median of the turns.")
    for name in flags.tables:
        with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as run:
            turns = measure(folder / f"{name}.csv", tasks[name], run, flags.rounds)
        table.add({"table": name} | {key: statistics.median(own) for key, own in turns.items()})
    print(table.markdown())
