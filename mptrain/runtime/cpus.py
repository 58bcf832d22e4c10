"""How many cores and how much memory this process may use."""

import os
from pathlib import Path

import psutil

from mptrain.errors import InputError
from mptrain.runtime import cgroups

TOPOLOGY = "/sys/devices/system/cpu"


def allowed_cpus() -> list[int]:
    """The numbers of the CPUs in this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The least of the affinity mask and the quotas of the control groups."""
    return min([len(allowed_cpus()), *cgroups.core_quotas()])


def _groups(name: str) -> int | None:
    """How many different values the allowed CPUs have in one of Linux's files on each."""
    try:
        return len({Path(TOPOLOGY, f"cpu{cpu}", name).read_text() for cpu in allowed_cpus()})
    except OSError:
        return None


def physical_cores() -> int:
    """The usable cores, if the threads of one core count once."""
    found = _groups("topology/thread_siblings_list") or psutil.cpu_count(logical=False)
    return min(usable_cores(), found or usable_cores())


def last_level_caches() -> int:
    """The number of third-level caches over the allowed CPUs. Data is slow to cross them."""
    return _groups("cache/index3/shared_cpu_list") or 1


def default_workers() -> int:
    """A worker for each physical core, since two that wait for each other gain little from
    sharing one. A single core's second thread is still used."""
    return max(physical_cores(), min(usable_cores(), 2))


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
