"""Shuffles any number of examples through a temporary file.

Each row has a key, which is a hash of its number, and rows come out in the order of their keys.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mptrain.data.tables.dependence.keys import mixed
from mptrain.online.io.outputs import Sink, closing_quietly
from mptrain.online.tables.encoder import BLOCK_WORDS, Encoded
from mptrain.runtime.cache import load_kernel

GATHER = "mptrain.online.kernels.tables.order:gather"
# So many words are sorted at a time.
RUN_WORDS = 2**22
# The keys fall into ranges, and a run is read back some whole ranges at a time.
RANGES = 2**12
LOWEST_KEYS = np.arange(RANGES, dtype=np.uint64) * np.uint64(2**64 // RANGES)


class _Sorted(NamedTuple):
    examples: np.ndarray
    keys: np.ndarray
    bounds: np.ndarray  # Where each example starts, and where the last ends.


class _Run(NamedTuple):
    """Where sorted examples are in the file, and their keys. The arrays have each range's start."""

    examples_at: int
    keys_at: int
    words: np.ndarray
    rows: np.ndarray


def _sorted(examples: np.ndarray, keys: np.ndarray) -> _Sorted:
    order = np.argsort(keys)
    out = np.empty_like(examples)
    bounds = np.zeros(len(keys) + 1, np.int64)
    starts = np.empty_like(order)
    load_kernel(GATHER)(
        examples=examples, order=order, count=len(keys), starts=starts, out=out, ends=bounds[1:]
    )
    return _Sorted(out, keys[order], bounds)


def _sorted_runs(chunks: Iterable[tuple[int, Encoded]]) -> Iterator[_Sorted]:
    blocks: list[np.ndarray] = []
    first = end = 0

    def run() -> _Sorted:
        return _sorted(np.concatenate(blocks), mixed(np.arange(first, end, dtype=np.uint64)))

    for rows, encoded in chunks:
        blocks += encoded.blocks
        end += rows
        if sum(map(len, blocks)) >= RUN_WORDS:
            yield run()
            blocks.clear()
            first = end
    if blocks:
        yield run()


def shuffled(chunks: Iterable[tuple[int, Encoded]]) -> Iterator[np.ndarray]:
    """Yield blocks of all examples. Each chunk comes with the number of its rows."""
    with closing_quietly(tempfile.TemporaryFile()) as file:
        sink = Sink(file, f"the shuffled rows in {tempfile.gettempdir()} (TMPDIR)")
        runs = []
        for examples, keys, bounds in _sorted_runs(chunks):
            rows = np.append(np.searchsorted(keys, LOWEST_KEYS), len(keys)).astype(np.int32)
            words = bounds[rows].astype(np.int32)
            runs.append(_Run(file.tell(), file.tell() + examples.nbytes, words, rows))
            sink.write(examples.data, keys.data)

        def read(at: int, starts: np.ndarray, first: int, end: int, width: int) -> bytes:
            size = width * int(starts[end] - starts[first])
            return os.pread(file.fileno(), size, at + width * int(starts[first]))

        step = max(RANGES // max(len(runs), 1), 1)
        for first in range(0, RANGES, step):
            end = min(first + step, RANGES)
            stored = b"".join(read(run.examples_at, run.words, first, end, 4) for run in runs)
            own_keys = b"".join(read(run.keys_at, run.rows, first, end, 8) for run in runs)
            examples, _, bounds = _sorted(
                np.frombuffer(stored, np.int32), np.frombuffer(own_keys, np.uint64)
            )
            cuts = bounds[np.searchsorted(bounds, range(BLOCK_WORDS, len(examples), BLOCK_WORDS))]
            yield from filter(len, np.split(examples, cuts))
