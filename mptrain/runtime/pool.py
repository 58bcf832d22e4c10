"""Workers that start once and then run one kernel after another, all together."""

import contextlib
import copy
import os
import select
import subprocess
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from mptrain.errors import InputError, RunError
from mptrain.runtime.cache import load_kernel
from mptrain.runtime.library import Compiled
from mptrain.runtime.segment import segment_of
from mptrain.runtime.target import BARRIER_WORDS as BARRIER_WORDS
from mptrain.runtime.worker_process import WorkerProcess, end_all

MAX_WORKERS = 256
# Multiply-adds that repay starting one more process.
STARTING_WORK = 2e9

# What pointer arguments are relative to: an array, or a kernel to be called by address.
Space = np.ndarray | Compiled


def addresses(spaces: Sequence[Space]) -> list[int]:
    return [space.address if isinstance(space, Compiled) else space.ctypes.data for space in spaces]


class WorkerPool:
    """The calling thread as a pool of one: no process, and no need for shared memory."""

    workers = 1
    shared = False

    def __init__(self) -> None:
        self.results: list[int] = []

    def start(self, kernel: str, spaces: Sequence[Space], **arguments: Any) -> None:
        """Have every worker call a kernel, with its `tid` and `workers` among the arguments.

        Pointers are `Ref`s into `spaces`, which are numbered from 1.
        """
        self.starter(kernel, spaces, arguments)()

    def starter(
        self, kernel: str, spaces: Sequence[Space], arguments: Mapping[str, Any]
    ) -> Callable[[], None]:
        """A function that does that `start`, as often as it is called. It keeps the spaces."""
        # If the kernel is told how many workers are `active`, the others sleep on.
        call = self.prepare(kernel, spaces, arguments, arguments.get("active", self.workers))

        def start() -> None:
            self.results = call()

        return start

    def prepare(
        self, kernel: str, spaces: Sequence[Space], arguments: Mapping[str, Any], count: int
    ) -> Callable[[], list[int]]:
        """A function that has the first `count` workers, all in this process, make that call."""
        assert count == 1
        call = load_kernel(kernel).bound({**arguments, "tid": 0, "workers": 1}, addresses(spaces))
        # The default keeps the memory alive whose addresses the call holds.
        return lambda kept=spaces: [call()]  # type: ignore[misc]

    def wait(self, timeout: float | None = None) -> bool:
        """Wait, and say whether all workers have returned. `results` then has their values."""
        return True

    @property
    def ready(self) -> bool:
        """Whether the pool can take a call: it is neither closed nor in the middle of one."""
        return True

    def reserve(self, count: int) -> None:
        """Have so many workers start now, so that they are ready for a later call."""

    def workers_for(self, work: float) -> int:
        """The workers to use for so many multiply-adds, if some of them have yet to start."""
        return self.workers

    def split(self, parts: int) -> list["WorkerPool"]:
        """Up to so many pools that share out these workers, each for a thread of its own.

        They need no closing, and this pool takes no call while they are in use.
        """
        return [self]

    def defer(self, job: Callable[[], None]) -> None:
        """Do a job once the workers have their next call, or at `catch_up`, in turn with others.

        Where the workers are in this process, that is now.
        """
        job()

    def catch_up(self) -> None:
        """Do the jobs that have been deferred."""

    def spare(self) -> None:
        """Have the workers finish their call, so that the run can save: they outlive a SIGTERM
        that reached them too, and continue if they were suspended."""

    def close(self) -> None:
        """End the workers, whatever they are doing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class ProcessPool(WorkerPool):
    """Worker processes, pinned in turn to `cpus` if given. Arrays must be in segments.

    The first `eager` start at once, by default all, and the others once a call needs them. When a
    worker dies, the rest are killed and the call in progress raises RunError. The pool takes over
    those that are `started` already, and does not pin them.
    """

    shared = True

    def __init__(
        self,
        workers: int,
        cpus: Sequence[int] = (),
        eager: int = MAX_WORKERS,
        started: Sequence[WorkerProcess] = (),
    ) -> None:
        if not 1 <= workers <= MAX_WORKERS:
            raise InputError(f"--workers must be from 1 to {MAX_WORKERS}, not {workers}")
        super().__init__()
        self.workers = workers
        self._cpus = cpus
        self._started = list(started)
        self._deaths: list[str] = []
        self._deferred: deque[Callable[[], None]] = deque()
        self._close = weakref.finalize(self, end_all, self._started)
        self.reserve(min(eager, workers))

    @property
    def processes(self) -> list["subprocess.Popen[bytes]"]:
        return [worker.process for worker in self._started]

    @property
    def ready(self) -> bool:
        return self._close.alive and not any(worker.is_busy for worker in self._started)

    def _check_ready(self) -> None:
        if self._deaths:
            raise RunError(self._deaths[0])
        if not self.ready:
            raise RunError("the workers were stopped in the middle of their work")

    def reserve(self, count: int) -> None:
        for number in range(len(self._started), count if self._close.alive else 0):
            self._started.append(WorkerProcess(number))
            if self._cpus:
                cpu = self._cpus[number % len(self._cpus)]
                os.sched_setaffinity(self._started[-1].process.pid, {cpu})

    def workers_for(self, work: float) -> int:
        return int(min(self.workers, max(len(self._started), work // STARTING_WORK)))

    def split(self, parts: int) -> list[WorkerPool]:
        self.reserve(self.workers)
        pools: list[WorkerPool] = []
        for part in range(parts):
            pool = copy.copy(self)
            pool._started = self._started[part::parts]
            pool._deferred = deque()
            pool.workers = len(pool._started)
            pools.append(pool)
        return pools

    def starter(
        self, kernel: str, spaces: Sequence[Space], arguments: Mapping[str, Any]
    ) -> Callable[[], None]:
        self._check_ready()
        compiled = load_kernel(kernel)
        count = arguments.get("active", self.workers)
        self.reserve(count)
        kernels = [compiled, *(space for space in spaces if isinstance(space, Compiled))]
        arrays = [space for space in spaces if not isinstance(space, Compiled)]
        places = [s.name if isinstance(s, Compiled) else _place(s) for s in spaces]
        segments = list(filter(None, map(segment_of, arrays)))
        called = self._started[:count]
        for worker in self._started:
            with self._watching(worker):
                worker.detach_unused()
                if worker in called:
                    worker.provide(kernels, segments)
        shares = ({"tid": tid, "workers": count} for tid in range(count))
        encoded = [compiled.encode({**arguments, **share}) for share in shares]

        def start(kept: object = spaces) -> None:
            self._check_ready()
            self.results = [0] * count
            for worker, words in zip(called, encoded, strict=True):
                worker.is_busy = True
                with self._watching(worker):
                    worker.channel.send(("run", compiled.name, words, places))

        return start

    def defer(self, job: Callable[[], None]) -> None:
        self._deferred.append(job)

    def catch_up(self) -> None:
        try:
            while self._deferred:
                self._deferred.popleft()()
        finally:
            self._deferred.clear()  # A later job may speak of what a failed one was to do.

    def wait(self, timeout: float | None = None) -> bool:
        self.catch_up()
        deadline = None if timeout is None else time.monotonic() + timeout
        # Idle workers are watched too: their channel is readable only once they have died.
        tids = {worker.descriptor: tid for tid, worker in enumerate(self._started)}
        channels = select.poll()
        for descriptor in tids:
            channels.register(descriptor, select.POLLIN)
        while any(worker.is_busy for worker in self._started):
            left = None if deadline is None else 1000 * max(0.0, deadline - time.monotonic())
            answered = channels.poll(left)
            if not answered:
                return False
            for tid in sorted(tids[descriptor] for descriptor, _ in answered):
                worker = self._started[tid]
                with self._watching(worker):
                    self.results[tid] = worker.channel.recv()
                worker.is_busy = False
        return True

    def spare(self) -> None:
        for worker in self._started:
            worker.spare()

    def close(self) -> None:
        self._close()

    @contextlib.contextmanager
    def _watching(self, worker: WorkerProcess) -> Iterator[None]:
        """Ends all workers if that one's channel fails. The parts of a pool tell the same cause."""
        try:
            yield
        except (EOFError, OSError) as error:
            if self._close.alive and not isinstance(error, EOFError | ConnectionError):
                raise
            self._deaths.append(worker.cause_of_death())
            self.close()
            raise RunError(self._deaths[0]) from None


def _place(array: np.ndarray) -> tuple[int, int]:
    """An array's segment, and its offset there."""
    segment = segment_of(array)
    if segment is None:
        raise TypeError("workers can reach only contiguous arrays in shared memory")
    return segment.serial, array.ctypes.data - np.frombuffer(segment, np.uint8).ctypes.data
