"""How many cores and how much memory this process may use."""

import os

import psutil

from mptrain.errors import InputError
from mptrain.runtime import cgroups


def allowed_cpus() -> list[int]:
    """The numbers of the CPUs in this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The least of the affinity mask and the quotas of the control groups."""
    return min([len(allowed_cpus()), *cgroups.core_quotas()])


def usable_memory() -> int:
    """Bytes that can be allocated without swapping or passing a control group's limit."""
    return min([psutil.virtual_memory().available, *cgroups.memory_left()])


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
