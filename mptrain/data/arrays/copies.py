"""Finds the samples of arrays that are exact copies of each other."""

import math
import zlib

import numpy as np

from mptrain.data.arrays.access import Array, pieces, sample_bytes, spread, take
from mptrain.data.dataset import Dataset

# Samples with more values than this are never equal by chance.
MAX_JUDGED_VALUES = 1024
# So many samples show how common each value is.
COUNTED_SAMPLES = 4096
# Equal samples are copies if chance would give one such an equal less often than this.
MAX_CHANCE = 0.02
# Larger samples are worth a call each.
MAX_SUMMED_BYTES = 2**14


class ExactCopies:
    """Samples with equal inputs, unless those have so few values that they coincide by chance."""

    def __init__(self, data: Dataset) -> None:
        self.inputs = inputs_of(data)
        self.digests = digests(self.inputs)

    def numbers(self) -> np.ndarray:
        _, firsts, places, sizes = np.unique(self.digests, True, True, True)
        are_copies = sizes > 1
        are_copies[are_copies] = self._are_rare(self.inputs, firsts[are_copies])
        leaders = np.where(are_copies[places], firsts[places], np.arange(len(places)))
        return np.unique(leaders, return_inverse=True)[1]

    def has(self, other: Dataset) -> np.ndarray:
        inputs = inputs_of(other)
        found = np.isin(digests(inputs), self.digests)
        found[found] = self._are_rare(inputs, np.flatnonzero(found))
        return found

    def _are_rare(self, array: Array, rows: np.ndarray) -> np.ndarray:
        """Return whether each row's values, drawn one by one, would hardly recur in the data."""
        size = math.prod(array.shape[1:])
        if size > MAX_JUDGED_VALUES or not len(rows):
            return np.ones(len(rows), bool)
        counted = take(self.inputs, spread(len(self.inputs), COUNTED_SAMPLES)).reshape(-1, size)
        counted = np.sort(counted.T)
        order = np.argsort(rows)
        surprises = []
        for piece in pieces(array, rows[order]):
            surprise = np.zeros(len(piece))
            for known, values in zip(counted, piece.reshape(-1, size).T, strict=True):
                counts = known.searchsorted(values, "right") - known.searchsorted(values)
                surprise -= np.log(counts.clip(1) / len(known))
            surprises.append(surprise)
        are_rare = np.empty(len(rows), bool)
        are_rare[order] = np.concatenate(surprises) > math.log(len(self.inputs) / MAX_CHANCE)
        return are_rare


def inputs_of(data: Dataset) -> Array:
    """Return the array that tells samples apart. Inputs that were made from targets do not."""
    if data.preprocessing.degrade and "y" in data.arrays:
        return data.arrays["y"]
    return data.arrays.get("x", next(iter(data.arrays.values())))


def digests(array: Array) -> np.ndarray:
    """Return 64 bits for each sample, which differ between samples that differ."""
    # Adding 0 makes 0.0 of -0.0.
    parts = ((piece + 0).reshape(len(piece), -1).view(np.uint8) for piece in pieces(array))
    digest = _sums if sample_bytes(array) <= MAX_SUMMED_BYTES else _checksums
    return np.concatenate([digest(part) for part in parts])


def _sums(rows: np.ndarray) -> np.ndarray:
    """Return a sum of each row's words, each multiplied by a random number."""
    words = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4))).view(np.uint32)
    # Round floats end in zeros, which would waste bits of the product.
    words ^= words >> 16
    factors = np.random.default_rng(0).integers(0, 2**64, words.shape[1], np.uint64) | 1
    return words.astype(np.uint64) @ factors


def _checksums(rows: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(row) << 32 | zlib.adler32(row) for row in rows], np.uint64)
