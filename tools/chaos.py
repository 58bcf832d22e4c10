"""Signal parents and workers of train, online and sweep at random moments, saves included.

    python tools/chaos.py --kills 1000 --parallel 2

After each SIGKILL, SIGTERM, SIGHUP or SIGINT nothing may hang, stay alive, stay in shared memory
or be unreadable. The command is then given again. Once it finishes, its models must have the bits
of an unbroken run, and no draft of a file may be left.
"""

import argparse
import contextlib
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tools.chaos_checks import (  # noqa: E402
    Fault,
    await_none,
    check_files,
    check_finished,
    outcome,
    segments,
    session,
)

SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGHUP, signal.SIGINT]
# Children block these, so sending one to a child alone would try nothing.
TERMINAL_SIGNALS = (signal.SIGHUP, signal.SIGINT)
SHARE_AT_SAVES = 0.4
RESUMED_SHARE = 0.7
TRAIN = (
    "train --data ../images.npy --val-split 0.1 --batch-size 8 --block-size 600 --augment flip "
    "--greedy --back-off 0.9 --net 'conv:8:3:2 relu dropout:0.1 deconv:3:4:2'"
)
# Each runs in an empty folder beside the data.
COMMANDS = {
    "train": f"{TRAIN} --epochs 8 --workers 2 --out . --resume",
    "online": "online -d ../examples.vw --cache_file cache --passes 6 --early_terminate 9 -q ab "
    "--workers 2 -f model.safetensors",
    "sweep": f"sweep --out . --grid seed=1,2,3 --performers 2 --workers 2 -- {TRAIN} --epochs 2",
}


class Kill(NamedTuple):
    number: signal.Signals
    victim: str
    in_save: bool

    def __str__(self) -> str:
        text = f"{self.number.name} to {self.victim}"
        return f"{text} in a save" if self.in_save else text


class Report(NamedTuple):
    kills: Counter[str]
    runs: int
    faults: list[str]


def make_data(folder: Path) -> None:
    draws = np.random.default_rng(0)
    coarse = draws.integers(256, size=(2000, 4, 4, 3), dtype=np.uint8)
    np.save(folder / "images.npy", coarse.repeat(4, 1).repeat(4, 2))
    with open(folder / "examples.vw", "w") as file:
        for words in draws.integers(300, size=(20_000, 2, 8)):
            first, second = (" ".join(f"w{word}" for word in part) for part in words)
            file.write(f"{np.mean(words % 2):.3f} |a {first} |b {second}\n")


def kill_at_random(
    process: subprocess.Popen, out: Path, seconds: float, draws: random.Random
) -> Kill | None:
    """Wait for up to so many seconds, and send a signal, unless the command has finished."""
    number = draws.choice(SIGNALS)
    victims = ["parent", "group"]
    if number not in TERMINAL_SIGNALS:
        victims += ["child", "child"]
    kill = Kill(number, draws.choice(victims), draws.random() < SHARE_AT_SAVES)
    drafts = set(out.rglob("*.tmp"))
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(draws.uniform(0, seconds))
    targets = [process.pid]
    while kill.victim == "child" and process.poll() is None:
        if targets := sorted(set(session(process.pid)) - {process.pid}):
            break
        time.sleep(0.005)
    while kill.in_save and process.poll() is None and set(out.rglob("*.tmp")) <= drafts:
        time.sleep(0.0002)
    if process.poll() is not None:
        return None
    send = os.killpg if kill.victim == "group" else os.kill
    try:
        send(draws.choice(targets), number)
    except ProcessLookupError:
        return None
    return kill


def check_exit(status: int, log: str, kill: Kill | None) -> None:
    allowed = [0]
    if kill and kill.victim == "child":
        allowed.append(1)
    elif kill:
        # Before its handler is in place, and after, the signal ends the command outright.
        allowed += [128 + kill.number, -kill.number]
        in_mptrain = "in main\n" in log and "init_import_site" not in log
        if kill.number == signal.SIGINT and "KeyboardInterrupt" in log and not in_mptrain:
            return  # Python itself was starting or ending.
    if status not in allowed:
        raise Fault(f"exit status {status}")
    if "Traceback" in log:
        raise Fault("a traceback")


def run_once(
    name: str, out: Path, disturb: Callable[[subprocess.Popen], Kill | None] = lambda process: None
) -> tuple[int, Kill | None]:
    """Run the command, and check what it leaves. Returns its status and what was killed."""
    out.mkdir(exist_ok=True)
    before = segments()
    log = out.with_suffix(".log")
    with open(log, "wb") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "mptrain", *shlex.split(COMMANDS[name])],
            cwd=out,
            env=os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    kill = None
    try:
        kill = disturb(process)
        await_none(lambda: process.poll() is None and process.pid, "it hangs")
        await_none(lambda: session(process.pid), "orphans")
        await_none(lambda: segments() - before, "leaked segments")
        check_exit(process.returncode, log.read_text(), kill)
        check_files(out)
    except Fault as fault:
        raise Fault(f"{name}, after {kill or 'no kill'}: {fault}\n{log.read_text()}") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return process.returncode, kill


def run_series(name: str, out: Path, kills: int, seed: str) -> Report:
    """Runs of one command, each killed and given again until it finishes, up to so many kills."""
    draws = random.Random(seed)
    began = time.monotonic()
    run_once(name, out)
    seconds = time.monotonic() - began
    unbroken = outcome(out)
    if not unbroken:
        raise Fault(f"{name} left nothing to compare")
    done: Counter[str] = Counter()
    runs = 0
    faults: list[str] = []

    def disturb(process: subprocess.Popen) -> Kill | None:
        if done.total() == kills:
            return None
        # A run that resumes has less to do, and would mostly finish before its kill.
        resumes = any(out.rglob("last.safetensors"))
        kill = kill_at_random(process, out, seconds * (RESUMED_SHARE if resumes else 1), draws)
        if kill:
            done[str(kill)] += 1
        return kill

    while done.total() < kills and len(faults) < kills:
        shutil.rmtree(out, ignore_errors=True)
        try:
            while run_once(name, out, disturb)[0] != 0:
                pass
            check_finished(name, out, unbroken)
            runs += 1
        except Fault as fault:
            kept = out.rename(out.with_name(f"{out.name}-fault-{len(faults)}"))
            faults.append(f"{fault}\nIts files are kept in {kept}")
    return Report(done, runs, faults)


def summarize(name: str, reports: list[Report]) -> int:
    """Print what became of a command, and return its number of faults."""
    kills = sum((report.kills for report in reports), Counter())
    runs = sum(report.runs for report in reports)
    faults = [fault for report in reports for fault in report.faults]
    print(
        f"{name}: {kills.total()} kills, {runs} runs with the bits of the unbroken one, "
        f"{len(faults)} faults"
    )
    for what, count in sorted(kills.items()):
        print(f"  {count:4} {what}", flush=True)
    for fault in faults:
        print(fault, file=sys.stderr)
    return len(faults)


def shares(total: int, parts: int) -> list[int]:
    return [len(range(part, total, parts)) for part in range(parts)]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=200, help="in all (default 200)")
    parser.add_argument("--parallel", type=int, default=1, help="commands at a time (default 1)")
    parser.add_argument("--seed", type=int, default=0, help="of the moments and the victims")
    parser.add_argument("--only", choices=COMMANDS, help="one command, in place of all three")
    flags = parser.parse_args()
    # Under nohup or in a script's background, the commands would inherit these as ignored.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    names = [flags.only] if flags.only else list(COMMANDS)
    folder = Path(tempfile.mkdtemp())
    make_data(folder)
    faults = 0
    with ProcessPoolExecutor(flags.parallel) as pool:
        for name, kills in zip(names, shares(flags.kills, len(names)), strict=True):
            run_once(name, folder / name)  # It may have to compile, which must not be timed.
            series = [
                pool.submit(
                    run_series,
                    name,
                    folder / f"{name}-{part}",
                    share,
                    f"{flags.seed} {name} {part}",
                )
                for part, share in enumerate(shares(kills, flags.parallel))
            ]
            faults += summarize(name, [each.result() for each in series])
    if faults:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
