"""Time whole sweeps, from the start of the command to its end.

    python tools/benchmarks/sweep.py [small] [fashion]

small: 24 small jobs, against a shell loop over `mptrain train`.
fashion: 16 one-epoch Fashion-MNIST MLPs, against PyTorch under joblib, a job on each core.
"""

import argparse
import csv
import itertools
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from mptrain.data.load import load_dataset  # noqa: E402
from mptrain.data.preprocessing import ReadOptions  # noqa: E402
from mptrain.runtime.cpus import usable_cores  # noqa: E402
from tools.benchmarks.table import Table  # noqa: E402
from tools.benchmarks.workloads import FASHION, MLP  # noqa: E402

MPTRAIN = [sys.executable, "-m", "mptrain"]
SMALL_GRID = {"lr": (0.001, 0.003, 0.01, 0.03), "batch_size": (16, 64), "seed": (0, 1, 2)}
FASHION_GRID = {"lr": (0.01, 0.03, 0.1, 0.2), "seed": (0, 1, 2, 3)}
BATCH = 64

Grid = dict[str, tuple[float, ...]]
# Runs all jobs in an empty folder, and gives their training errors.
Program = Callable[[Path], list[float]]


def _output(command: list[str]) -> str:
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def _jobs(grid: Grid) -> list[dict[str, float]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _sweep(grid: Grid, flags: list[str]) -> Program:
    def run(out: Path) -> list[float]:
        axes = [f"--grid={key}={','.join(map(str, values))}" for key, values in grid.items()]
        _output([*MPTRAIN, "sweep", "--quiet", "--out", str(out), *axes, "--", "train", *flags])
        with open(out / "results.csv", newline="") as file:
            return [float(row["train_error"]) for row in csv.DictReader(file)]

    return run


def _shell_loop(grid: Grid, flags: list[str]) -> Program:
    def run(out: Path) -> list[float]:
        lines = []
        for number, job in enumerate(_jobs(grid)):
            own = [f"--{key.replace('_', '-')}={value}" for key, value in job.items()]
            words = [*flags, *own, f"--out={out}/{number}", "--quiet", "--print-json"]
            lines.append(shlex.join([*MPTRAIN, "train", *words]))
        printed = _output(["sh", "-ec", "\n".join(lines)])
        return [json.loads(line)["train_error"] for line in printed.splitlines()]

    return run


def _joblib(grid: Grid, arrays: Path) -> Program:
    def run(out: Path) -> list[float]:
        words = [str(arrays), str(out), str(usable_cores()), str(BATCH), json.dumps(_jobs(grid))]
        return json.loads(_output([sys.executable, "-m", "tools.benchmarks.torch_jobs", *words]))

    return run


def _compare(
    table: Table, name: str, programs: dict[str, Program], flags: argparse.Namespace
) -> None:
    """In turns, after a round that fills the caches and is not counted."""
    seconds: dict[str, list[float]] = {key: [] for key in programs}
    errors: dict[str, list[float]] = {}
    first_round = 1 if flags.quick else 0
    for number in range(first_round, flags.rounds + 1):
        for key, run in programs.items():
            with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as out:
                began = time.perf_counter()
                errors[key] = run(Path(out))
                if number > 0:
                    seconds[key].append(time.perf_counter() - began)
    ours, peer = programs
    medians = {k: statistics.median(v) for k, v in seconds.items()}
    row = {"sweep": name, "jobs": len(errors[ours]), "against": peer}
    row |= {"mptrain s": medians[ours], "its s": medians[peer], "×": medians[peer] / medians[ours]}
    row |= {"mptrain error %": 100 * statistics.fmean(errors[ours])}
    table.add(row | {"its error %": 100 * statistics.fmean(errors[peer])}, seconds)


def _shortened(grid: Grid, quick: bool) -> Grid:
    if not quick:
        return grid
    return {key: values[:2] if key == "lr" else values[:1] for key, values in grid.items()}


def _small(scratch: Path, flags: argparse.Namespace) -> dict[str, Program]:
    x = np.random.default_rng(0).normal(size=(2000, 20)).astype(np.float32)
    np.savez(scratch / "small.npz", x=x, y=(x[:, 0] * x[:, 1] + x[:, 2] > 0).astype(int))
    words = [f"--data={scratch}/small.npz", "--net=dense:32 relu dense:2", "--epochs=3"]
    grid = _shortened(SMALL_GRID, flags.quick)
    return {"mptrain": _sweep(grid, words), "a shell loop": _shell_loop(grid, words)}


def _fashion(scratch: Path, flags: argparse.Namespace) -> dict[str, Program]:
    """Both read plain arrays that are already decoded."""
    data = load_dataset(flags.data / FASHION, ReadOptions())
    arrays = data.take(np.arange(len(data)))
    for name, array in arrays.items():
        np.save(scratch / f"{name}.npy", array)
    words = [f"--data={scratch}/x.npy", f"--labels={scratch}/y.npy", f"--net={MLP}", "--epochs=1"]
    words += ["--optimizer=sgd", f"--batch-size={BATCH}"]
    grid = _shortened(FASHION_GRID, flags.quick)
    return {"mptrain": _sweep(grid, words), "PyTorch under joblib": _joblib(grid, scratch)}


COMPARISONS = {"small": _small, "fashion": _fashion}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("comparisons", nargs="*", metavar="NAME", help="by default both")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    add("--rounds", type=int, default=3, help="turns that each program gets (3)")
    add("--quick", action="store_true", help="two jobs, once: only to see that it runs")
    add("--json", type=Path, metavar="FILE", help="also write every figure and turn here")
    flags = parser.parse_args(arguments)
    comparisons = flags.comparisons or list(COMPARISONS)
    flags.rounds = 1 if flags.quick else flags.rounds
    if set(comparisons) - set(COMPARISONS) or flags.rounds < 1:
        parser.error(f"the comparisons are {' and '.join(COMPARISONS)}, and --rounds is at least 1")
    if "fashion" in comparisons and not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    table = Table(
        f"Seconds for the whole command on {usable_cores()} cores, the median of {flags.rounds}; "
        "and the jobs' mean error on their training data."
    )
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        for name in comparisons:
            _compare(table, name, COMPARISONS[name](Path(scratch), flags), flags)
    print(table.markdown())
    if flags.json:
        flags.json.write_text(json.dumps(vars(table), indent=1, ensure_ascii=False), "utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
