"""Measure mptrain beside PyTorch and JAX. Markdown goes to stdout, progress to stderr.

    python tools/bench.py                          every CPU section
    python tools/bench.py speed --rows mlp-64 --solo --set profile=true
    python tools/bench.py gpu --json gpu.json
    python tools/bench.py online --help            also daemon, sweep, reading, tables, serving,
                                                   photos, texts, encoders, audit, honesty,
                                                   forecast and scaling

The data folder holds fashion-mnist/train-images-idx3-ubyte.gz with its labels, and cifar10/train
and cifar10/test with a subfolder for each class.
"""

import argparse
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
# Some hosts set these for old OpenBLAS builds; they would slow whatever calls a current one.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
# An installed package starts from bytecode, as the peers do; a checkout has to write its own.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from mptrain.errors import InputError, RunError  # noqa: E402
from tools.benchmarks import commands, inference, machine, races  # noqa: E402
from tools.benchmarks.workloads import WORKLOADS, Bench  # noqa: E402

SECTIONS = {
    "speed": races.speed,
    "memory": races.memory,
    "growth": races.growth,
    "sharing": commands.sharing,
    "startup": commands.startup,
    "ranks": commands.ranks,
    "headline": commands.headline,
    "inference": inference.inference,
    "bfloat16": commands.bfloat16,
    "gpu": races.gpu,
}
# Each has flags of its own.
OTHERS = (
    "online",
    "daemon",
    "sweep",
    "reading",
    "tables",
    "serving",
    "photos",
    "encoders",
    "audit",
    "texts",
    "honesty",
    "forecast",
    "scaling",
)


def read_flags(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}")
    add("--rows", nargs="+", choices=WORKLOADS, metavar="ROW", help=f"of {', '.join(WORKLOADS)}")
    add("--peers", nargs="+", choices=races.PEERS, help="by default, all that suit the section")
    add("--solo", action="store_const", const=[], dest="peers", help="run only mptrain")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for mptrain")
    add("--rounds", type=int, default=5, help="turns that each contender gets (5)")
    add("--seconds", type=float, default=0.4, help="the least length of a turn (0.4)")
    add("--samples", type=int, help="use only so many of each data set, for a quick look")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    add("--json", type=Path, metavar="FILE", help="also write every figure and turn here")
    flags = parser.parse_args(arguments)
    if unknown := [name for name in flags.sections if name not in SECTIONS]:
        parser.error(f"{unknown[0]!r} is none of {', '.join([*SECTIONS, *OTHERS])}")
    if not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    if flags.rounds < 1 or not all("=" in setting for setting in flags.set):
        parser.error("--rounds is at least 1, and --set takes KEY=VALUE")
    return flags


def main(arguments: list[str]) -> int:
    if arguments and arguments[0] in OTHERS:
        return importlib.import_module(f"tools.benchmarks.{arguments[0]}").main(arguments[1:]) or 0
    flags = read_flags(arguments)
    report = {"machine": machine.describe()}
    print("; ".join(f"{key} {value}" for key, value in report["machine"].items()))
    status = 0
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        options = {key: getattr(flags, key) for key in ("rows", "peers", "rounds", "seconds")}
        settings = dict(setting.split("=", 1) for setting in flags.set)
        bench = Bench(flags.data, Path(scratch), flags.samples, settings, **options)
        for name in flags.sections or [name for name in SECTIONS if name != "gpu"]:
            try:
                table = SECTIONS[name](bench)
            except (InputError, RunError) as error:
                print(f"the section {name} failed: {error}", file=sys.stderr)
                status = 1
                continue
            print(f"\n## {name}\n\n{table.markdown()}", flush=True)
            report[name] = vars(table)
            if flags.json:
                flags.json.write_text(json.dumps(report, indent=1, ensure_ascii=False), "utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
