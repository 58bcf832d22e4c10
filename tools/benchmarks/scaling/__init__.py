"""How much more cores gain: measured on those of this machine, and predicted for any number.

measure   each job on 1, 2, 4… workers, beside as many separate runs, and PyTorch
predict   the gain on up to 64 cores, from the ops of each worker timed alone on one core
check     that model's predictions for two rows that were measured on 16 cores
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from mptrain.runtime.cpus import usable_cores
from tools.benchmarks import machine
from tools.benchmarks.scaling import measured, predicted
from tools.benchmarks.scaling.jobs import JOBS, USUAL_JOBS
from tools.benchmarks.workloads import Bench

PARTS = ("measure", "predict", "check")
PREDICTED_CORES = [2, 4, 8, 16, 32, 64]
MAX_MEASURED_CORES = 16


def read_flags(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench.py scaling", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all three")
    add("--jobs", nargs="+", choices=JOBS, default=USUAL_JOBS, metavar="JOB", help=", ".join(JOBS))
    add("--cores", nargs="+", type=int, help="the numbers of cores to measure or to predict")
    add("--torch", action="store_true", help="also measure PyTorch; the default above two cores")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for mptrain")
    add("--rounds", type=int, default=5, help="turns of each contender; commands get half (5)")
    add("--seconds", type=float, default=0.4, help="the least length of a turn (0.4)")
    add("--samples", type=int, help="use only so many of each data set, for a quick look")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    add("--json", type=Path, metavar="FILE", help="also write every figure and turn here")
    flags = parser.parse_args(arguments)
    if not set(flags.parts) <= set(PARTS) or not flags.data:
        parser.error(f"a part is one of {', '.join(PARTS)}, and --data or MPTRAIN_DATA is needed")
    return flags


def main(arguments: list[str]) -> None:
    flags = read_flags(arguments)
    report = {"machine": machine.describe()}
    print("; ".join(f"{key} {value}" for key, value in report["machine"].items()))
    here = flags.cores or machine.counts_up_to(min(usable_cores(), MAX_MEASURED_CORES))
    peers = ["torch"] if flags.torch or usable_cores() > 2 else []
    settings = dict(setting.split("=", 1) for setting in flags.set)
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        sizes = {"samples": flags.samples, "rounds": flags.rounds, "seconds": flags.seconds}
        bench = Bench(flags.data, Path(scratch), settings=settings, rows=None, peers=peers, **sizes)
        parts = {
            "measure": lambda: measured.measure(bench, flags.jobs, here),
            "predict": lambda: predicted.predict(bench, flags.jobs, flags.cores or PREDICTED_CORES),
            "check": lambda: predicted.check(bench),
        }
        for part in flags.parts or PARTS:
            tables = parts[part]()
            print(f"\n## {part}", *(table.markdown() for table in tables), sep="\n\n", flush=True)
            report[part] = list(map(vars, tables))
            if flags.json:
                flags.json.write_text(json.dumps(report, indent=1, ensure_ascii=False), "utf-8")
