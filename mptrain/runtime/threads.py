"""Spreads blocks of NumPy's work over threads. NumPy computes without the interpreter's lock."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from mptrain.runtime.cpus import usable_cores

Block = TypeVar("Block")
Result = TypeVar("Result")

BLOCKS_PER_THREAD = 4
# Each needs the lock for about an eighth of its time, so more would only wait for it.
MAX_THREADS = 8
# Of an image. Pillow lets other threads run while it works, which counts only for larger ones.
MIN_THREADED_VALUES = 2**14


def map_blocks(function: Callable[[Block], Result], blocks: Sequence[Block]) -> list[Result]:
    """A function's result for each block, in order. A few blocks start no thread."""
    threads = min(len(blocks) // BLOCKS_PER_THREAD, MAX_THREADS)
    if threads < 2 or usable_cores() < 2:
        return list(map(function, blocks))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(threads, usable_cores())) as executor:
        return list(executor.map(function, blocks))
