"""`mptrain online` against the real Vowpal Wabbit, whole process against whole process.

    python tools/benchmarks/online.py [speed] [memory] [sharding] [--lines N] [--print-json]

The data is a generated click log: 13 numbers and 26 hashed strings a line.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

ROOT = Path(__file__).resolve().parents[2]
OURS = [sys.executable, "-m", "mptrain", "online"]
THEIRS = [sys.executable, "-m", "vowpalwabbit"]
CLICKS = ["--loss_function", "logistic", "-b", "22"]
NUMBERS, STRINGS = 13, 26
BLOCK = 50_000
LATER_PASSES = 4
NEVER = 2**31


def write_clicks(path, lines):
    """Columns have 10 to a million values with Zipf's frequencies, and labels follow them."""
    random = np.random.default_rng(0)
    sizes = np.geomspace(10, 1e6, STRINGS).astype(np.int64)
    effects = random.normal(0, 0.3, 1 << 16)
    numbers = " ".join(f"i{column}:%d" for column in range(NUMBERS))
    pattern = f"%d |i {numbers} |c{' %08x' * STRINGS}\n"
    with open(path, "w") as file:
        for start in range(0, lines, BLOCK):
            count = min(BLOCK, lines - start)
            counts = 1 + random.geometric(np.geomspace(0.5, 0.002, NUMBERS), (count, NUMBERS))
            ranks = (sizes ** random.random((count, STRINGS))).astype(np.int64)
            strings = (ranks * STRINGS + np.arange(STRINGS)) * 2654435761 % 2**32
            score = effects[strings >> 16].sum(1) + 0.2 * counts[:, 0] - 2
            labels = np.where(random.logistic(size=count) < score, 1, -1)
            rows = np.column_stack([labels, counts, strings]).tolist()
            file.writelines(pattern % tuple(row) for row in rows)


def start(command, **options):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE} | options
    return psutil.Popen(list(map(str, command)), env=os.environ | {"PYTHONPATH": path}, **options)


def finish(process):
    """The average loss that it reports."""
    report = process.stderr.read().decode()
    if process.wait():
        raise RuntimeError(f"{process.args} failed: {report}")
    return float(re.search(r"average loss = (\S+)", report)[1])


def race(commands, repeats):
    """Each command's median seconds, and its loss. They take turns, to share the host's moods."""
    seconds, losses = [[] for _ in commands], []
    for _ in range(repeats):
        losses = []
        for command, times in zip(commands, seconds, strict=True):
            started = time.perf_counter()
            losses.append(finish(start(command)))
            times.append(time.perf_counter() - started)
    return [statistics.median(times) for times in seconds], losses


def speed(folder, flags):
    """Later passes are timed in a run of their own, from a cache that each program has written."""
    data = ["-d", folder / "clicks.txt", *CLICKS]
    ours, theirs = [*OURS, *data, "--workers", flags.workers], [*THEIRS, *data]
    cached = [[*ours, "--cache_file", folder / "ours"], [*theirs, "--cache_file", folder / "vw"]]
    race(cached, 1)
    passes = ["--passes", LATER_PASSES, "--holdout_off"]
    cases = {
        "from text": ([ours, theirs], 2.5),
        "from text, -q ic": ([[*ours, "-q", "ic"], [*theirs, "-q", "ic"]], 1.5),
        f"{LATER_PASSES} passes from the cache": ([[*each, *passes] for each in cached], 2),
    }
    for case, (commands, target) in cases.items():
        seconds, losses = race(commands, flags.repeats)
        yield {
            "case": case,
            "mptrain_seconds": seconds[0],
            "vw_seconds": seconds[1],
            "speedup": seconds[1] / seconds[0],
            "target": target,
            "mptrain_loss": losses[0],
            "vw_loss": losses[1],
        }


def _peak_megabytes(command, data, copies):
    """The most that a process and its children hold, with shared pages counted once (PSS)."""
    process, peak = start(command, stdin=subprocess.PIPE), 0

    def feed():
        with process.stdin:
            for _ in range(copies):
                with open(data, "rb") as file:
                    process.stdin.writelines(iter(lambda file=file: file.read(1 << 20), b""))

    feeder = threading.Thread(target=feed)
    feeder.start()
    while feeder.is_alive():
        family = [process, *process.children(recursive=True)]
        try:
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        except psutil.Error:  # It has just ended.
            break
        feeder.join(0.1)
    finish(process)
    return peak / 1e6


def memory(folder, flags):
    """The lines come through a pipe, so that ten times as many need no disk."""
    command = [*OURS, *CLICKS, "--workers", flags.workers]
    for copies in (1, 10):
        yield {
            "lines": copies * flags.lines,
            "peak_megabytes": _peak_megabytes(command, folder / "clicks.txt", copies),
            "table_megabytes": 16 * 2**22 / 1e6,
        }


def sharding(folder, flags):
    """Crossing two namespaces of n strings gives wide examples that cost little to parse."""
    random = np.random.default_rng(0)
    data = folder / "wide.txt"
    for side in (8, 16, 32, 64, 128, 256):
        pattern = f"%d |a{' %x' * side} |b{' %x' * side}\n"
        lines = max(100 * flags.lines // side**2, 2)
        with open(data, "w") as file:
            for first in range(0, lines, BLOCK):
                rows = random.integers(1 << 16, size=(min(BLOCK, lines - first), 1 + 2 * side))
                rows[:, 0] = rows[:, 0] % 2 * 2 - 1
                file.writelines(pattern % tuple(row) for row in rows.tolist())
        command = [*OURS, "-d", data, *CLICKS, "-q", "ab", "--workers", flags.workers]
        commands = [[*command, "--shard-features", least] for least in (NEVER, 1)]
        (whole, sharded), _ = race(commands, flags.repeats)
        yield {
            "features": (side + 1) ** 2,
            "whole_seconds": whole,
            "sharded_seconds": sharded,
            "speedup": whole / sharded,
        }


PARTS = {"speed": speed, "memory": memory, "sharding": sharding}


def _markdown(rows):
    lines = [[name.replace("_", " ") for name in rows[0]], ["---"] * len(rows[0])]
    lines += [[f"{v:.4g}" if isinstance(v, float) else str(v) for v in r.values()] for r in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3, help="the median of these is reported")
    parser.add_argument("--print-json", action="store_true")
    flags = parser.parse_args(arguments)
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_clicks(folder / "clicks.txt", flags.lines)
        race([[*OURS, "-d", folder / "clicks.txt"]], 1)  # Compiles the kernels, once for a CPU.
        for part in flags.parts or PARTS:
            results[part] = list(PARTS[part](folder, flags))
            if not flags.print_json:
                print(_markdown(results[part]), flush=True)
    if flags.print_json:
        print(json.dumps(results))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
