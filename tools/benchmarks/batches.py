"""Long files: the time and the memory of `predict` and `eval`, and training under a cap."""

import json
import os
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from statistics import median

import catboost
import numpy as np
import pandas as pd
import polars as pl
import psutil

from mptrain.errors import RunError
from mptrain.net.model import read_model
from tools.benchmarks import reading
from tools.benchmarks.table import Table

PEER = Path(__file__).with_name("batch_peer.py")
BLOCK_ROWS = 2**18
POLL_SECONDS = 0.05
# The numbers of the made-up table. It has two whole numbers and three categories besides.
MEASURES = 15


def resampled(path, rows, out):
    """Write so many rows that are drawn from a table's, as CSV, Parquet or JSON lines."""
    table = pl.read_csv(path, infer_schema_length=None, null_values="NA")
    drawn = table[np.random.default_rng(0).integers(len(table), size=rows)]
    writers = {".csv": drawn.write_csv, ".parquet": drawn.write_parquet}
    writers.get(out.suffix, drawn.write_ndjson)(out)
    return out


def each_table(flags, folder):
    """Yield each table's name, path and task, with a default run on it."""
    tasks = json.loads((flags.data / "tables14" / "tasks.json").read_text("utf-8"))
    for name in flags.long_tables:
        path = flags.data / "tables14" / f"{name}.csv"
        if not (run := folder / name).exists():
            words = ["--data", path, "--target", tasks[name]["target"], "--out", run]
            mptrain("train", *words, "--task", tasks[name]["task"])
        yield name, path, tasks[name], run


def mptrain(*words):
    return reading.measure("-m", "mptrain", *map(str, words), "--quiet")


def fit_peer(path, task, out):
    frame = pd.read_csv(path)
    targets = frame.pop(task["target"])
    texts = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    frame[texts] = frame[texts].fillna("")
    kind = catboost.CatBoostClassifier if task["task"] == "classify" else catboost.CatBoostRegressor
    trees = kind(cat_features=texts, verbose=0, allow_writing_files=False)
    trees.fit(frame, targets).save_model(out)


def file_to_file(flags, folder):
    table = Table(
        "Medians of whole commands, from CSV to CSV, on rows that are drawn from a real table. "
        "Both models have their defaults."
    )
    for name, path, task, run in each_table(flags, folder):
        if not (trees := folder / f"{name}.cbm").exists():
            fit_peer(path, task, str(trees))
        data = resampled(path, flags.rows, folder / "long.csv")
        turns = {"mptrain": [], "peer": []}
        mptrain("predict", run, "--data", path)  # It may compile kernels.
        for _ in range(flags.file_rounds):
            out = ["--out", folder / "ours.csv", "--overwrite"]
            turns["mptrain"].append(mptrain("predict", run, "--data", data, *out))
            turns["peer"].append(
                reading.measure(*map(str, [PEER, trees, data, folder / "peer.csv"]))
            )
        ours, peer = (reading.Usage(*map(median, zip(*own, strict=True))) for own in turns.values())
        row = {"table": name, "rows": f"{flags.rows:,}", "mptrain s": ours.seconds}
        row |= {"pandas and CatBoost s": peer.seconds, "times as fast": peer.seconds / ours.seconds}
        row |= {"ratio of CPU time": peer.cpu_seconds / ours.cpu_seconds}
        table.add(row | {"mptrain MB": ours.megabytes, "pandas and CatBoost MB": peer.megabytes})
    return [table]


def memory(flags, folder):
    table = Table("Peak resident megabytes. `predict` writes the format that it reads.")
    for name, path, _, run in each_table(flags, folder):
        for suffix in flags.formats:
            peaks = {command: {} for command in flags.commands}
            for rows in (flags.rows // 10, flags.rows):
                data = resampled(path, rows, folder / f"long.{suffix}")
                for command, own in peaks.items():
                    out = ["--out", folder / f"out.{suffix}"] if command == "predict" else []
                    own[f"{rows:,} rows"] = mptrain(command, run, "--data", data, *out).megabytes
            for command, own in peaks.items():
                few, many = own.values()
                row = {"table": name, "command": command, "format": suffix}
                table.add(row | own | {"ratio": many / few})
    return [table]


def write_made_up(path, rows):
    """Write a table of 20 columns and a target `y`, which has two classes."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, BLOCK_ROWS):
            count = min(BLOCK_ROWS, rows - start)
            x = random.normal(size=(MEASURES, count))
            age, visits, colour, city, shop = random.integers(
                (80, 12, 5, 40, 5000), size=(count, 5)
            ).T
            odds = x[0] + x[1] * x[2] + np.sin(2 * x[3]) + age / 40 - colour / 2 + np.sin(shop)
            columns = {f"x{n}": own for n, own in enumerate(x)} | {"age": age, "visits": visits}
            columns |= {"colour": colour, "city": city, "shop": shop}
            columns["y"] = (odds > random.logistic(size=count)).astype(int)
            texts = [
                pl.format(name[0] + "{}", name).alias(name) for name in ("colour", "city", "shop")
            ]
            frame = pl.DataFrame(columns).with_columns(texts)
            frame.write_csv(file, include_header=not start, float_precision=4)


def tree_bytes(process):
    """The memory of a process and its children, in which shared pages count once."""
    total = 0
    with suppress(psutil.Error):
        for own in [process, *process.children(recursive=True)]:
            total += own.memory_full_info().pss
    return total


def watched(words, cap):
    """Run a command, and return its result and its peak bytes. It is killed if it passes the cap.

    No process may have more data than that either, so an allocation between two looks fails too.
    """

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

    command = [sys.executable, "-m", "mptrain", *map(str, words), "--quiet", "--print-json"]
    environment = os.environ | {"PYTHONPATH": str(reading.ROOT)}
    options = {"stdout": subprocess.PIPE, "preexec_fn": limit if cap else None}
    peak = 0
    with psutil.Popen(command, env=environment, **options) as process:
        while process.poll() is None:
            peak = max(peak, tree_bytes(process))
            if cap and peak > cap:
                process.kill()
            with suppress(psutil.TimeoutExpired):
                process.wait(POLL_SECONDS)
        printed = process.stdout.read()
    if not printed:
        raise RunError(f"the run has failed, with a peak of {peak / 1e6:,.0f} MB")
    return json.loads(printed), peak


def capped(flags, folder):
    table = Table(
        "A default run on a made-up table of 20 columns. MB is the peak of all its processes "
        f"together, looked at every {POLL_SECONDS} s."
    )
    write_made_up(data := folder / "made-up.csv", flags.training_rows)
    length = ["--epochs", flags.epochs] if flags.epochs else []
    first = None
    for cap in flags.caps:
        words = ["train", "--data", data, "--target", "y", "--out", folder / "long", "--overwrite"]
        result, peak = watched([*words, *length], cap * 10**6)
        bits = {name: own.tobytes() for name, own in read_model(folder / "long").tensors.items()}
        row = {"rows": f"{flags.training_rows:,}", "cap MB": cap or "none", "MB": peak / 1e6}
        row |= {"samples": f"{result['samples']:,}", "error %": 100 * result["val_error"]}
        table.add(row | {"bits": "" if first is None else "same" if bits == first else "DIFFER"})
        first = first or bits
    return [table]
