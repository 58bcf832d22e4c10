"""`mptrain online` against the real Vowpal Wabbit, whole process against whole process.

    python tools/benchmarks/online.py [speed] [learners] [memory] [sharding] [--lines N]

The data is a generated click log: 13 numbers and 26 hashed strings a line. Each `online_*.py`
beside this file adds its `SECTIONS`: functions of a scratch folder and the flags that give a table.
"""

import argparse
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

ROOT = Path(__file__).resolve().parents[2]
if __name__ == "__main__":
    sys.path[0] = str(ROOT)

from tools.benchmarks.machine import describe, watching_memory  # noqa: E402
from tools.benchmarks.table import Table  # noqa: E402

OURS = [sys.executable, "-m", "mptrain", "online"]
THEIRS = [sys.executable, "-m", "vowpalwabbit"]
CLICKS = ["--loss_function", "logistic", "-b", "22"]
NUMBERS = 13
STRINGS = 26
BLOCK = 50_000
LATER_PASSES = 4
# FTRL does not normalise, so the log's large counts need a low rate.
LEARNERS = (
    "--ftrl --ftrl_alpha 0.005",
    "--coin",
    "--lrq ic4",
    "--lrq ic4 --lrqdropout",
    "--lrqfa ic4",
)
NEVER = 2**31


def write_clicks(path, lines):
    """Columns have 10 to a million values with Zipf's frequencies, and labels follow them."""
    random = np.random.default_rng(0)
    sizes = np.geomspace(10, 1e6, STRINGS).astype(np.int64)
    effects = random.normal(0, 0.3, 2**16)
    numbers = " ".join(f"i{column}:%d" for column in range(NUMBERS))
    pattern = f"%d |i {numbers} |c{' %08x' * STRINGS}\n"
    with open(path, "w") as file:
        for start in range(0, lines, BLOCK):
            count = min(BLOCK, lines - start)
            counts = 1 + random.geometric(np.geomspace(0.5, 0.002, NUMBERS), (count, NUMBERS))
            ranks = (sizes ** random.random((count, STRINGS))).astype(np.int64)
            strings = (ranks * STRINGS + np.arange(STRINGS)) * 2654435761 % 2**32
            score = effects[strings // 2**16].sum(1) + 0.2 * counts[:, 0] - 2
            labels = np.where(random.logistic(size=count) < score, 1, -1)
            rows = np.column_stack([labels, counts, strings]).tolist()
            file.writelines(pattern % tuple(row) for row in rows)


def click_log(folder, flags):
    """The path of the log, which is written when a section first needs it."""
    path = folder / "clicks.txt"
    if not path.exists():
        write_clicks(path, flags.lines)
    return path


def launch(command, stdin=subprocess.DEVNULL):
    # An installed package starts from bytecode, as Vowpal Wabbit's does here.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    pipes = {"stdin": stdin, "stderr": subprocess.PIPE}
    return psutil.Popen(list(map(str, command)), cwd=ROOT, env=environment, **pipes)


def reported_loss(process):
    """The average loss that it reports as it ends."""
    report = process.communicate()[1].decode()
    if process.returncode:
        raise RuntimeError(f"{process.args} failed: {report}")
    return re.search(r"average loss = (\S+)", report)[1]


def compare(commands, rounds):
    """Each command's seconds in every round, and its loss. Turns even out a busy host."""
    turns = {name: [] for name in commands}
    losses = {}
    for _ in range(rounds):
        for name, command in commands.items():
            began = time.perf_counter()
            losses[f"loss of {name}"] = reported_loss(launch(command))
            turns[name].append(time.perf_counter() - began)
    return turns, losses


def timed(cases, flags):
    """A row for each case, which is both programs' commands and more flags for them."""
    table = Table(f"Seconds for {flags.lines:,} lines with {' '.join(CLICKS)}: medians.")
    for case, (commands, more) in cases.items():
        turns, losses = compare(
            {name: [*each, *more] for name, each in commands.items()}, flags.rounds
        )
        seconds = {name: median(times) for name, times in turns.items()}
        ratio = seconds["VW"] / seconds["mptrain"]
        table.add({"row": case, **seconds, "ratio": ratio, **losses}, turns)
    return table


def _plain_commands(folder, flags):
    data = ["-d", click_log(folder, flags), *CLICKS]
    return {"mptrain": [*OURS, *data, "--workers", flags.workers], "VW": [*THEIRS, *data]}


def speed(folder, flags):
    plain = _plain_commands(folder, flags)
    cached = {name: [*command, "--cache_file", folder / name] for name, command in plain.items()}
    compare(cached, 1)
    cases = {
        "from text": (plain, []),
        "from text, -q ic": (plain, ["-q", "ic"]),
        f"{LATER_PASSES} passes from the cache": (
            cached,
            ["--passes", LATER_PASSES, "--holdout_off"],
        ),
    }
    return timed(cases, flags)


def learners(folder, flags):
    reported_loss(
        launch([*OURS, "--no_stdin", "--ftrl"])
    )  # Compiles their kernel, if it is missing.
    plain = _plain_commands(folder, flags)
    return timed({more: (plain, more.split()) for more in LEARNERS}, flags)


def memory(folder, flags):
    table = Table("Peak MB of all processes together, on lines from a pipe. The table is 67 MB.")
    log = click_log(folder, flags)
    for copies in (1, 10):
        process = launch([*OURS, *CLICKS, "--workers", flags.workers], subprocess.PIPE)
        with watching_memory(process) as sizes:
            for _ in range(copies):
                with open(log, "rb") as file:
                    shutil.copyfileobj(file, process.stdin, 2**20)
            reported_loss(process)
        table.add({"lines": f"{copies * flags.lines:,}", "MB": max(sizes) / 1e6})
    return table


def sharding(folder, flags):
    table = Table("Seconds for wide examples, made by crossing two namespaces: medians.")
    random = np.random.default_rng(0)
    data = folder / "wide.txt"
    for side in (15, 31, 63, 127, 255):
        features = (side + 1) ** 2
        rows = random.integers(2**16, size=(1 + 100 * flags.lines // features, 1 + 2 * side))
        rows[:, 0] = rows[:, 0] % 2 * 2 - 1
        np.savetxt(data, rows, f"%d |a{' %x' * side} |b{' %x' * side}")
        command = [*OURS, "-d", data, *CLICKS, "-q", "ab", "--workers", flags.workers]
        ways = {"whole": NEVER, "sharded": 1}
        commands = {way: [*command, "--shard-features", least] for way, least in ways.items()}
        turns, _ = compare(commands, flags.rounds)
        seconds = {way: median(times) for way, times in turns.items()}
        ratio = seconds["whole"] / seconds["sharded"]
        table.add({"features": features, **seconds, "ratio": ratio}, turns)
    return table


SECTIONS = {"speed": speed, "learners": learners, "memory": memory, "sharding": sharding}


def _all_sections():
    sections = dict(SECTIONS)
    for path in sorted(Path(__file__).parent.glob("online_*.py")):
        sections |= importlib.import_module(f"tools.benchmarks.{path.stem}").SECTIONS
    return sections


def main(arguments):
    sections = _all_sections()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(sections)}; by default all")
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is reported")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every turn here")
    flags = parser.parse_args(arguments)
    if unknown := set(flags.sections) - set(sections):
        parser.error(f"there is no section {', '.join(unknown)}")
    report = {"machine": describe()}
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        folder = Path(scratch)
        reported_loss(launch([*OURS, "--no_stdin"]))  # Compiles whatever is missing.
        for name in flags.sections or sections:
            table = sections[name](folder, flags)
            print(f"\n## online {name}\n\n{table.markdown()}", flush=True)
            report[name] = vars(table)
    if flags.json:
        flags.json.write_text(json.dumps(report, indent=1))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
