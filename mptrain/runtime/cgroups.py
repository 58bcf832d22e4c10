"""The limits that Linux's control groups, of version 1 or 2, set for this process.

A container's limits are at the root of the tree. Slurm and systemd set theirs further down, and
each one holds for all the groups below it.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from mptrain.runtime.integers import ceil_div

MOUNT = "/sys/fs/cgroup"
MEMBERSHIP = "/proc/self/cgroup"
# Version 1 has no word for "no limit", and shows a number above this.
MAX_LIMIT = 2**62


class _MemoryFiles(NamedTuple):
    limits: tuple[str, ...]
    usage: str
    # The keys of `memory.stat` for cached files, which the system drops when memory is needed.
    reclaimable: tuple[str, ...]


_MEMORY_FILES = {
    1: _MemoryFiles(
        ("memory.limit_in_bytes",),
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
    # Above `memory.high`, which systemd's MemoryHigh= sets, a group is throttled.
    2: _MemoryFiles(
        ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file")
    ),
}
_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}


def _lines(path: str) -> list[str]:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.readall()).splitlines()
    except OSError:
        return []


def _numbers(folder: str, *names: str) -> list[int]:
    """The whole numbers in these files. `max` and `-1`, which mean no limit, are left out."""
    lines = [line for name in names for line in _lines(f"{folder}/{name}")]
    return [int(word) for line in lines for word in line.split() if word.isdecimal()]


def _groups(controller: str) -> Iterator[tuple[int, str]]:
    """The version and the folder of this process's group, and of each of its ancestors."""
    paths = {}
    for line in _lines(MEMBERSHIP):
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    if controller in paths:
        version = 1
        folder = f"{MOUNT}/{controller}"
        path = paths[controller]
    else:
        version = 2
        folder = MOUNT
        path = paths.get("", "/")
    yield version, folder
    for name in filter(None, path.split("/")):
        folder = f"{folder}/{name}"
        yield version, folder


def core_quotas() -> Iterator[int]:
    """Each group's CPU quota, in cores, rounded up."""
    for version, folder in _groups("cpu"):
        numbers = _numbers(folder, *_QUOTA_FILES[version])
        if len(numbers) == 2:
            quota, period = numbers
            yield ceil_div(quota, period)


def memory_left() -> Iterator[int]:
    """The bytes that each group with a limit can still take."""
    for version, folder in _groups("memory"):
        files = _MEMORY_FILES[version]
        limit = min(_numbers(folder, *files.limits), default=MAX_LIMIT)
        if limit >= MAX_LIMIT:
            continue
        used = sum(_numbers(folder, files.usage))
        for line in _lines(f"{folder}/memory.stat"):
            key, _, value = line.partition(" ")
            if key in files.reclaimable:
                used -= int(value)
        yield max(limit - max(used, 0), 0)
