"""What must hold after a command was killed: for `tools/chaos.py`."""

import contextlib
import csv
import json
import os
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

import psutil
from PIL import Image
from safetensors.numpy import load_file

HANG_SECONDS = 120


class Fault(Exception):
    """A promise that was broken."""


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


def check_finished(name: str, out: Path, unbroken: dict[str, object]) -> None:
    broken = outcome(out)
    if differing := [key for key in unbroken | broken if unbroken.get(key) != broken.get(key)]:
        raise Fault(f"{name}: {differing[0]} is not that of the unbroken run")
    if drafts := list(out.rglob("*.tmp")):
        raise Fault(f"{name}: {drafts[0]} was left behind")
