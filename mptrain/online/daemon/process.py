"""The daemon as a process: detaching, and the files that say where to find it."""

import os
import signal
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mptrain.errors import RunError
from mptrain.online.flags import STANDARD_OUTPUT
from mptrain.online.io.outputs import open_sink
from mptrain.runtime.files import locked, remove_stale_drafts
from mptrain.runtime.launch import describe_exit

STDIN, STDOUT, STDERR = range(3)
STARTED = b"\0\n"


def detached(serve: Callable[[Callable[[], None]], int]) -> int:
    """Run `serve` in a child with a session of its own. Both processes return an exit status.

    The parent returns once the child calls the function that `serve` is given. If the child fails
    before that, its message is seen, and its status is the parent's.
    """
    reading, writing = os.pipe()
    child = os.fork()
    if child:
        os.close(writing)
        with open(reading, "rb") as news:
            return _await_start(child, news)
    os.close(reading)
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, STDIN)
    os.dup2(null, STDOUT)
    # A log in a file or on a terminal goes on. The reader of a pipe would wait for as long as the
    # daemon or a worker held it open, so the parent passes on what is written during the start.
    mode = os.fstat(STDERR).st_mode
    is_relayed = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    if is_relayed:
        os.dup2(writing, STDERR)

    def announce() -> None:
        if is_relayed:
            os.dup2(null, STDERR)
        os.close(null)
        # If the parent has gone, nobody would know of the daemon: this fails, and ends it.
        os.write(writing, STARTED)
        os.close(writing)

    return serve(announce)


def _await_start(child: int, news: BinaryIO) -> int:
    try:
        for line in news:
            if line == STARTED:
                return 0
            os.write(STDERR, line)
    except KeyboardInterrupt:
        os.kill(child, signal.SIGINT)
        os.waitpid(child, 0)
        raise
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        raise RunError(f"the daemon {describe_exit(status)} while it started")
    return status


def _is_file(path: str) -> bool:
    return path not in STANDARD_OUTPUT and os.path.isfile(path)


def _held(path: str) -> AbstractContextManager[None]:
    busy = f"{path} belongs to a daemon that is still running: stop it, or name another file"
    return locked(Path(path), busy, advice="name a file on another disk")


def remove_stale(path: str) -> None:
    """Remove the port file or pid file of a daemon that was killed, and refuse a live one's."""
    remove_stale_drafts(path)
    if _is_file(path):
        with _held(path):
            Path(path).resolve().unlink(missing_ok=True)


@contextmanager
def published(path: str, number: int) -> Iterator[None]:
    """Write a number to a file, and lock that until it is removed at the end of the block."""
    with open_sink(path) as sink:
        sink.write(f"{number}\n".encode())
    if not _is_file(path):
        yield
        return
    with _held(path):
        ours = os.stat(path)
        try:
            yield
        finally:
            with suppress(OSError):  # Somebody may have removed it, or replaced it.
                if os.path.samestat(ours, os.stat(path)):
                    Path(path).resolve().unlink()
