"""How many cores and how much memory this process may use."""

import math
import os
from pathlib import Path

import psutil

from mptrain.errors import InputError

CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(*names: str) -> list[int]:
    """The positive numbers in those of the named cgroup files that exist."""
    paths = [CGROUP / name for name in names]
    words = [word for path in paths if path.exists() for word in path.read_text().split()]
    return [int(word) for word in words if word.isdigit()]


def allowed_cpus() -> list[int]:
    """The numbers of the CPUs in this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The smaller of the affinity mask and the container's quota."""
    cores = len(allowed_cpus())
    quota = _cgroup_numbers("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores


def usable_memory() -> int:
    """Bytes that can be allocated without swapping or passing the container's limit."""
    limits = _cgroup_numbers("memory.max", "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *limits])


def parse_cpus(text: str) -> list[int]:
    """CPU numbers from a list such as `0,2-5`."""
    if not hasattr(os, "sched_setaffinity"):
        raise InputError("--cpus needs a system that can pin processes, such as Linux")
    allowed = allowed_cpus()
    cpus: list[int] = []
    for part in text.split(","):
        ends = part.strip().split("-")
        if len(ends) > 2 or not all(map(str.isdecimal, ends)) or int(ends[0]) > int(ends[-1]):
            raise InputError(f"--cpus takes a list such as 0,2-5, not {text!r}")
        for cpu in range(int(ends[0]), int(ends[-1]) + 1):
            if cpu not in allowed:
                raise InputError(f"--cpus names CPU {cpu}, which this process may not use")
            cpus.append(cpu)
    return cpus
