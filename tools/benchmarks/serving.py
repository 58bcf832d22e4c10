"""A model at work, beside CatBoost: one row from Python, long files, and a service."""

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
from tools.benchmarks import batches, service
from tools.benchmarks.table import Table

CALLS = 200


def time_rows(path, task, run, rounds):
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


def one_row(flags, folder):
    tables = flags.data / "tables14"
    tasks = json.loads((tables / "tasks.json").read_text("utf-8"))
    table = Table("Microseconds to predict one row: the median of the turns.")
    for name in flags.tables:
        with tempfile.TemporaryDirectory(dir=folder) as run:
            turns = time_rows(tables / f"{name}.csv", tasks[name], run, flags.rounds)
        table.add({"table": name} | {key: statistics.median(own) for key, own in turns.items()})
    return [table]


PARTS = {
    "row": one_row,
    "files": batches.file_to_file,
    "memory": batches.memory,
    "http": service.measure,
    "capped": batches.capped,
}


def main(arguments):
    parser = argparse.ArgumentParser(prog="bench.py serving", description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", default=["mlc_churn"], help="of tables14/, for row (mlc_churn)")
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="by default, all")
    add("--rounds", type=int, default=15, help=f"row: turns of {CALLS} calls for each (15)")
    long_tables = ["diamonds", "mlc_churn"]
    add("--long-tables", nargs="+", default=long_tables, help="files, memory (diamonds mlc_churn)")
    add("--rows", type=int, default=3_000_000, help="files; memory, with a tenth (3,000,000)")
    add("--file-rounds", type=int, default=3, help="files: turns for each command (3)")
    formats = ["csv", "parquet", "jsonl"]
    add("--formats", nargs="+", choices=formats, default=formats, help="memory")
    commands = ["predict", "eval"]
    add("--commands", nargs="+", choices=commands, default=commands, help="memory")
    add("--requests", type=int, default=1_000_000, help="http: of the long run; 0 for none")
    add("--training-rows", type=int, default=10_000_000, help="capped (10,000,000)")
    add("--epochs", type=float, help="capped; by default, the run's own")
    add("--caps", nargs="+", type=int, default=[1000, 0], help="capped: MB, or 0 for none (1000 0)")
    add("--keep", type=Path, metavar="DIR", help="work there, and use any models that it has")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    flags = parser.parse_args(arguments)
    if not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        folder = (flags.keep or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        for name in flags.parts:
            for table in PARTS[name](flags, folder):
                print(f"\n## {name}\n\n{table.markdown()}", flush=True)
