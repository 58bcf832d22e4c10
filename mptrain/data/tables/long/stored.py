"""A long table's features, which are kept on the disk and read as training needs them."""

import os
import weakref

import numpy as np

from mptrain.data.arrays.access import Array, LazyArray, pieces, sample_bytes
from mptrain.runtime.spill import scratch_file, writing_scratch

# Rows that lie no more than this apart are read together with those between them,
MAX_GAP_BYTES = 2**13
# within stretches of the file of this size.
MAX_READ_BYTES = 2**20


class StoredFeatures(LazyArray):
    """Reading, unlike mapping, keeps no page in this process."""

    def __init__(self, width: int) -> None:
        self.shape = (0, 1, 1, width)
        self.dtype = np.dtype(np.float32)
        self.folds: np.ndarray | None = None  # Of a bagged model: each row's last feature.
        self._file = scratch_file()
        weakref.finalize(self, self._file.close)

    def extend(self, features: Array) -> None:
        with writing_scratch():
            for piece in pieces(features):
                self._file.write(piece.data)
            self._file.flush()
        self.shape = (len(self) + len(features), *self.shape[1:])

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        rows = ids.astype(np.int64) % len(self)
        size = sample_bytes(self)
        most = max(1, MAX_READ_BYTES // size)
        steps = np.diff(rows, prepend=len(self))
        is_first = (steps <= 0) | (steps > 1 + MAX_GAP_BYTES // size)
        is_first |= np.diff(rows // most, prepend=-1) != 0
        firsts = np.flatnonzero(is_first)
        ends = np.append(firsts[1:], len(rows))[: len(firsts)]
        places = rows - np.repeat(rows[firsts], ends - firsts)
        stretch = np.empty((most, *self.shape[1:]), self.dtype)
        descriptor = self._file.fileno()
        each = (firsts, ends, rows[firsts] * size, places[ends - 1] + 1)
        for first, end, offset, count in zip(*(own.tolist() for own in each), strict=True):
            os.preadv(descriptor, [stretch[:count].data], offset)
            out[first:end] = stretch[:count] if count == end - first else stretch[places[first:end]]
        if self.folds is not None:
            out[:, 0, 0, -1] = self.folds[rows]
