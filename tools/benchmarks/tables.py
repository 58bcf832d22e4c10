"""The defaults on tables, beside CatBoost, LightGBM and a linear model, on one core each.

The data folder holds tables14/ and tables17/, each with NAME.csv and a tasks.json that has each
table's target, task and the whole-number columns that are categories. The other groups are made
here: `noise` adds 100 columns of noise to six tables, `small` has ten of under 1,000 rows, and
`drawn` has five that each suit one family of models. `--checks` reads banking/ too.
"""

import argparse
import json
import logging
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mptrain
from mptrain.runtime.launch import ONE_THREAD
from tools.benchmarks import machine, table_summary, trees
from tools.benchmarks.reading import ROOT, Usage, measure
from tools.benchmarks.table_cases import GROUPS, HELD_OUT, Case, all_cases, write_split
from tools.benchmarks.table_summary import EFFORTS, SCRIPT, Record
from tools.benchmarks.trees import PEERS, fit_peer

LEVEL = 0.9
CHECKS = ("latency", "wild", "forecast", "texts", "growth")


def test_loss(predictions: np.ndarray, truths: pd.Series, classes: list[str] | None) -> float:
    if classes is None:
        return float(np.sqrt(np.mean(np.square(predictions.ravel() - truths.to_numpy(float)))))
    places = truths.astype(str).map(classes.index).to_numpy()
    return float(-np.log(predictions[np.arange(len(places)), places].clip(1e-15)).mean())


def train(data: Path, target: str, out: Path, *flags: str, checkout: Path = ROOT) -> Usage:
    command = ["-m", "mptrain", "train", "--data", str(data), "--target", target, "--out", str(out)]
    return measure(*command, "--overwrite", "--quiet", "--workers", "1", *flags, checkout=checkout)


def _overlaps(val: dict[str, Any], test: dict[str, Any]) -> bool:
    """Whether the run's own interval for its loss meets that of the test's."""
    low = max(val["val_loss_low"], test["loss_low"])
    return bool(low <= min(val["val_loss_high"], test["loss_high"]))


def _add_run(record: Record, name: str, run: Path, test_file: Path, truths: pd.Series) -> None:
    model = mptrain.load(run, workers=1)
    classes = list(map(str, model.classes)) or None
    record.losses[name] = test_loss(model.predict(test_file, allow_drift=True), truths, classes)
    if not classes:
        lower, upper = model.predict_interval(test_file, LEVEL, allow_drift=True)
        record.coverage[name] = float(truths.between(lower[:, 0], upper[:, 0]).mean())
    val = json.loads((run / "result.json").read_text())
    record.overlaps[name] = _overlaps(val, model.evaluate(test_file, allow_drift=True))


def one_split(case: Case, seed: int, peers: list[str], flags: argparse.Namespace) -> Record:
    """Runs each contender on one split, in turn."""
    logging.getLogger("mptrain").setLevel(logging.ERROR)
    record = Record(case.name, case.group, case.table in HELD_OUT, seed)
    target = case.task["target"]
    own = [word for key, value in case.settings.items() for word in (f"--{key}", value)]
    own += flags.flags.split()
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        folder = Path(scratch)
        train_file, test_file = write_split(case, seed, folder)
        truths = pd.read_csv(test_file)[target]
        runs = [(f"{effort} {flags.flags}".strip(), effort, ROOT) for effort in flags.efforts]
        runs += [("other", flags.efforts[0], flags.other)] if flags.other else []
        for number, (name, effort, checkout) in enumerate(runs):
            run = folder / f"run{number}"
            usage = train(train_file, target, run, "--effort", effort, *own, checkout=checkout)
            record.seconds[name] = usage.cpu_seconds
            _add_run(record, name, run, test_file, truths)
        if "fast" in flags.efforts:
            arguments = str(train_file), json.dumps(case.task), str(folder / "model.txt")
            record.seconds[SCRIPT] = measure(trees.__file__, *arguments).cpu_seconds
        for peer in peers:
            fit = fit_peer(peer, train_file, test_file, case.task)
            record.losses[peer] = test_loss(fit.predictions, truths, fit.classes)
            record.seconds[peer] = fit.cpu_seconds
    return record


def warm_up(folder: Path) -> None:
    """Has the kernels compiled that a table's runs use, so that no timed run does that."""
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    frame = pd.DataFrame({"x": x, "shop": [f"shop {n % 20}" for n in range(len(x))]})
    for targets in (x + random.normal(size=len(x)), np.exp(x), np.where(x > 0, "high", "low")):
        frame.assign(y=targets).to_csv(folder / "warm.csv", index=False)
        train(folder / "warm.csv", "y", folder / "warm", "--epochs", "2", "--keep", "x")


def _take_core(free: Any) -> None:
    core = free.get()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})


def against_peers(
    cases: list[Case], known: list[Record], flags: argparse.Namespace
) -> list[Record]:
    """Runs each case on each split, the largest tables first, and notes each result at once."""
    reused = {(each.case, each.seed, peer) for each in known if flags.reuse for peer in each.losses}
    os.environ.update(ONE_THREAD)
    context = multiprocessing.get_context("spawn")
    free = context.SimpleQueue()
    for core in range(flags.jobs):
        free.put(core)
    records = []
    with ProcessPoolExecutor(flags.jobs, context, _take_core, (free,)) as pool:
        started = []
        for seed in flags.seeds:
            for case in sorted(cases, key=lambda case: -case.size):
                peers = [peer for peer in flags.peers if (case.name, seed, peer) not in reused]
                started.append(pool.submit(one_split, case, seed, peers, flags))
        try:
            for done in as_completed(started):
                records.append(done.result())
                print(records[-1].progress(), file=sys.stderr)
                if flags.results:
                    table_summary.append_record(flags.results, records[-1])
        finally:
            pool.shutdown(cancel_futures=True)
    return records


def chosen_cases(flags: argparse.Namespace, parser: argparse.ArgumentParser) -> list[Case]:
    cases = all_cases(flags.data)
    if unknown := set(flags.tables or ()).difference(case.name for case in cases):
        parser.error(f"{min(unknown)!r} is none of {', '.join(case.name for case in cases)}")
    cases = [case for case in cases if case.group in flags.groups]
    cases = [case for case in cases if not flags.tables or case.name in flags.tables]
    if flags.part:
        cases = [case for case in cases if (case.table in HELD_OUT) == (flags.part == "held-out")]
    return cases


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tools/bench.py tables", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", choices=GROUPS, default=GROUPS, help="by default, all")
    add("--tables", nargs="+", metavar="NAME", help="such as pima, pima.small or delays.drawn")
    add("--part", choices=("tuning", "held-out"), help="only the tables of that part")
    add("--seeds", nargs="+", type=int, default=[0], help="of the splits (0)")
    add("--efforts", nargs="*", choices=EFFORTS, default=EFFORTS, help="by default, all")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="by default, all")
    add("--jobs", type=int, default=1, help="splits at a time, each on a core of its own (1)")
    add("--results", type=Path, metavar="FILE", help="add the results there, and summarise it all")
    add("--reuse", action="store_true", help="skip a peer whose loss is in --results already")
    add("--summary", action="store_true", help="only summarise --results")
    add("--flags", default="", help="more flags for mptrain, as in --flags='--epochs 5'")
    add("--other", type=Path, metavar="DIR", help="also run the mptrain of the checkout there")
    add("--checks", nargs="*", choices=CHECKS, help="run these other checks instead, or all")
    add("--rows", nargs="+", type=int, default=[100_000, 1_000_000], help="for the check of growth")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    return parser


def main(arguments: list[str]) -> int:
    from tools.benchmarks.table_checks import checks

    parser = make_parser()
    flags = parser.parse_args(arguments)
    if (flags.summary or flags.reuse) and not flags.results:
        parser.error("--summary and --reuse need --results")
    if not (flags.data or flags.summary):
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    flags.other = flags.other and flags.other.resolve()
    if flags.other and not ((flags.other / "mptrain").is_dir() and flags.efforts):
        parser.error("--other needs a checkout of mptrain, and one of --efforts to compare")
    facts = machine.describe()
    if not 1 <= flags.jobs <= facts["cores"]:
        parser.error(f"--jobs is from 1 to {facts['cores']}")
    records = table_summary.read_records(flags.results) if flags.results else []
    print("; ".join(f"{key} {value}" for key, value in facts.items()))
    if not flags.summary:
        flags.data = flags.data.resolve()
        cases = chosen_cases(flags, parser) if flags.checks is None else []
        with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
            warm_up(Path(scratch))
            if flags.checks is not None:
                table = checks(flags.checks or CHECKS, flags, Path(scratch))
                print(f"\n## tables: checks\n\n{table.markdown()}")
                return 0
        records += against_peers(cases, records, flags)
    for title, table in table_summary.summaries(records).items():
        print(f"\n## tables: {title}\n\n{table.markdown()}")
    return 0
