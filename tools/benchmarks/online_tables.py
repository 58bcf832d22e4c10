"""The sections of the online benchmark in which mptrain reads tables, and VW its own text.

`tables` and `table-memory` take the rows of the generated click log. `table-loss` takes the real
tables under $MPTRAIN_DATA, each as a task with two classes.
"""

import json
import os
import re
import shutil
from pathlib import Path
from statistics import mean, median

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet

from tools.benchmarks.machine import watching_memory
from tools.benchmarks.online import (
    CLICKS,
    NUMBERS,
    OURS,
    STRINGS,
    THEIRS,
    click_log,
    compare,
    launch,
    reported_loss,
)
from tools.benchmarks.table import Table

NAMES = ["click", *(f"i{n}" for n in range(NUMBERS)), *(f"c{n}" for n in range(STRINGS))]
# Pandas and Arrow write row groups of this size.
GROUP_ROWS = 2**20
LONG_COPIES = 10
MIN_ROWS = 2000
TEST_SHARE = 0.2
BINS = 16
CACHED = "VW from its cache"
RATES = (0.1, 0.25, 0.5, 1, 2)
VW_DEFAULT_RATE = 0.5


def csv_log(folder, flags):
    """The click log's rows, with the labels 0 and 1."""
    path = folder / "clicks.csv"
    if not path.exists():
        with open(click_log(folder, flags), "rb") as lines, open(path, "wb") as file:
            file.write(",".join(NAMES).encode() + b"\n")
            while text := b"".join(lines.readlines(2**22)):
                text = text.replace(b" |i", b"").replace(b" |c", b"").replace(b"-1 ", b"0 ")
                for number in range(NUMBERS):
                    text = text.replace(b" i%d:" % number, b" ")
                file.write(text.replace(b" ", b","))
    return path


def parquet_log(folder, flags, copies=1):
    path = folder / f"clicks-{copies}.parquet"
    if not path.exists():
        strings = dict.fromkeys(NAMES[-STRINGS:], pyarrow.string())
        options = pyarrow.csv.ConvertOptions(column_types=strings)
        rows = pyarrow.csv.read_csv(csv_log(folder, flags), convert_options=options)
        pyarrow.parquet.write_table(pyarrow.concat_tables([rows] * copies), path, GROUP_ROWS)
    return path


def _ours(path, flags):
    return [*OURS, "-d", path, "--target", "click", "--workers", flags.workers]


def tables(folder, flags):
    table = Table(
        f"Seconds for {flags.lines:,} rows: medians. mptrain has its defaults, and VW has "
        f"{' '.join(CLICKS)} and the rows in its own text, or in a cache that it has made before."
    )
    ours = {
        "CSV": _ours(csv_log(folder, flags), flags),
        "Parquet": _ours(parquet_log(folder, flags), flags),
    }
    compare({"CSV": ours["CSV"]}, 1)  # Compiles whatever is missing.
    theirs = [*THEIRS, "-d", click_log(folder, flags), *CLICKS]
    cached = {CACHED: [*theirs, "--cache_file", folder / "tables.cache"]}
    compare(cached, 1)
    turns, losses = compare(ours | {"VW": theirs} | cached, flags.rounds)
    for name in ours:
        own = {"mptrain": turns[name], "VW": turns["VW"], CACHED: turns[CACHED]}
        seconds = {program: median(times) for program, times in own.items()}
        row = {"from": name, **seconds, "ratio": seconds["VW"] / seconds["mptrain"]}
        row |= {"loss of mptrain": losses[f"loss of {name}"], "loss of VW": losses["loss of VW"]}
        table.add(row, own)
    return table


def _long_csv(folder, flags):
    path = folder / "long.csv"
    with open(path, "wb") as file:
        for copy in range(LONG_COPIES):
            with open(csv_log(folder, flags), "rb") as rows:
                if copy:
                    rows.readline()
                shutil.copyfileobj(rows, file, 2**20)
    return path


def _peak_megabytes(path, flags):
    process = launch(_ours(path, flags))
    with watching_memory(process) as sizes:
        reported_loss(process)
    return max(sizes) / 1e6


def table_memory(folder, flags):
    table = Table("Peak MB of all processes together, on one file, with the defaults.")
    short = {"CSV": csv_log(folder, flags), "Parquet": parquet_log(folder, flags)}
    compare({"CSV": _ours(short["CSV"], flags)}, 1)  # Compiles whatever is missing.
    sizes = {name: _peak_megabytes(path, flags) for name, path in short.items()}
    table.add({"rows": f"{flags.lines:,}", **sizes})
    for name in short:
        path = (
            _long_csv(folder, flags) if name == "CSV" else parquet_log(folder, flags, LONG_COPIES)
        )
        sizes[name] = _peak_megabytes(path, flags)
        path.unlink()
    table.add({"rows": f"{LONG_COPIES * flags.lines:,}", **sizes})
    return table


def binary_tasks(data):
    """Each table's name, its rows with the target `click`, and its columns of identifiers.

    A number's class is whether it is above the median, which `lectures` takes as 4 or 5 stars. Of
    several classes, the commonest is told from the rest.
    """
    for listing in sorted(data.glob("tables*/tasks.json")):
        for name, task in json.loads(listing.read_text()).items():
            rows = pd.read_csv(listing.with_name(f"{name}.csv")).dropna(subset=task["target"])
            target = rows.pop(task["target"])
            if task["task"] == "classify":
                rows["click"] = (target != target.mode()[0]).astype(int)
            else:
                rows["click"] = (target > target.median()).astype(int)
            if len(rows) >= MIN_ROWS:
                yield name, rows, task["categorical"]


def _features(column, known, is_category):
    """A column in VW's format, by the training rows that are `known`."""
    if is_category or not pd.api.types.is_numeric_dtype(column) or known.nunique() <= 2:
        return [re.sub(r"[\s:|]", "_", f"is={cell}") for cell in column]
    logarithms = np.copysign(np.log1p(abs(column)), column) if known.skew() > 1 else column
    standard = (logarithms - logarithms[known.index].mean()) / logarithms[known.index].std()
    edges = known.dropna().unique()
    if len(edges) > BINS:
        edges = known.quantile(np.linspace(0, 1, BINS + 1)[1:-1])
    bins = np.searchsorted(np.unique(edges), column)
    pairs = zip(standard, bins, strict=True)
    return ["missing" if np.isnan(value) else f"x:{value:.5f} bin={own}" for value, own in pairs]


def careful_lines(rows, training, categorical):
    """Identifiers are categories. A number is standardised, after a logarithm if it has a long
    tail, and also gets an indicator for its quantile."""
    names = rows.columns.drop("click")
    columns = [_features(rows[own], rows[own][:training], own in categorical) for own in names]
    pattern = "%d" + "".join(f" |c{place} %s" for place in range(len(names))) + "\n"
    return [pattern % cells for cells in zip(2 * rows["click"] - 1, *columns, strict=True)]


def _log_loss(path, clicks):
    chances = np.loadtxt(path).clip(1e-6, 1 - 1e-6)
    return float(-np.log(np.where(clicks, chances, 1 - chances)).mean())


def _vw_losses(folder, clicks):
    """The test loss at the default rate, and at the rate with the least progressive loss."""
    from vowpalwabbit import Workspace

    def run(*words):
        workspace = Workspace(arg_list=[*map(str, words), "--loss_function", "logistic", "--quiet"])
        loss = workspace.get_sum_loss()
        workspace.finish()
        return loss

    model, answers = folder / "vw.model", folder / "answers"
    losses = {}
    for rate in RATES:
        progressive = run("-d", folder / "train.txt", "-b", 20, "-l", rate, "-f", model)
        run("-d", folder / "test.txt", "-i", model, "-t", "--link", "logistic", "-p", answers)
        losses[rate] = progressive, _log_loss(answers, clicks)
    return losses[VW_DEFAULT_RATE][1], min(losses.values())[1]


def split_losses(folder, rows, categorical, seed):
    """The test log-losses of mptrain, of VW, and of VW with its rate tuned."""
    rows = rows.sample(frac=1, random_state=seed, ignore_index=True)
    training = round(len(rows) * (1 - TEST_SHARE))
    lines = careful_lines(rows, training, categorical)
    for name, part in (("train", slice(training)), ("test", slice(training, None))):
        rows[part].to_csv(folder / f"{name}.csv", index=False)
        (folder / f"{name}.txt").write_text("".join(lines[part]))
    model, answers = folder / "own.model", folder / "answers"
    reported_loss(launch([*OURS, "-d", folder / "train.csv", "--target", "click", "-f", model]))
    reported_loss(launch([*OURS, "-d", folder / "test.csv", "-i", model, "-t", "-p", answers]))
    clicks = rows["click"][training:]
    return _log_loss(answers, clicks), *_vw_losses(folder, clicks)


def table_loss(folder, flags):
    table = Table(
        f"Test log-loss after one pass: means of {flags.rounds} random splits. mptrain has its "
        "defaults and the CSV file. VW has the logistic loss and a careful conversion."
    )
    data = os.environ.get("MPTRAIN_DATA")
    if not data:
        return Table("This section needs the real tables: name their folder in MPTRAIN_DATA.")
    for name, rows, categorical in binary_tasks(Path(data)):
        splits = [split_losses(folder, rows, categorical, seed) for seed in range(flags.rounds)]
        turns = dict(
            zip(("mptrain", "VW", "VW, rate tuned"), zip(*splits, strict=True), strict=True)
        )
        losses = {program: f"{mean(own):.4f}" for program, own in turns.items()}
        table.add({"table": name, "rows": f"{len(rows):,}", **losses}, turns)
    return table


SECTIONS = {"tables": tables, "table-memory": table_memory, "table-loss": table_loss}
