"""Atomics and the process barrier, for use inside kernels.

A wait has no way out of its own: if a worker dies the parent kills the rest, and if the parent
dies each worker's watching thread ends its process.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mptrain.runtime.jit import Longs, call_llvm, inline, instruction
from mptrain.runtime.target import BARRIER_WORDS, X86

# Spinning is the quickest way to wait for a running worker, and the worst if it needs this core.
SPINS = 64
YIELDS = 4000
SLEEP_MICROSECONDS = 50


@instruction
def load_acquire(context: Any, pointer: Any) -> Any:
    """Read `pointer[0]`, and see all that its writer wrote before."""
    return types.int64(pointer), lambda c, b, s, v: b.load_atomic(v[0], "acquire", 8)


@instruction
def store_release(context: Any, pointer: Any, value: Any) -> Any:
    """Write `pointer[0]` after all earlier writes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[1], values[0], "release", 8)

    return types.void(pointer, types.int64), generate


@instruction
def fetch_add(context: Any, pointer: Any, value: Any) -> Any:
    """Add to `pointer[0]` atomically, and return the value before."""
    signature = types.int64(pointer, types.int64)
    return signature, lambda c, b, s, v: b.atomic_rmw("add", v[0], v[1], "acq_rel")


@instruction
def _pause(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if X86:
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@instruction
def _yield(context: Any) -> Any:
    return types.int32(), lambda c, b, s, v: call_llvm(b, "sched_yield", cgutils.int32_t)


@instruction
def _sleep(context: Any, microseconds: Any) -> Any:
    signature = types.int32(types.int32)
    return signature, lambda c, b, s, v: call_llvm(b, "usleep", cgutils.int32_t, v[0])


@inline
def back_off(tries: int) -> None:
    """Wait once in a loop that has failed `tries` times: spin, then yield, then sleep."""
    if tries < SPINS:
        _pause()
    elif tries < SPINS + YIELDS:
        _yield()
    else:
        _sleep(SLEEP_MICROSECONDS)


@inline
def wait_for(counter: Longs, value: int) -> None:
    """Return once `counter[0]` has reached `value`."""
    tries = 0
    while load_acquire(counter) < value:
        back_off(tries)
        tries += 1


@inline
def barrier_wait(barrier: Longs, tid: int, workers: int) -> None:
    """Wait for every worker. `barrier` is BARRIER_WORDS zeroed words for each of them."""
    mine = barrier + tid * BARRIER_WORDS
    generation = mine[0] + 1
    store_release(mine, generation)
    for other in range(workers):
        wait_for(barrier + other * BARRIER_WORDS, generation)
