"""Kill parents and workers of train, online and sweep at random moments, saves included.

    python tools/chaos.py --kills 200

After each kill nothing may hang, stay alive, stay in shared memory or be unreadable. The command
is then given again, and once it finishes its models must have the bits of an unbroken run.
"""

import argparse
import contextlib
import csv
import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[1]
HANG_SECONDS = 120
# Done; a worker died; saved after SIGTERM; and killed outright.
STATUSES = (0, 1, 128 + signal.SIGTERM, -signal.SIGTERM, -signal.SIGKILL)
TRAIN = (
    "train --data ../images.npy --val-split 0.1 --batch-size 8 --block-size 800 --augment flip "
    "--greedy --back-off 0.9 --net 'conv:8:3:2 relu dropout:0.1 deconv:3:4:2'"
)
# Each runs in an empty folder beside the data.
COMMANDS = {
    "train": f"{TRAIN} --epochs 12 --workers 2 --out . --resume",
    "online": "online -d ../examples.vw --cache_file cache --passes 6 --early_terminate 9 -q ab "
    "--workers 2 -f model.safetensors",
    "sweep": f"sweep --out . --grid seed=1,2,3,4 --performers 2 --workers 2 -- {TRAIN} --epochs 2",
}


class Fault(Exception):
    """A promise that was broken."""


def make_data(folder: Path) -> None:
    draws = np.random.default_rng(0)
    coarse = draws.integers(256, size=(4000, 4, 4, 3), dtype=np.uint8)
    np.save(folder / "images.npy", coarse.repeat(4, 1).repeat(4, 2))
    with open(folder / "examples.vw", "w") as file:
        for words in draws.integers(300, size=(20_000, 2, 8)):
            first, second = (" ".join(f"w{word}" for word in part) for part in words)
            file.write(f"{np.mean(words % 2):.3f} |a {first} |b {second}\n")


def read_table(path: Path) -> None:
    """A row that is being added when the kill comes may be cut short, and no other."""
    widths = [len(row) for row in csv.reader(path.read_text().split("\n")[:-1])]
    if len(set(widths)) != 1:
        raise ValueError("its rows differ in length")


READERS: dict[str, Callable[[Path], object]] = {
    ".safetensors": load_file,
    ".json": lambda path: json.loads(path.read_text()),
    ".toml": lambda path: tomllib.loads(path.read_text()),
    ".csv": read_table,
    **dict.fromkeys((".png", ".tga"), lambda path: Image.open(path).load()),
}


def check_files(out: Path) -> None:
    for path in out.rglob("*"):
        try:
            READERS.get(path.suffix, str)(path)
        except Exception as error:
            raise Fault(f"{path} is unreadable: {error}") from None


def outcome(out: Path) -> dict[str, object]:
    """All of a finished command's work that does not depend on the clock."""
    found: dict[str, object] = {
        f"{path.relative_to(out)}:{name}": values.tobytes()
        for path in out.rglob("*.safetensors")
        for name, values in load_file(path).items()
    }
    for path in (*out.rglob("metrics.csv"), *out.glob("results.csv")):
        rows = csv.DictReader(path.read_text().splitlines())
        kept = ("job", "status", "block", "samples", "train_loss", "val_loss", "action")
        found[str(path.relative_to(out))] = sorted([row.get(k, "") for k in kept] for row in rows)
    return found


def session(leader: int) -> list[int]:
    """The live processes that a command started, whether or not they still have a parent."""
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members.append(pid)
    return members


def segments() -> set[Path]:
    return set(Path("/dev/shm").glob("psm_*"))


def await_none(remaining: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + HANG_SECONDS
    while left := remaining():
        if time.monotonic() > deadline:
            raise Fault(f"{what}: {left}")
        time.sleep(0.01)


def strike(process: subprocess.Popen, out: Path, seconds: float, draws: random.Random) -> str:
    """Wait for a moment, and kill. Says what it killed, unless the command had finished."""
    at_save, victim = draws.random() < 0.4, draws.choice(["parent", "child", "child", "group"])
    number = draws.choice([signal.SIGKILL] * 3 + [signal.SIGTERM])
    drafts = set(out.rglob("*.tmp"))
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(draws.uniform(0, seconds))
    while process.poll() is None:
        children = sorted(set(session(process.pid)) - {process.pid}) if victim == "child" else []
        if children or victim != "child":
            break
    while at_save and process.poll() is None and set(out.rglob("*.tmp")) <= drafts:
        time.sleep(0.0002)
    if process.poll() is not None:
        return ""
    try:
        pid = draws.choice(children) if victim == "child" else process.pid
        (os.killpg if victim == "group" else os.kill)(pid, number)
    except ProcessLookupError:
        return ""
    return f"{number.name} to {victim}{' in a save' * at_save}"


def sit(name: str, out: Path, meddle: Callable[[subprocess.Popen], str]) -> tuple[int, str]:
    """Run the command once, and check what it leaves. Returns its status and what was killed."""
    out.mkdir(exist_ok=True)
    before, log = segments(), out.with_suffix(".log")
    with open(log, "wb") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "mptrain", *shlex.split(COMMANDS[name])],
            cwd=out,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    killed = ""
    try:
        killed = meddle(process)
        await_none(lambda: process.poll() is None and process.pid, "it hangs")
        await_none(lambda: session(process.pid), "orphans")
        await_none(lambda: segments() - before, "leaked segments")
        if process.returncode not in (STATUSES if killed else [0]):
            raise Fault(f"exit status {process.returncode}")
        if b"Traceback" in log.read_bytes():
            raise Fault("a traceback")
        check_files(out)
    except Fault as fault:
        raise Fault(f"{name}, after {killed or 'no kill'}: {fault}\n{log.read_text()}") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return process.returncode, killed


def torment(name: str, folder: Path, kills: int, draws: random.Random) -> None:
    out = folder / name
    sit(name, out, lambda _: "")  # It may have to compile, so the next one is timed.
    shutil.rmtree(out)
    began = time.monotonic()
    sit(name, out, lambda _: "")
    seconds, unbroken, runs = time.monotonic() - began, outcome(out), 0
    if not unbroken:
        raise Fault(f"{name} left nothing to compare")
    done: Counter[str] = Counter()

    def meddle(process: subprocess.Popen) -> str:
        return strike(process, out, seconds, draws) if done.total() < kills else ""

    while done.total() < kills:
        shutil.rmtree(out)
        status = None
        while status != 0:
            status, killed = sit(name, out, meddle)
            done.update(filter(None, [killed]))
        broken = outcome(out)
        if differing := [key for key in unbroken | broken if unbroken.get(key) != broken.get(key)]:
            raise Fault(f"{name}: {differing[0]} is not that of the unbroken run")
        runs += 1
    print(f"{name}: {kills} kills, and {runs} runs with the bits of the unbroken one")
    for what, count in sorted(done.items()):
        print(f"  {count:4} {what}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=200, help="in all (default 200)")
    parser.add_argument("--seed", type=int, default=0, help="of the moments and the victims")
    parser.add_argument("--only", choices=COMMANDS, help="one command, in place of all three")
    flags = parser.parse_args()
    names, folder = [flags.only] if flags.only else list(COMMANDS), Path(tempfile.mkdtemp())
    make_data(folder)
    try:
        for place, name in enumerate(names):
            share = len(range(place, flags.kills, len(names)))
            torment(name, folder, share, random.Random(f"{flags.seed} {name}"))
    except Fault as fault:
        print(f"{fault}\nThe files are kept in {folder}", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
