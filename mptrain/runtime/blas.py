"""Keeps NumPy's BLAS to the thread that calls it. With threads of its own, it gives other bits."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController


class _Limit:
    """The limit holds for the whole process, so only its last user may lift it."""

    lock = threading.Lock()
    users = 0
    undo = ExitStack()


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _Limit.lock:
        if not _Limit.users:
            _Limit.undo.enter_context(_controller().limit(limits=1, user_api="blas"))
        _Limit.users += 1
    try:
        yield
    finally:
        with _Limit.lock:
            _Limit.users -= 1
            if not _Limit.users:
                _Limit.undo.close()
