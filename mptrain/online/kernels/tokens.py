"""Names, their hashes, and numbers. Every line ends with a line feed, and WINDOW bytes may follow.

They are read many bytes at a time, as a loop over bytes mispredicts once for every token. For
the same reason, tests of bytes are joined by `|` and `&`, which do not branch.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from mptrain.online.kernels.memory import f32, i64
from mptrain.runtime.jit import call_llvm, inline, instruction, kernel

TAB = ord("\t")
LINE_FEED = ord("\n")
RETURN = ord("\r")
SPACE = ord(" ")
QUOTE = ord("'")
MINUS = ord("-")
POINT = ord(".")
ZERO = ord("0")
COLON = ord(":")
BAR = ord("|")
LETTER_E = ord("e")
LETTER_I = ord("i")
LETTER_N = ord("n")
# The bit in which a small ASCII letter differs from its capital.
LOWER_CASE = 32
u32 = np.uint32
u64 = np.uint64
ONES = u64(0x0101010101010101)
HIGH_BITS = u64(0x8080808080808080)
ZEROS = ONES * u64(ZERO)
PAST_NINE = ONES * u64(128 - 10)
WINDOW = 32
TENS = u64(10) ** np.arange(9, dtype=u64)
POWERS = 10.0 ** np.arange(23)
# Multiplying by one of these needs no branch, which signs would often mispredict.
SIGNS = np.array([1.0, -1.0])
EXACT_DIGITS = 18


def _address(context: Any, builder: Any, kind: Any, text: Any, at: Any) -> Any:
    """Return the address of `text[at]`. An array must hold a whole window from there."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, text)
        for index in (at, builder.add(at, at.type(WINDOW - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
        text = array.data
    return builder.gep(text, [at])


@instruction
def eight_bytes(context: Any, text: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, text, *values)
        return builder.load(builder.bitcast(address, cgutils.intp_t.as_pointer()), align=1)

    return types.uint64(text, types.int64), generate


class Stops(NamedTuple):
    """A bit for each byte of a window that ends a token, that ends a name, and that ends digits."""

    token: Any
    name: Any
    digits: Any


@instruction
def stops_at(context: Any, text: Any, at: Any) -> Any:
    """Return the window's `Stops`. Control characters count as spaces."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), WINDOW)
        address = _address(context, builder, text, *values)
        window = builder.load(builder.bitcast(address, kind.as_pointer()), align=1)
        low = builder.icmp_unsigned("<=", window, kind(SPACE))
        colons, bars = (builder.icmp_unsigned("==", window, kind(byte)) for byte in (COLON, BAR))
        others = builder.icmp_unsigned(">", builder.sub(window, kind(ZERO)), kind(9))
        masks = low, builder.or_(low, builder.or_(colons, bars)), others
        bits = [builder.bitcast(mask, ir.IntType(WINDOW)) for mask in masks]
        return context.make_tuple(builder, signature.return_type, bits)

    return types.NamedUniTuple(types.uint32, 3, Stops)(text, types.int64), generate


@instruction
def _strtof(context: Any, text: Any, at: Any) -> Any:
    """Return the C library's reading of the number at `text[at]`, and its length."""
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
def is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte < ZERO + 10)


@inline
def is_space(byte: int) -> bool:
    return is_blank(byte) | (byte == LINE_FEED) | (byte == RETURN)


@inline
def ends_feature(byte: int) -> bool:
    return is_space(byte) | (byte == BAR)


@inline
def first_stop(stops: Any) -> int:
    """Return how many bytes come before the first of these stops: WINDOW if there is none."""
    return i64(trailing_zeros(u32(stops)))


@inline
def name_end(text: Any, at: int) -> int:
    while True:
        at += first_stop(stops_at(text, at).name)
        if ends_feature(text[at]) | (text[at] == COLON):
            return at
        at += 1


@inline
def _rotate_left(word: Any, bits: int) -> Any:
    return u32((word << u32(bits)) | (word >> u32(32 - bits)))


@inline
def _scramble(block: Any) -> Any:
    block = u32(block * u32(0xCC9E2D51))
    return u32(_rotate_left(block, 15) * u32(0x1B873593))


@inline
def murmur(text: Any, start: int, end: int, seed: int) -> int:
    """Return the MurmurHash3 (x86_32) of `text[start:end]`."""
    state = u32(seed)
    at = start
    while at + 4 <= end:
        state = u32(state ^ _scramble(u32(eight_bytes(text, at))))
        state = u32(_rotate_left(state, 13) * u32(5) + u32(0xE6546B64))
        at += 4
    tail_bits = 8 * (end - at)
    tail_mask = u64((1 << tail_bits) - 1)
    tail = u32(eight_bytes(text, at) & tail_mask)
    state = u32(state ^ _scramble(tail) ^ u32(end - start))
    state = u32((state ^ state >> u32(16)) * u32(0x85EBCA6B))
    state = u32((state ^ state >> u32(13)) * u32(0xC2B2AE35))
    return i64(state ^ state >> u32(16))


@inline
def _digit_count(word: Any) -> int:
    """Return how many of a word's eight bytes are digits before the first that is not."""
    values = word ^ ZEROS
    # A byte's top bit is set if its value is over 9, and the first byte is the lowest.
    others = ((values + PAST_NINE) | values) & HIGH_BITS
    return i64(trailing_zeros(others) // u64(8))


@inline
def _join_neighbours(word: Any, base: int, bits: int) -> Any:
    """Replace each field of `bits` bits by `base` times itself plus the next field."""
    factor = (u64(base) << u64(bits)) + u64(1)
    return (word * factor) >> u64(bits)


@inline
def short_number(text: Any, at: int, count: int) -> int:
    """Return the number that `count` digits make, which are from 1 to 8."""
    word = (eight_bytes(text, at) ^ ZEROS) << u64(64 - 8 * count)
    # Neighbouring digits join in pairs, then in fours, then all eight.
    word = _join_neighbours(word, 10, 8) & u64(0x00FF00FF00FF00FF)
    word = _join_neighbours(word, 100, 16) & u64(0x0000FFFF0000FFFF)
    return i64(_join_neighbours(word, 10000, 32))


@inline
def _digits(text: Any, at: int, number: int) -> tuple[int, int]:
    """Return `number` with the digits at `at` appended, and where they end. It may wrap around."""
    while is_digit(text[at]):
        count = _digit_count(eight_bytes(text, at))
        number = i64(u64(number) * TENS[u64(count)] + u64(short_number(text, at, count)))
        at += count
    return number, at


@kernel
def hash_name(text: Any, start: int, end: int, seed: int, hash_all: int) -> int:
    """Return a name's hash. Unless `hash_all`, a name of digits alone stands for that number."""
    if not hash_all:
        while text[start] <= SPACE and start < end:
            start += 1
        while start < end and text[end - 1] <= SPACE:
            end -= 1
        if start == end:
            return seed
        number, at = _digits(text, start, 0)
        if at == end:
            return ((number & 0xFFFFFFFF) + seed) & 0xFFFFFFFF
    return murmur(text, start, end, seed)


@inline
def hash_word(text: Any, start: int, length: int, stops: Stops, seed: int, hash_all: int) -> int:
    """Return the `hash_name` of a name that is not empty, and ends at its first stop."""
    if first_stop(stops.digits) < length or hash_all:
        return murmur(text, start, start + length, seed)
    if length <= 8:
        return (short_number(text, start, length) + seed) & 0xFFFFFFFF
    return hash_name(text, start, start + length, seed, hash_all)


@inline
def _ends_number(text: Any, at: int) -> bool:
    crlf = (text[at] == RETURN) & (text[at + 1] == LINE_FEED)
    return is_blank(text[at]) | (text[at] == LINE_FEED) | crlf


@kernel
def _unusual_number(text: Any, first: int, end: int, whole: bool) -> tuple[Any, int]:
    """Return as `number_at` does. A `whole` number's digits end at `end`, before a space."""
    if text[first] <= SPACE:  # The C library would skip it, and go on into the next line.
        return f32(0), first
    letter = text[first] | LOWER_CASE
    if not whole and text[first] >= COLON and letter != LETTER_I and letter != LETTER_N:
        return f32(0), first  # Text values are common, and only inf and nan start like them.
    value, length = _strtof(text, first)
    return value, end if whole else first + length


@inline
def number_at(text: Any, first: int) -> tuple[Any, int]:
    """Return the number at `first` and its end, which is `first` if there is none."""
    signs = 1 if text[first] == MINUS else 0
    number, at = _digits(text, first + signs, 0)
    digits = at - first
    exponent = 0
    if text[at] == POINT:
        number, end = _digits(text, at + 1, number)
        exponent = at + 1 - end
        digits = end - first
        at = end
    if text[at] | LOWER_CASE == LETTER_E:
        down = text[at + 1] == MINUS
        power, end = _digits(text, at + 2 if down else at + 1, 0)
        power = power if end - at < 8 else len(POWERS) + EXACT_DIGITS
        exponent += -power if down else power
        at = end
    whole = _ends_number(text, at)
    if whole and digits <= EXACT_DIGITS and abs(exponent) < len(POWERS):
        value = number / POWERS[-exponent] if exponent < 0 else number * POWERS[exponent]
        return f32(value * SIGNS[signs]), at
    return _unusual_number(text, first, at, whole)


@inline
def token_number(text: Any, first: int, end: int, others: Any) -> Any:
    """Return the number that fills `text[first:end]`, or else NaN. A space must follow it.

    `others` has the window's bits, from `first` on, for the bytes that are not digits.
    """
    length = end - first
    if length <= 8 and first_stop(others) == length:
        return f32(short_number(text, first, length))
    signs = 1 if text[first] == MINUS else 0
    digits = first_stop(others >> signs)
    point = first + signs + digits
    decimals = end - (point + 1)
    is_short = (0 < digits <= 8) and (0 < decimals <= 8)
    if is_short and text[point] == POINT and first_stop(others >> (length - decimals)) == decimals:
        whole = short_number(text, first + signs, digits) * i64(TENS[u64(decimals)])
        number = whole + short_number(text, point + 1, decimals)
        return f32(number / POWERS[u64(decimals)] * SIGNS[signs])
    value, stop = number_at(text, first)
    return value if stop == end else f32(np.nan)


@kernel
def read_number(text: Any, start: int) -> tuple[Any, int]:
    """Return the number after any spaces at `start`, and its end: `start` if there is none."""
    first = start
    while text[first] == SPACE:
        first += 1
    value, end = number_at(text, first)
    is_missing = end == first and not _ends_number(text, first)
    return value, start if is_missing else end
