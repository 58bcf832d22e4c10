"""The parent's end of one worker process. It is light, so workers can start before NumPy loads."""

import contextlib
import os
import signal
import socket
import subprocess
import weakref
from collections.abc import Iterator
from multiprocessing import connection
from typing import TYPE_CHECKING

from mptrain.runtime.launch import describe_exit, launch, signals_blocked

if TYPE_CHECKING:
    from mptrain.runtime.library import Compiled
    from mptrain.runtime.segment import Segment


class WorkerProcess:
    """A running `runtime/worker.py`, with the segments and the kernels that it has been sent."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.channel, theirs = connection.Pipe()
        self.descriptor = self.channel.fileno()
        # A worker unblocks SIGTERM once it has a handler, so it can always be spared.
        with theirs, signals_blocked({signal.SIGTERM}):
            end = theirs.fileno()
            self.process = launch(
                "mptrain.runtime.worker", str(end), stdin=subprocess.PIPE, pass_fds=[end]
            )
        self.is_busy = False
        self._attached: dict[int, weakref.ref[Segment]] = {}
        self._kernels: set[str] = set()

    def provide(self, kernels: list["Compiled"], segments: list["Segment"]) -> None:
        """Send the machine code and the segments that it does not have yet."""
        if new := {k.name: k.content for k in kernels if k.name not in self._kernels}:
            self._kernels.update(new)
            self.channel.send(("load", new))
        for segment in segments:
            if segment.serial not in self._attached:
                self._attached[segment.serial] = weakref.ref(segment)
                self.channel.send(("attach", segment.serial, len(segment)))
                with socket.socket(fileno=os.dup(self.channel.fileno())) as carrier:
                    socket.send_fds(carrier, [b"."], [segment.descriptor])

    def detach_unused(self) -> None:
        """Have it unmap the segments that the parent has dropped."""
        for serial in [serial for serial, alive in self._attached.items() if alive() is None]:
            del self._attached[serial]
            self.channel.send(("detach", serial))

    def spare(self) -> None:
        lifeline = self.process.stdin
        if lifeline and not lifeline.closed:
            with contextlib.suppress(BrokenPipeError):  # The next wait reports the death.
                os.write(lifeline.fileno(), b".")
        self.process.send_signal(signal.SIGCONT)

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.5)
        code = self.process.returncode
        ending = "has closed its channel" if code is None else describe_exit(code)
        return f"worker {self.number} (process {self.process.pid}) {ending}"


def end_all(workers: list[WorkerProcess]) -> None:
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        if not worker.channel.closed:
            worker.process.communicate()
            worker.channel.close()


@contextlib.contextmanager
def started_early(count: int) -> Iterator[list[WorkerProcess]]:
    """Start workers for a later `ProcessPool`, so that they load while this process does."""
    workers: list[WorkerProcess] = []
    try:
        for number in range(count):
            workers.append(WorkerProcess(number))
        yield workers
    finally:
        end_all(workers)
