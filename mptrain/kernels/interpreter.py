"""The loop that runs a whole block: for each step, for each op of the worker's tape, call it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mptrain.kernels.contract import (
    BARRIER,
    CLOSES,
    DONE,
    END,
    LIMIT,
    NEXT_STEP,
    NEXT_WORD,
    OP_HEADER,
    PAUSE,
    RECORD,
    STEP_WORDS,
    STOP,
)
from mptrain.runtime.barrier import barrier_wait, load_acquire, store_release
from mptrain.runtime.jit import Doubles, Longs, call_llvm, given, instruction, kernel
from mptrain.runtime.target import X86

# Denormal inputs and results count as zero: in an optimiser's state they would slow late epochs.
FLUSH_TO_ZERO = 0x8040
MONOTONIC_RAW = 4


@instruction
def call_entry(context: Any, address: Any, arguments: Any, bases: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entry = ir.FunctionType(cgutils.intp_t, [values[1].type, values[2].type])
        return builder.call(builder.inttoptr(values[0], entry.as_pointer()), values[1:])

    return types.int64(types.int64, arguments, bases), generate


@instruction
def swap_float_mode(context: Any, mode: Any) -> Any:
    """Set the bits of FLUSH_TO_ZERO as in `mode`; return how they were."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not X86:
            return values[0]
        cell = cgutils.alloca_once(builder, cgutils.int32_t)
        call_llvm(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), cell)
        before = builder.load(cell)
        bits = cgutils.int32_t(FLUSH_TO_ZERO)
        builder.store(builder.or_(builder.and_(before, builder.not_(bits)), values[0]), cell)
        call_llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), cell)
        return builder.and_(before, bits)

    return types.int32(types.int32), generate


@instruction
def nanoseconds(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        time = cgutils.alloca_once(builder, cgutils.intp_t, 2)
        call_llvm(builder, "clock_gettime", cgutils.int32_t, cgutils.int32_t(MONOTONIC_RAW), time)
        whole, part = (builder.load(builder.gep(time, [cgutils.intp_t(n)])) for n in (0, 1))
        return builder.add(builder.mul(whole, whole.type(10**9)), part)

    return types.int64(), generate


@kernel
def run(
    tid: int,
    workers: int,
    active: int,
    bases: Longs,
    tapes: Longs,
    records: Doubles,
    steps: Doubles,
    control: Longs,
    barrier: Longs,
    timers: Longs,
    timer_count: int,
) -> int:
    """Run a worker's tape for every step.

    It returns −1 when done, or the timer of a PAUSE op; called again, it goes on from there.
    `tapes` starts with each worker's offsets into it, for even and for odd steps. A kernel that
    returns anything but 0 ends the step. Every step crosses a barrier, so all workers see in time
    that worker 0 has lowered the limit. Only the first `active` of the workers take part.
    """
    if tid >= active:
        return -1
    mode = swap_float_mode(FLUSH_TO_ZERO)
    step = steps + tid * STEP_WORDS
    index = int(step[NEXT_STEP])
    word = int(step[NEXT_WORD])
    clock = nanoseconds()
    while index < load_acquire(control + LIMIT):
        if word == 0:
            word = tapes[2 * tid + index % 2]
            for field in range(RECORD):
                step[field] = records[index * RECORD + field]
            if tid == 0:
                control[DONE] = max(index - 1, 0)
                if step[CLOSES] and load_acquire(control + STOP):
                    store_release(control + LIMIT, index + 1)
        while tapes[word] != END:
            op = tapes + word
            word += op[1]
            if op[0] == PAUSE:
                step[NEXT_STEP] = index
                step[NEXT_WORD] = word
                swap_float_mode(mode)
                return op[2]
            if op[0] == BARRIER:
                barrier_wait(barrier, tid, active)
            elif call_entry(bases[op[0]], op + OP_HEADER, bases):
                break
            if given(timers):
                now = nanoseconds()
                timers[tid * timer_count + op[2]] += now - clock
                clock = now
        index = index + 1
        word = 0
    swap_float_mode(mode)
    return -1
