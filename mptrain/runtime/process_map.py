"""Spreads Python's own work over processes, which threads cannot do.

`ProcessPoolExecutor` would import the user's script again in each of them.
"""

import contextlib
import itertools
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from multiprocessing import connection
from typing import TypeVar

from mptrain.errors import RunError
from mptrain.runtime.launch import describe_exit, launch

Result = TypeVar("Result")


def in_processes(
    jobs: Iterable[Callable[[], Result]], processes: int
) -> Generator[Result, None, None]:
    """Yield each job's result, in order. Jobs and results are pickled, and no job may raise."""
    jobs = iter(jobs)
    busy: deque[tuple[connection.Connection, subprocess.Popen[bytes]]] = deque()
    with contextlib.ExitStack() as stack:
        try:
            for job in itertools.islice(jobs, processes):
                channel, theirs = map(stack.enter_context, connection.Pipe())
                end = theirs.fileno()
                process = stack.enter_context(launch(__name__, str(end), pass_fds=[end]))
                stack.callback(process.kill)
                theirs.close()
                channel.send(job)
                busy.append((channel, process))
            while busy:
                channel, process = busy.popleft()
                result = channel.recv()
                if coming := next(jobs, None):
                    channel.send(coming)
                    busy.append((channel, process))
                yield result
        except (EOFError, ConnectionError):
            raise RunError(f"process {process.pid} {describe_exit(process.wait())}") from None


def main() -> None:
    """Do the jobs that come through the descriptor given, until the parent has gone."""
    parent = connection.Connection(int(sys.argv[1]))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            parent.send(parent.recv()())
