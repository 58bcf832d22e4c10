"""Workers for inference that are threads: they start at once, and share all memory."""

import os
import signal
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mptrain.runtime.cache import compile_missing, load_kernel
from mptrain.runtime.launch import signals_blocked
from mptrain.runtime.mailbox import MAILBOX_WORDS, READ_END, RESULT, WRITE_END
from mptrain.runtime.pool import Space, WorkerPool, addresses

SERVE = "mptrain.kernels.dispatch:serve"
POST = "mptrain.kernels.dispatch:post"


class ThreadPool(WorkerPool):
    """A pool of threads. The caller is worker 0, and the others start when a call needs them."""

    def __init__(self, workers: int) -> None:
        super().__init__()
        self.workers = workers
        self._mailboxes = np.zeros((workers, MAILBOX_WORDS), np.int64)
        self._threads: list[threading.Thread] = []
        self._close = weakref.finalize(self, _end, self._mailboxes, self._threads, os.getpid())

    def prepare(
        self, kernel: str, spaces: Sequence[Space], arguments: Mapping[str, Any], count: int
    ) -> Callable[[], list[int]]:
        if count == 1:
            return super().prepare(kernel, spaces, arguments, count)
        assert self._close.alive
        compile_missing([SERVE, POST])
        while len(self._threads) < count - 1:
            self._add_thread()
        compiled = load_kernel(kernel)
        shares = ({"tid": tid, "workers": count} for tid in range(count))
        calls = np.array([compiled.encode({**arguments, **share}) for share in shares], np.int64)
        tables = {"calls": calls, "spaces": np.array([0, *addresses(spaces)], np.int64)}
        sizes = {"count": count, "entry": compiled.address, "words": calls.shape[1]}
        post = load_kernel(POST).bound({"mailboxes": self._mailboxes, **tables, **sizes})
        results = self._mailboxes[:count, RESULT]

        # The default keeps the memory alive whose addresses the call holds.
        def call(kept: object = (tables, spaces)) -> list[int]:
            post()
            return [compiled.checked(result) for result in results.tolist()]

        return call

    def _add_thread(self) -> None:
        mailbox = self._mailboxes[len(self._threads) + 1]
        serve = load_kernel(SERVE).bound({"mailbox": mailbox})
        mailbox[[READ_END, WRITE_END]] = os.pipe()
        thread = threading.Thread(target=serve, name="mptrain worker", daemon=True)
        # The thread inherits the mask, and so leaves all signals to those that run Python.
        with signals_blocked(signal.valid_signals()):
            thread.start()
            self._threads.append(thread)

    def close(self) -> None:
        self._close()


def _end(mailboxes: np.ndarray, threads: list[threading.Thread], owner: int) -> None:
    """End the threads, except in a forked child, which has only their pipes."""
    if threads and os.getpid() == owner:
        nothing = {"entry": 0, "calls": None, "words": 0, "spaces": None}
        load_kernel(POST)(mailboxes=mailboxes, count=len(threads) + 1, **nothing)
        for thread in threads:
            thread.join()
    for mailbox in mailboxes[1 : len(threads) + 1]:
        os.close(mailbox[READ_END])
        os.close(mailbox[WRITE_END])
