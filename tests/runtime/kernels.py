"""Small kernels that exercise the runtime."""

import math

from mptrain.runtime.barrier import barrier_wait, fetch_add, wait_for
from mptrain.runtime.jit import Floats, Longs, given, kernel, prefetch, view


@kernel
def scale(values: Floats, offsets: Floats, count: int, factor: float) -> int:
    array = view(values, count)
    prefetch(values + count, 3)
    for index in range(count):
        array[index] = array[index] * math.exp(factor) + (offsets[index] if given(offsets) else 0)
    return count


@kernel
def relay(tid: int, workers: int, barrier: Longs, cells: Longs, rounds: int) -> int:
    """Count the rounds in which a neighbour's cell was stale."""
    stale = 0
    for turn in range(1, rounds + 1):
        cells[tid] = turn
        fetch_add(cells + workers, 1)
        barrier_wait(barrier, tid, workers)
        if cells[(tid + 1) % workers] != turn:
            stale += 1
        barrier_wait(barrier, tid, workers)
    return stale


@kernel
def hang(tid: int, workers: int, cells: Longs) -> None:
    fetch_add(cells, 1)
    wait_for(cells + 1, 1)
