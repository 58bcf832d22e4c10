"""Workers that start once and then run one kernel after another, all together."""

import contextlib
import os
import signal
import socket
import subprocess
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import connection
from typing import Any, NoReturn, Self

import numpy as np

from mptrain.errors import InputError, RunError
from mptrain.runtime.cache import load_kernel
from mptrain.runtime.launch import describe_exit, launch, signals_blocked
from mptrain.runtime.library import Compiled
from mptrain.runtime.segment import Segment, segment_of
from mptrain.runtime.target import BARRIER_WORDS as BARRIER_WORDS

MAX_WORKERS = 256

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
        # If the kernel is told how many workers are `active`, other threads sleep on.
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

    When a worker dies, the rest are killed and the call in progress raises RunError.
    """

    shared = True

    def __init__(self, workers: int, cpus: Sequence[int] = ()) -> None:
        if not 1 <= workers <= MAX_WORKERS:
            raise InputError(f"--workers must be from 1 to {MAX_WORKERS}, not {workers}")
        super().__init__()
        self.workers = workers
        self.processes: list[subprocess.Popen[bytes]] = []
        self._channels: list[connection.Connection] = []
        self._busy: list[connection.Connection] = []
        self._attached: dict[int, weakref.ref[Segment]] = {}
        self._kernels: set[str] = set()
        self._close = weakref.finalize(self, _end, self.processes, self._channels)
        for tid in range(workers):
            ours, theirs = connection.Pipe()
            # A worker unblocks SIGTERM once it has a handler, so it can always be spared.
            with theirs, signals_blocked({signal.SIGTERM}):
                end = theirs.fileno()
                process = launch(
                    "mptrain.runtime.worker", str(end), stdin=subprocess.PIPE, pass_fds=[end]
                )
            self.processes.append(process)
            self._channels.append(ours)
            if cpus:
                os.sched_setaffinity(process.pid, {cpus[tid % len(cpus)]})

    @property
    def ready(self) -> bool:
        return self._close.alive and not self._busy

    def _check_ready(self) -> None:
        if not self.ready:
            raise RunError("the workers were stopped in the middle of their work")

    def starter(
        self, kernel: str, spaces: Sequence[Space], arguments: Mapping[str, Any]
    ) -> Callable[[], None]:
        self._check_ready()
        compiled = load_kernel(kernel)
        for serial in [serial for serial, alive in self._attached.items() if alive() is None]:
            del self._attached[serial]
            for tid in range(self.workers):
                self._send(tid, ("detach", serial))
        self._load([compiled, *(space for space in spaces if isinstance(space, Compiled))])
        places = [s.name if isinstance(s, Compiled) else self._attach(s) for s in spaces]
        encoded = [
            compiled.encode({**arguments, "tid": tid, "workers": self.workers})
            for tid in range(self.workers)
        ]

        def start(kept: object = spaces) -> None:
            self._check_ready()
            self.results = [0] * self.workers
            self._busy = list(self._channels)
            for tid, words in enumerate(encoded):
                self._send(tid, ("run", compiled.name, words, places))

        return start

    def wait(self, timeout: float | None = None) -> bool:
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._busy:
            left = None if deadline is None else max(0.0, deadline - time.monotonic())
            # Idle workers are watched too: their channel is readable only once they have died.
            answered = connection.wait(self._channels, left)
            if not answered:
                return False
            for tid, channel in enumerate(self._channels):
                if channel in answered:
                    try:
                        self.results[tid] = channel.recv()
                    except (EOFError, ConnectionError):
                        self._fail(tid)
                    self._busy.remove(channel)
        return True

    def spare(self) -> None:
        for process in self.processes:
            if process.stdin and not process.stdin.closed:
                with contextlib.suppress(BrokenPipeError):  # The next wait reports the death.
                    os.write(process.stdin.fileno(), b".")
            process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self._close()

    def _load(self, kernels: list[Compiled]) -> None:
        """Send the workers the machine code that they do not have yet."""
        new = {k.name: k.content for k in kernels if k.name not in self._kernels}
        if new:
            self._kernels.update(new)
            for tid in range(self.workers):
                self._send(tid, ("load", new))

    def _attach(self, array: np.ndarray) -> tuple[int, int]:
        """An array's segment and offset, once the workers have mapped the segment."""
        segment = segment_of(array)
        if segment is None:
            raise TypeError("workers can reach only contiguous arrays in shared memory")
        if segment.serial not in self._attached:
            self._attached[segment.serial] = weakref.ref(segment)
            for tid in range(self.workers):
                self._send(tid, ("attach", segment.serial, len(segment)), segment.descriptor)
        return segment.serial, array.ctypes.data - np.frombuffer(segment, np.uint8).ctypes.data

    def _send(self, tid: int, message: tuple[Any, ...], descriptor: int | None = None) -> None:
        channel = self._channels[tid]
        try:
            channel.send(message)
            if descriptor is not None:
                with socket.socket(fileno=os.dup(channel.fileno())) as carrier:
                    socket.send_fds(carrier, [b"."], [descriptor])
        except ConnectionError:
            self._fail(tid)

    def _fail(self, tid: int) -> NoReturn:
        process = self.processes[tid]
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
        self.close()
        raise RunError(
            f"worker {tid} (process {process.pid}) {describe_exit(process.returncode)}"
        ) from None


def _end(processes: list["subprocess.Popen[bytes]"], channels: list[connection.Connection]) -> None:
    for process in processes:
        process.kill()
    for process, channel in zip(processes, channels, strict=True):
        process.communicate()
        channel.close()
