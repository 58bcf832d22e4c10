"""The defaults on tables, beside those of CatBoost and LightGBM, on one core each.

The data folder holds tables14/NAME.csv, and tables14/tasks.json with each table's target, task and
the whole-number columns that are categories. `--checks` adds texts, a forecast, a wild cell and
growth, which read banking/ too.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd

import mptrain
from tools.benchmarks import machine
from tools.benchmarks.reading import measure
from tools.benchmarks.table import Table
from tools.benchmarks.trees import fit_trees

PEERS = ("catboost", "lightgbm")
TEST_SHARE = 0.2
LEVEL = 0.9
NOTE = (
    "Log-loss or RMSE on a random fifth, as the geometric mean over the seeds {}. CPU seconds are "
    "those of mptrain's whole command, and of a peer's fit alone. Coverage is of 90% intervals."
)


def split(source: Path, folder: Path, seed: int) -> tuple[Path, Path]:
    """Cells stay as they were written."""
    frame = pd.read_csv(source, dtype=str, keep_default_na=False)
    held = np.random.default_rng(seed).permutation(len(frame)) < TEST_SHARE * len(frame)
    frame[~held].to_csv(folder / "train.csv", index=False)
    frame[held].to_csv(folder / "test.csv", index=False)
    return folder / "train.csv", folder / "test.csv"


def test_loss(predictions: np.ndarray, truths: pd.Series, classes: list[str] | None) -> float:
    if classes is None:
        return float(np.sqrt(np.mean(np.square(predictions.ravel() - truths.to_numpy(float)))))
    places = truths.astype(str).map(classes.index).to_numpy()
    return float(-np.log(predictions[np.arange(len(places)), places].clip(1e-15)).mean())


def train(data: Path, target: str, out: Path, *flags: str) -> Any:
    command = ["-m", "mptrain", "train", "--data", str(data), "--target", target, "--out", str(out)]
    return measure(*command, "--overwrite", "--quiet", "--workers", "1", *flags)


def one_split(
    source: Path, task: dict[str, Any], folder: Path, seed: int, flags: argparse.Namespace
) -> dict[str, float]:
    train_file, test_file = split(source, folder, seed)
    truths = pd.read_csv(test_file)[task["target"]]
    own = [*flags.flags.split()]
    if task["categorical"]:
        own += ["--categorical", ",".join(task["categorical"])]
    classifies = task["task"] == "classify"
    if not classifies:
        own += ["--task", "regress"]
    usage = train(train_file, task["target"], folder / "run", *own)
    model = mptrain.load(folder / "run", workers=1)
    classes = list(map(str, model.classes)) if classifies else None
    row = {"mptrain": test_loss(model.predict(test_file), truths, classes)}
    row["mptrain s"] = usage.cpu_seconds
    for peer in flags.peers:
        fit = fit_trees(peer, train_file, test_file, task)
        row[peer] = test_loss(fit.predictions, truths, classes and sorted(classes))
        row[f"{peer} s"] = fit.cpu_seconds
    if not classifies:
        lower, upper = model.predict_interval(test_file, LEVEL)
        row["coverage"] = truths.between(lower[:, 0], upper[:, 0]).mean()
    return row


def against_trees(flags: argparse.Namespace, folder: Path) -> Table:
    tasks = json.loads((flags.data / "tables14" / "tasks.json").read_text())
    table = Table(NOTE.format(", ".join(map(str, flags.seeds))))
    ratios: dict[str, list[float]] = {}
    for name in flags.tables or tasks:
        source = flags.data / "tables14" / f"{name}.csv"
        splits = [one_split(source, tasks[name], folder, seed, flags) for seed in flags.seeds]
        means = {key: geometric_mean(own[key] for own in splits) for key in splits[0]}
        row = {key: value if key.endswith(" s") else f"{value:.5g}" for key, value in means.items()}
        for peer in flags.peers:
            for key, unit in ((f"loss over {peer}", ""), (f"time over {peer}", " s")):
                ratios.setdefault(key, []).append(means["mptrain" + unit] / means[peer + unit])
                row[key] = f"{ratios[key][-1]:.3f}"
        table.add({"table": name, **row})
    for name, summary in (("geometric mean", geometric_mean), ("worst", max)):
        table.add({"table": name, **{key: f"{summary(own):.3f}" for key, own in ratios.items()}})
    return table


def main(arguments: list[str]) -> int:
    from tools.benchmarks.table_checks import checks

    parser = argparse.ArgumentParser("tools/bench.py tables", description=__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", metavar="NAME", help="by default, all")
    add("--seeds", nargs="+", type=int, default=[0], help="of the splits (0)")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    add("--flags", default="", help="more flags for mptrain, as in --flags='--effort fast'")
    add("--checks", action="store_true", help="run the other checks instead")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    flags = parser.parse_args(arguments)
    if not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    print("; ".join(f"{key} {value}" for key, value in machine.describe().items()))
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        table = (checks if flags.checks else against_trees)(flags, Path(scratch))
    print(f"\n## tables\n\n{table.markdown()}")
    return 0
