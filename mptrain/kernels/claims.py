"""The loop of an inference whose workers each claim whole steps, and never wait for each other."""

from mptrain.kernels.contract import (
    DONE,
    END,
    LIMIT,
    NEXT_STEP,
    OP_HEADER,
    RECORD,
    STEP_WORDS,
    STOP,
)
from mptrain.kernels.interpreter import FLUSH_TO_ZERO, call_entry, nanoseconds, swap_float_mode
from mptrain.runtime.barrier import fetch_add, load_acquire
from mptrain.runtime.jit import Doubles, Longs, kernel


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
    patience: int,
) -> None:
    """Run this worker's tape for each step that it claims, for up to `patience` nanoseconds.

    DONE counts the claims. A worker's NEXT_STEP is its latest.
    """
    if tid >= active:
        return
    mode = swap_float_mode(FLUSH_TO_ZERO)
    step = steps + tid * STEP_WORDS
    began = nanoseconds()
    while not load_acquire(control + STOP):
        index = fetch_add(control + DONE, 1)
        if index >= control[LIMIT]:
            break
        step[NEXT_STEP] = index
        for field in range(RECORD):
            step[field] = records[index * RECORD + field]
        op = tapes + tapes[2 * tid]
        while op[0] != END:
            call_entry(bases[op[0]], op + OP_HEADER, bases)
            op = op + op[1]
        if nanoseconds() - began >= patience:
            break
    swap_float_mode(mode)
