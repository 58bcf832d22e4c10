"""Keeps other runs away from the model files that a learning daemon will write again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mptrain.runtime.files import locked
from mptrain.runtime.guard import identity


def _lock_path(path: str) -> Path:
    """Return the file to lock. The model itself will not do, since each save replaces it."""
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name}.lock")


@contextmanager
def reserved(path: str) -> Iterator[None]:
    """Hold a model file for the block, and refuse one that a running daemon holds."""
    lock = _lock_path(path)
    busy = f"a daemon that is still running saves to {path}: stop it, or name another file"
    while True:
        with suppress(OSError):  # `locked` reports it.
            lock.touch()
        before = identity(lock)
        with locked(lock, busy, advice="name a file on another disk"):
            # Its last holder may have removed it while this process waited.
            if identity(lock) != before:
                continue
            try:
                yield
            finally:
                with suppress(OSError):
                    lock.unlink()
            return


def check_not_reserved(path: str) -> None:
    """Refuse a file that a running daemon holds, since its next save would undo this run's."""
    if _lock_path(path).exists():
        with reserved(path):
            pass
