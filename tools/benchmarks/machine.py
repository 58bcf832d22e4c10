"""The machine: what it is, its peak arithmetic, and the memory that processes take of it."""

import contextlib
import importlib.metadata
import platform
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

import psutil

from mptrain.runtime import target
from mptrain.runtime.arena import Arena
from mptrain.runtime.cpus import usable_cores
from mptrain.runtime.pool import ProcessPool
from mptrain.version import VERSION

SPIN = "mptrain.kernels.peak:spin"
SPIN_SECONDS = 0.1
SPINS = 20
LOOK_SECONDS = 0.02


def describe() -> dict[str, object]:
    facts = {"cpu": target.CPU_NAME, "cores": usable_cores(), "vector bits": 32 * target.LANES}
    versions = {"python": platform.python_version(), "mptrain": VERSION}
    for package in ("numba", "torch", "jax"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return facts | versions


def counts_up_to(cores: int) -> list[int]:
    """The powers of two up to a number of cores, and that number."""
    return sorted({cores, *(2**power for power in range(cores.bit_length()))})


def peak_flops() -> float:
    """FLOP/s of all cores at once on multiply-adds in registers: the best of many tries."""
    arena = Arena()
    out = arena.add(target.REGISTERS * target.LANES * usable_cores())
    arena.allocate("the peak's results")
    rounds = 2**16
    rates = []
    with ProcessPool(usable_cores()) as pool:
        while len(rates) <= SPINS:
            began = time.perf_counter()
            pool.start(SPIN, [arena.memory], out=out, rounds=rounds)
            pool.wait()
            seconds = time.perf_counter() - began
            if seconds < SPIN_SECONDS:
                rounds *= 2
            else:
                rates.append(sum(pool.results) / seconds)
    return max(rates)


def tree_bytes(root: psutil.Process) -> int:
    """The resident memory of a process and all below it, with shared pages counted once.

    Proportional sizes alone would leave out what strangers share, such as a library that another
    contender has loaded; so each file counts at least as much as any one process holds of it.
    """
    private = 0
    most = defaultdict(int)
    shares = defaultdict(int)
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            for area in process.memory_maps():
                private += area.anonymous
                most[area.path] = max(most[area.path], area.rss - area.anonymous)
                shares[area.path] += area.pss - area.anonymous
    return private + sum(max(most[path], shares[path]) for path in most)


@contextlib.contextmanager
def watching_memory(root: psutil.Process) -> Iterator[list[int]]:
    """Gives a list that gains the tree's bytes many times a second."""
    sizes = []
    done = threading.Event()

    def look() -> None:
        while not done.wait(LOOK_SECONDS):
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes.append(tree_bytes(root))

    watcher = threading.Thread(target=look)
    watcher.start()
    try:
        yield sizes
    finally:
        done.set()
        watcher.join()
