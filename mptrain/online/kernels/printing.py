"""Numbers as text. Each function writes at `out[at]` and returns the new end."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from mptrain.online.kernels.memory import i64
from mptrain.online.kernels.tokens import MINUS, POINT, ZERO
from mptrain.runtime.jit import Bytes, call_llvm, inline, instruction, kernel

MILLION = 1_000_000


@instruction
def _gcvt(context: Any, out: Any, value: Any, digits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        call_llvm(builder, "gcvt", cgutils.voidptr_t, values[1], values[2], values[0])

    return types.void(out, types.float64, types.int32), generate


@inline
def put_general(out: Bytes, at: int, value: float, digits: int) -> int:
    """Write a number as C's %g does."""
    _gcvt(out + at, value, digits)
    while out[at]:
        at += 1
    return at


@inline
def _put_digits(out: Bytes, at: int, number: int, count: int) -> int:
    rest = np.uint64(number)
    for index in range(count):
        out[at + count - 1 - index] = i64(rest % np.uint64(10)) + ZERO
        rest //= np.uint64(10)
    return at + count


@kernel
def put_decimal(out: Bytes, at: int, value: float) -> int:
    """Write a float32 as C's %f does, without the decimals if it is a whole number."""
    if not abs(value) < 1e18:
        return put_general(out, at, value, 17)
    if value < 0:
        out[at] = MINUS
        value = -value
        at += 1
    whole = i64(value)
    # The product is exact, so ties round to even, as in the C library.
    millionths = i64(np.rint((value - whole) * MILLION))
    number = whole + 1 if millionths == MILLION else whole
    count = 1
    limit = 10
    while number >= limit:
        count = count + 1
        limit = limit * 10
    at = _put_digits(out, at, number, count)
    if whole == value:
        return at
    out[at] = POINT
    return _put_digits(out, at + 1, millionths, 6)
