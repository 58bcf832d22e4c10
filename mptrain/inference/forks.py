"""Makes a fork wait until other threads are between predictions.

A child gets a copy of every lock, but not the threads that would release them. A first
prediction holds locks that are not ours to reset: those of Python's imports, and of LLVM.
"""

# Fork handlers run in reverse order of registration. These two modules take locks in theirs that
# a prediction needs in order to finish, so they must register before this one.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A prediction that takes longer is in its kernels, and holds only the lock that sessions reset.
MAX_WAIT_SECONDS = 5.0


class ForkGate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._predicting: list[int] = []  # Thread ids.
        self._forks = 0

    @contextmanager
    def predicting(self) -> Iterator[None]:
        thread = threading.get_ident()
        changed = self._changed
        predicting = self._predicting
        with changed:
            changed.wait_for(lambda: not self._forks)
            predicting.append(thread)
        try:
            yield
        finally:
            with changed:
                predicting.remove(thread)
                changed.notify_all()

    def before_fork(self) -> None:
        own = {threading.get_ident()}
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: own.issuperset(self._predicting), MAX_WAIT_SECONDS)

    def after_fork(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


gate = ForkGate()
os.register_at_fork(
    before=gate.before_fork, after_in_parent=gate.after_fork, after_in_child=gate.reset
)
