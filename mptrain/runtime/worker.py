"""A worker process: maps the segments that it is sent and runs kernels on them.

It imports neither NumPy nor numba, so it starts at once and stays small. It reads no
file of the cache: the parent sends it machine code that has passed the checks.
"""

import mmap
import os
import select
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection

from mptrain.runtime.library import Compiled
from mptrain.runtime.pages import address_of, map_shared

# How long a worker that got SIGTERM waits to hear that the parent got it too, and is saving.
GRACE_SECONDS = 1.0


def _watch(signals: int) -> None:
    """End the process, even in the middle of a kernel, once the parent has gone."""
    lifeline = sys.stdin.fileno()
    spared = False
    while True:
        if lifeline in select.select([lifeline, signals], [], [])[0]:
            if not os.read(lifeline, 4096):
                os._exit(0)
            spared = True
        else:
            os.read(signals, 4096)
            if not spared and not select.select([lifeline], [], [], GRACE_SECONDS)[0]:
                os._exit(128 + signal.SIGTERM)


def _serve(channel: socket.socket) -> None:
    parent = Connection(os.dup(channel.fileno()))
    segments: dict[int, mmap.mmap] = {}
    kernels: dict[str, Compiled] = {}

    def address(space: str | tuple[int, int]) -> int:
        if isinstance(space, str):
            return kernels[space].address
        serial, offset = space
        return address_of(segments[serial]) + offset

    while True:
        command, *details = parent.recv()
        if command == "attach":
            serial, size = details
            (descriptor,) = socket.recv_fds(channel, 1, 1)[1]
            segments[serial] = map_shared(mmap.mmap, descriptor, size)
            os.close(descriptor)
        elif command == "detach":
            segments.pop(details[0]).close()
        elif command == "load":
            for name, content in details[0].items():
                kernels[name] = Compiled(name, content)
        else:
            name, words, spaces = details
            parent.send(kernels[name].run(words, [address(space) for space in spaces]))


def main() -> None:
    """Serve the parent, whose socket's descriptor is the argument. stdin closes when it dies."""
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    threading.Thread(target=_watch, args=(signals,), daemon=True).start()
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)
