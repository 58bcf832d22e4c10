"""Arrays of samples, in memory or made on demand.

A sample's *id* is `epoch · len(array) + row`. Most arrays look only at the row; one that draws
its samples, such as patches of photographs, gives new ones in each epoch. Outside training the
epoch is 0.
"""

import math
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from mptrain.errors import InputError, RunError

PIECE_BYTES = 2**22


class LazyArray:
    """Samples that are not held in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype
    # Whether every epoch has the same samples, so that they can be loaded once.
    constant = True

    def __len__(self) -> int:
        return self.shape[0]

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        """Write those samples to `out`. It is called from a thread, with ids in rising order."""
        raise NotImplementedError


Array = np.ndarray | LazyArray


class FileArray(LazyArray):
    """Samples stored one after another. Reading, unlike mapping, keeps no page in this process."""

    def __init__(
        self, file: BinaryIO, shape: tuple[int, ...], dtype: DTypeLike = np.uint8, offset: int = 0
    ) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.offset = offset
        self.name = file.name
        self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)
        self.stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int]:
        """Return the open file's size and time, which renaming or removing it does not change."""
        status = os.fstat(self.descriptor)
        return status.st_size, status.st_mtime_ns

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        rows = ids.astype(np.int64) % len(self)
        size = sample_bytes(self)
        target = out.reshape(-1).view(np.uint8).data
        # Each run of consecutive rows is one read.
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        places = (rows[starts] * size + self.offset).tolist()
        bounds = [*(starts * size).tolist(), len(target)]
        for place, start, end in zip(places, bounds, bounds[1:], strict=False):
            while start < end:
                count = os.preadv(self.descriptor, [target[start:end]], place)
                if not count:
                    raise RunError(f"{self.name} became shorter while it was being read")
                start += count
                place += count
        if self._current_stamp() != self.stamp:
            raise RunError(f"{self.name} was changed while it was being read")


def sample_bytes(array: Array) -> int:
    return math.prod(array.shape[1:]) * array.dtype.itemsize


def fill(out: np.ndarray, array: Array, ids: np.ndarray) -> np.ndarray:
    if isinstance(array, LazyArray):
        array.fill(out, ids)
    else:
        np.take(array, ids % len(array), axis=0, out=out, mode="clip")
    return out


def take(array: Array, ids: np.ndarray) -> np.ndarray:
    return fill(np.empty((len(ids), *array.shape[1:]), array.dtype), array, ids)


def pieces(array: Array, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yield those rows, or all, a few megabytes at a time. The cuts depend on the shape alone."""
    step = max(1, PIECE_BYTES // sample_bytes(array))
    for start in range(0, len(array) if rows is None else len(rows), step):
        if rows is not None:
            yield take(array, rows[start : start + step])
        elif isinstance(array, LazyArray):
            yield take(array, np.arange(start, min(start + step, len(array))))
        else:
            yield np.ascontiguousarray(array[start : start + step])


def spread(count: int, most: int) -> np.ndarray:
    """Return at most `most` evenly spaced numbers below `count`."""
    kept = max(1, min(count, most))
    return np.arange(kept) * (count - 1) // max(1, kept - 1)


def open_input(path: str | Path) -> BinaryIO:
    """Open a file that the user named."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{path} is not a file")
        return open(path, "rb")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
