"""Time a whole run of no epochs on a CSV file, beside a process that only reads it with pandas.

Each shape is also run at half and at double its size, which shows whether time is linear.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from mptrain.errors import RunError
from tools.benchmarks import machine
from tools.benchmarks.table import Table

ROOT = Path(__file__).resolve().parents[2]
# Rows and columns; the wide table grows in columns, and the long one in rows.
SHAPES = {"wide": (2000, 2000), "long": (2_000_000, 12)}
BLOCK_CELLS = 2**20
NOTE = (
    "Medians of whole processes. `mptrain` is `train --epochs 0`, and `pandas` is `read_csv`. "
    "A table has a class, a whole number, two columns of categories and numbers with {} "
    "decimals. MB is the peak resident memory of the largest process."
)


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def write_table(path: Path, rows: int, columns: int, decimals: int) -> None:
    random = np.random.default_rng(0)
    measures = columns - 4
    names = [f"x{n}" for n in range(measures)] + ["count", "colour", "city", "y"]
    form = ",".join([f"%.{decimals}f"] * measures + ["%d", "colour %d", "city %d", "class %d"])
    step = max(1, BLOCK_CELLS // columns)
    with path.open("w", encoding="utf-8") as file:
        print(",".join(names), file=file)
        for start in range(0, rows, step):
            count = min(step, rows - start)
            numbers = random.normal(size=(count, measures))
            codes = random.integers((1000, 5, 20, 2), size=(count, 4))
            file.writelines(f"{form % tuple(row)}\n" for row in np.c_[numbers, codes].tolist())


def measure(*arguments: str, checkout: Path = ROOT) -> Usage:
    """A child's peak memory starts at its parent's, so a small process starts the command."""
    command = [sys.executable, *arguments]
    starter = [sys.executable, "-I", str(Path(__file__).with_name("usage.py")), *command]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(starter, cwd=checkout, env=environment, stdout=subprocess.PIPE)
    if done.returncode:
        raise RunError(f"{' '.join(command)} ended with status {done.returncode}")
    return Usage(*map(float, done.stdout.split()))


def compare(path: Path, rounds: int) -> dict[str, list[Usage]]:
    """The two take turns. A first run, which may compile kernels, is not counted."""
    train = ["-m", "mptrain", "train", "--data", str(path), "--target", "y", "--epochs", "0"]
    train += ["--out", str(path.with_suffix(".run")), "--overwrite", "--quiet"]
    read = ["-c", "import pandas, sys; pandas.read_csv(sys.argv[1])", str(path)]
    measure(*train)
    turns: dict[str, list[Usage]] = {"mptrain": [], "pandas": []}
    for _ in range(rounds):
        turns["mptrain"].append(measure(*train))
        turns["pandas"].append(measure(*read))
    return turns


def add_row(table: Table, rows: int, columns: int, turns: dict[str, list[Usage]]) -> None:
    ours, theirs = (Usage(*map(median, zip(*usages, strict=True))) for usages in turns.values())
    row = {
        "rows": f"{rows:,}",
        "columns": f"{columns:,}",
        "mptrain s": ours.seconds,
        "pandas s": theirs.seconds,
        "ratio": ours.seconds / theirs.seconds,
        "ratio of CPU time": ours.cpu_seconds / theirs.cpu_seconds,
        "mptrain ns a cell": 1e9 * ours.seconds / (rows * columns),
        "mptrain MB": ours.megabytes,
        "pandas MB": theirs.megabytes,
    }
    table.add(row, {name: [usage.seconds for usage in own] for name, own in turns.items()})


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("tools/bench.py reading", description=__doc__)
    add = parser.add_argument
    add("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    add("--scales", nargs="+", type=float, default=[0.5, 1, 2], help="of each shape (0.5 1 2)")
    add("--decimals", type=int, default=4, help="of the numbers (4)")
    add("--rounds", type=int, default=3, help="turns that each process gets (3)")
    flags = parser.parse_args(arguments)
    print("; ".join(f"{key} {value}" for key, value in machine.describe().items()))
    table = Table(NOTE.format(flags.decimals))
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        path = Path(scratch, "table.csv")
        for shape in flags.shapes:
            for scale in flags.scales:
                rows, columns = SHAPES[shape]
                if shape == "wide":
                    columns = max(5, round(scale * columns))
                else:
                    rows = round(scale * rows)
                write_table(path, rows, columns, flags.decimals)
                add_row(table, rows, columns, compare(path, flags.rounds))
    print(f"\n## reading\n\n{table.markdown()}")
    return 0
