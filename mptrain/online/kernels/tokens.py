"""Names, their hashes, and numbers. Every line ends with a line feed, and 8 bytes may follow."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from mptrain.runtime.jit import call_llvm, inline, instruction

TAB, LINE_FEED, RETURN, SPACE, QUOTE, MINUS, POINT, ZERO, COLON, BAR = b"\t\n\r '-.0:|"
LETTER_E, LOWER_CASE = ord("e"), 32
u32, u64 = np.uint32, np.uint64
ONES, HIGH_BITS = u64(0x0101010101010101), u64(0x8080808080808080)
BELOW_TEXT, COLONS, BARS = (ONES * u64(byte) for byte in (SPACE + 1, COLON, BAR))
POWERS = 10.0 ** np.arange(23)
EXACT_DIGITS = 18


def _address(context: Any, builder: Any, kind: Any, text: Any, at: Any) -> Any:
    """Of `text[at]`. If `text` is an array, 8 bytes from there must be inside it."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, text)
        for index in (at, builder.add(at, at.type(7))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
        text = array.data
    return builder.gep(text, [at])


@instruction
def eight_bytes(context: Any, text: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, text, *values)
        return builder.load(builder.bitcast(address, cgutils.intp_t.as_pointer()), align=1)

    return types.uint64(text, types.int64), generate


@instruction
def _strtof(context: Any, text: Any, at: Any) -> Any:
    """The C library's reading of the number at `text[at]`, and its length."""
    result = types.Tuple((types.float32, types.int64))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = _address(context, builder, text, *values)
        end = cgutils.alloca_once(builder, start.type)
        value = call_llvm(builder, "strtof", ir.FloatType(), start, end)
        ends = [builder.ptrtoint(each, cgutils.intp_t) for each in (builder.load(end), start)]
        return context.make_tuple(builder, result, [value, builder.sub(*ends)])

    return result(text, types.int64), generate


@inline
def is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@inline
def is_space(byte: int) -> bool:
    return is_blank(byte) | (byte == LINE_FEED) | (byte == RETURN)


@inline
def ends_feature(byte: int) -> bool:
    return is_space(byte) | (byte == BAR)


@inline
def name_end(text: Any, at: int) -> int:
    """Looks at eight bytes at a time, as a loop over bytes mispredicts once for every name."""
    while True:
        word = eight_bytes(text, at)
        suspects = (word - BELOW_TEXT) | ((word ^ COLONS) - ONES) | ((word ^ BARS) - ONES)
        suspects &= ~word & HIGH_BITS
        if suspects == 0:
            at += 8
            continue
        at += np.int64(trailing_zeros(suspects)) >> 3
        if ends_feature(text[at]) | (text[at] == COLON):
            return at
        at += 1


@inline
def _scramble(block: Any) -> Any:
    block = u32(block * u32(0xCC9E2D51))
    return u32(u32(block << u32(15) | block >> u32(17)) * u32(0x1B873593))


@inline
def murmur(text: Any, start: int, end: int, seed: int) -> int:
    """MurmurHash3, x86_32."""
    state = u32(seed)
    at = start
    while at + 4 <= end:
        state = u32(state ^ _scramble(u32(eight_bytes(text, at))))
        state = u32(u32(state << u32(13) | state >> u32(19)) * u32(5) + u32(0xE6546B64))
        at += 4
    tail = u32(eight_bytes(text, at) & u64((1 << 8 * (end - at)) - 1))
    state = u32(state ^ _scramble(tail) ^ u32(end - start))
    state = u32((state ^ state >> u32(16)) * u32(0x85EBCA6B))
    state = u32((state ^ state >> u32(13)) * u32(0xC2B2AE35))
    return np.int64(state ^ state >> u32(16))


@inline
def hash_name(text: Any, start: int, end: int, seed: int, hash_all: int) -> int:
    """Unless `hash_all`, a name of digits alone stands for that number."""
    if not hash_all:
        while start < end and text[start] <= SPACE:
            start += 1
        while start < end and text[end - 1] <= SPACE:
            end -= 1
        at, number = start, 0
        while at < end and np.uint8(text[at] - ZERO) < 10:
            number = (number * 10 + text[at] - ZERO) & 0xFFFFFFFF
            at += 1
        if at == end:
            return (number + seed) & 0xFFFFFFFF
    return murmur(text, start, end, seed)


@inline
def _digits(text: Any, at: int, number: int) -> tuple[int, int]:
    """`number` with the digits at `at` appended, and where they end. It may wrap around."""
    while np.uint8(text[at] - ZERO) < 10:
        number = np.int64(u64(number) * u64(10) + u64(text[at] - ZERO))
        at += 1
    return number, at


@inline
def read_number(text: Any, start: int) -> tuple[Any, int]:
    """The number at `start` and its end, which is `start` if there is none."""
    at = start
    while text[at] == SPACE:
        at += 1
    first = at
    negative = text[at] == MINUS
    number, at = _digits(text, at + negative, 0)
    digits, exponent = at - first, 0
    if text[at] == POINT:
        number, end = _digits(text, at + 1, number)
        exponent = at + 1 - end
        digits, at = end - first, end
    if text[at] | LOWER_CASE == LETTER_E:
        down = text[at + 1] == MINUS
        power, end = _digits(text, at + 1 + down, 0)
        power = power if end - at < 8 else len(POWERS) + EXACT_DIGITS
        exponent += -power if down else power
        at = end
    whole = is_blank(text[at]) | (text[at] == LINE_FEED)
    whole |= (text[at] == RETURN) & (text[at + 1] == LINE_FEED)
    if whole and digits <= EXACT_DIGITS and abs(exponent) < len(POWERS):
        value = number / POWERS[-exponent] if exponent < 0 else number * POWERS[exponent]
        return np.float32(-value if negative else value), at
    if text[first] <= SPACE:  # The C library would skip it, and go on into the next line.
        return np.float32(0), start
    value32, length = _strtof(text, first)
    return value32, at if whole else first + length if length else start
