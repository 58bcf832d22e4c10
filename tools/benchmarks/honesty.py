"""Compare the error that a run reports with the one that its model has on new data."""

import argparse
import importlib
import logging
import os
import pkgutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mptrain.errors import InputError, RunError
from tools.benchmarks import honesty_kinds
from tools.benchmarks.honesty_kinds import Trial
from tools.benchmarks.table import Table

NOTE = (
    "Means over {} seeds. `within` counts the seeds at which new data's error lies in the run's "
    "95% interval. `ratio` is the reported error over new data's, and `coverage` is the share of "
    "the next period that lies in its 90% prediction intervals."
)


def all_kinds() -> dict[str, Callable[[int, Path], Trial]]:
    kinds = {}
    for module in pkgutil.iter_modules(honesty_kinds.__path__):
        kinds |= importlib.import_module(f"{honesty_kinds.__name__}.{module.name}").KINDS
    return kinds


def summary(trials: list[Trial]) -> dict[str, Any]:
    def reported(key: str) -> np.ndarray:
        return np.array([trial.result.get(key) for trial in trials], float)

    new = np.array([trial.new_error for trial in trials])
    within = (reported("val_error_low") <= new) & (new <= reported("val_error_high"))
    splits = Counter(trial.result.get("split") for trial in trials)
    coverages = [trial.coverage for trial in trials if trial.coverage is not None]
    return {
        "split": ", ".join(f"{kind} ({count})" for kind, count in splits.most_common()),
        "reported": float(reported("val_error").mean()),
        "new data": float(new.mean()),
        "within": f"{within.sum()} of {len(trials)}",
        "ratio": float((reported("val_error") / new).mean()) if new.all() else None,
        "coverage": float(np.mean(coverages)) if coverages else None,
    }


def main(arguments: list[str]) -> int:
    kinds = all_kinds()
    parser = argparse.ArgumentParser("tools/bench.py honesty", description=__doc__)
    add = parser.add_argument
    add("--kinds", nargs="+", choices=kinds, metavar="KIND", help=f"of {', '.join(kinds)}")
    add("--seeds", type=int, default=20, help="how many data sets of each kind to draw (20)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for mptrain")
    add("--data", default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    flags = parser.parse_args(arguments)
    if flags.seeds < 1 or not all("=" in setting for setting in flags.set):
        parser.error("--seeds is at least 1, and --set takes KEY=VALUE")
    if flags.data:
        os.environ["MPTRAIN_DATA"] = flags.data
    honesty_kinds.SETTINGS.update(setting.split("=", 1) for setting in flags.set)
    logging.getLogger("mptrain").setLevel(logging.ERROR)
    table = Table(NOTE.format(flags.seeds))
    status = 0
    for name in flags.kinds or kinds:
        trials = []
        try:
            for seed in range(flags.seeds):
                with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
                    trials.append(kinds[name](seed, Path(scratch)))
        except (InputError, RunError) as error:
            print(f"the kind {name} failed: {error}", file=sys.stderr)
            status = 1
            continue
        table.add({"data": name} | summary(trials))
    print(f"\n## honesty\n\n{table.markdown()}")
    return status
