"""The defaults on tables, beside those of CatBoost and LightGBM, on one core each.

The data folder holds tables14/ and tables17/, each with NAME.csv and a tasks.json that has each
table's target, task and the whole-number columns that are categories. `--checks` adds texts, a
forecast, a wild cell and growth, which read banking/ too.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import pandas as pd

import mptrain
from mptrain.api.inputs import load_inputs
from mptrain.settings.settings import Settings
from tools.benchmarks import machine
from tools.benchmarks.reading import ROOT, measure
from tools.benchmarks.table import Table
from tools.benchmarks.trees import fit_trees

PEERS = ("catboost", "lightgbm")
COLLECTIONS = ("tables14", "tables17")
# The copies of its rows are dropped, or the test would have rows of the training data.
WITH_COPIES = "tables17"
TEST_SHARE = 0.2
LEVEL = 0.9
NOTE = (
    "Log-loss or RMSE on a random fifth, or the latest of a dated table, as the geometric mean "
    "over the seeds {}. CPU seconds are those of mptrain's whole command, and of a peer's fit "
    "alone. Coverage is of 90% intervals. The errors' 95% intervals are of the first seed."
)


def split(
    source: Path, folder: Path, seed: int, tested: np.ndarray | None = None
) -> tuple[Path, Path]:
    """Holds out the rows at the places `tested`, or random ones. Cells stay as written."""
    frame = pd.read_csv(source, dtype=str, keep_default_na=False)
    held = np.random.default_rng(seed).permutation(len(frame)) < TEST_SHARE * len(frame)
    if tested is not None:
        held = np.isin(np.arange(len(frame)), tested)
    frame[~held].to_csv(folder / "train.csv", index=False)
    frame[held].to_csv(folder / "test.csv", index=False)
    return folder / "train.csv", folder / "test.csv"


def test_loss(predictions: np.ndarray, truths: pd.Series, classes: list[str] | None) -> float:
    if classes is None:
        return float(np.sqrt(np.mean(np.square(predictions.ravel() - truths.to_numpy(float)))))
    places = truths.astype(str).map(classes.index).to_numpy()
    return float(-np.log(predictions[np.arange(len(places)), places].clip(1e-15)).mean())


def train(data: Path, target: str, out: Path, *flags: str, checkout: Path = ROOT) -> Any:
    command = ["-m", "mptrain", "train", "--data", str(data), "--target", target, "--out", str(out)]
    return measure(*command, "--overwrite", "--quiet", "--workers", "1", *flags, checkout=checkout)


def own_settings(task: dict[str, Any]) -> dict[str, str]:
    settings = {"categorical": ",".join(task["categorical"])} if task["categorical"] else {}
    return settings | ({} if task["task"] == "classify" else {"task": "regress"})


def latest_rows(source: Path, task: dict[str, Any]) -> np.ndarray | None:
    """The places of the latest rows, if a run finds that the table runs along a date."""
    settings = Settings(data=str(source), target=task["target"], **own_settings(task))
    splitter = load_inputs(settings).train.any_splitter()
    return None if splitter.times is None else splitter.rows[splitter.held_out(TEST_SHARE, 0)]


def without_copies(source: Path, folder: Path) -> Path:
    frame = pd.read_csv(source, dtype=str, keep_default_na=False)
    frame.drop_duplicates().to_csv(folder / source.name, index=False)
    return folder / source.name


def overlap(val: dict[str, Any], test: dict[str, Any], name: str) -> bool:
    lows = (val[f"val_{name}_low"], test[f"{name}_low"])
    return max(lows) <= min(val[f"val_{name}_high"], test[f"{name}_high"])


def one_split(
    source: Path, task: dict[str, Any], folder: Path, seed: int, flags: argparse.Namespace
) -> tuple[dict[str, float], dict[str, Any]]:
    """The losses and the seconds, and what the run and `eval` say of the error."""
    train_file, test_file = split(source, folder, seed, latest_rows(source, task))
    truths = pd.read_csv(test_file)[task["target"]]
    own = [*flags.flags.split()]
    own += [word for key, value in own_settings(task).items() for word in (f"--{key}", value)]
    row = {}
    for name, checkout in (("other", flags.other), ("mptrain", ROOT)):
        if checkout:
            usage = train(train_file, task["target"], folder / name, *own, checkout=checkout)
            model = mptrain.load(folder / name, workers=1)
            classes = list(map(str, model.classes)) or None
            row[name] = test_loss(model.predict(test_file, allow_drift=True), truths, classes)
            row[f"{name} s"] = usage.cpu_seconds
    for peer in flags.peers:
        fit = fit_trees(peer, train_file, test_file, task)
        row[peer] = test_loss(fit.predictions, truths, classes and sorted(classes))
        row[f"{peer} s"] = fit.cpu_seconds
    if not classes:
        lower, upper = model.predict_interval(test_file, LEVEL, allow_drift=True)
        row["coverage"] = truths.between(lower[:, 0], upper[:, 0]).mean()
    val = json.loads((folder / "mptrain" / "result.json").read_text())
    test = model.evaluate(test_file, allow_drift=True)
    return row, {
        "split": val["split"],
        "validation error": f"{val['val_error_low']:.4g} to {val['val_error_high']:.4g}",
        "test error": f"{test['error_low']:.4g} to {test['error_high']:.4g}",
        **{f"{name} overlaps": overlap(val, test, name) for name in ("error", "loss")},
    }


def all_tasks(data: Path) -> dict[str, tuple[Path, dict[str, Any]]]:
    """Each table's file and task, by its name."""
    tasks = {}
    for collection in COLLECTIONS:
        for name, task in json.loads((data / collection / "tasks.json").read_text()).items():
            tasks[name] = (data / collection / f"{name}.csv", task)
    return tasks


def against_trees(flags: argparse.Namespace, folder: Path) -> Table:
    tasks = all_tasks(flags.data)
    table = Table(NOTE.format(", ".join(map(str, flags.seeds))))
    ratios: dict[str, list[float]] = {}
    overlaps: dict[str, list[bool]] = {"error overlaps": [], "loss overlaps": []}
    for name in flags.tables or tasks:
        source, task = tasks[name]
        if source.parent.name == WITH_COPIES:
            source = without_copies(source, folder)
        results = [one_split(source, task, folder, seed, flags) for seed in flags.seeds]
        splits, intervals = zip(*results, strict=True)
        means = {key: geometric_mean(own[key] for own in splits) for key in splits[0]}
        row = {key: value if key.endswith(" s") else f"{value:.5g}" for key, value in means.items()}
        for peer in [*flags.peers, *(["other"] if flags.other else [])]:
            for key, unit in ((f"loss over {peer}", ""), (f"time over {peer}", " s")):
                ratios.setdefault(key, []).append(means["mptrain" + unit] / means[peer + unit])
                row[key] = f"{ratios[key][-1]:.3f}"
        for key, found in overlaps.items():
            found += [own[key] for own in intervals]
        table.add({"table": name, **row, **intervals[0]})
    for name, summary in (("geometric mean", geometric_mean), ("median", median), ("worst", max)):
        table.add({"table": name, **{key: f"{summary(own):.3f}" for key, own in ratios.items()}})
    table.add({"table": "all", **{k: f"{sum(own)} of {len(own)}" for k, own in overlaps.items()}})
    return table


def main(arguments: list[str]) -> int:
    from tools.benchmarks.table_checks import checks

    parser = argparse.ArgumentParser("tools/bench.py tables", description=__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", metavar="NAME", help="by default, all")
    add("--seeds", nargs="+", type=int, default=[0], help="of the splits (0)")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    add("--flags", default="", help="more flags for mptrain, as in --flags='--effort fast'")
    add("--other", type=Path, metavar="DIR", help="also run the mptrain of the checkout there")
    add("--checks", action="store_true", help="run the other checks instead")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    flags = parser.parse_args(arguments)
    if not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    flags.other = flags.other and flags.other.resolve()
    if flags.other and not (flags.other / "mptrain").is_dir():
        parser.error(f"{flags.other} is no checkout of mptrain")
    print("; ".join(f"{key} {value}" for key, value in machine.describe().items()))
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        table = (checks if flags.checks else against_trees)(flags, Path(scratch))
    print(f"\n## tables\n\n{table.markdown()}")
    return 0
