"""One cell's bytes to a hash, to a number or to words. Models depend on every bit of the hashes."""

import math
import unicodedata
from typing import Any

import numpy as np

from mptrain.online.kernels.memory import f64, i64
from mptrain.online.kernels.tokens import (
    LETTER_E,
    LOWER_CASE,
    MINUS,
    POINT,
    RETURN,
    SPACE,
    ZERO,
    eight_bytes,
    is_digit,
)
from mptrain.online.tables.layout import MAX_CELL_BYTES
from mptrain.runtime.jit import Bytes, inline, kernel

QUOTE = ord('"')
PLUS = ord("+")
NO_BREAK_SPACE = 0xA0
u64 = np.uint64
ONES = u64(0x0101010101010101)
HIGH_BITS = ONES * u64(0x80)
LETTER_BITS = ONES * u64(0x40)
FACTOR = u64(0x9E3779B97F4A7C15)
LAST_FACTOR = u64(0xD6E8FEB86659FD93)
# In place of a hash: the cell has accents that are characters of their own, to be composed first.
DECOMPOSED = -1
ACCENTS = (0x300, 0x380)
# A longer number would wrap around more than once.
MAX_DIGITS = 20
POWERS = np.array([float(10**power) for power in range(64)])
EXACT_POWERS = 22
# The bits of a double that a float32 lacks, and their value halfway between two of those.
SURPLUS_BITS = 2**29 - 1
HALFWAY = 2**28

# Characters up to here take two bytes at most.
SHORT_CODES = 0x800


def _lower(code: int) -> int:
    small = ord(chr(code).lower()[0])
    return small if small < SHORT_CODES and (small < 0x80) == (code < 0x80) else code


LOWER = np.array([_lower(code) for code in range(SHORT_CODES)], np.int16)
IS_IN_WORDS = np.array([unicodedata.category(chr(code))[0] in "LMN" for code in range(SHORT_CODES)])


@inline
def mixed(state: Any, word: Any) -> Any:
    state = u64((state ^ u64(word)) * FACTOR)
    return state ^ (state >> u64(32))


@inline
def finished(state: Any) -> int:
    """Return a hash of 32 bits."""
    return i64(u64(state * LAST_FACTOR) >> u64(32))


@inline
def hash_number(digits: int, decimals: int) -> int:
    return finished(mixed(mixed(FACTOR, digits), decimals))


@inline
def trimmed(text: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return a cell's ends, without the quotes and the spaces around it."""
    if start < end and min(text[start], text[end - 1]) <= QUOTE:
        while start < end and (text[start] <= SPACE or text[start] == QUOTE):
            start += 1
        while start < end and (text[end - 1] <= SPACE or text[end - 1] == QUOTE):
            end -= 1
    return start, end


@inline
def _short_whole(text: Bytes, start: int, end: int) -> int:
    """Return the value of one to eight digits, or else -1. It reads eight bytes."""
    if end - start > 8:
        return -1
    digits = u64((eight_bytes(text, start) ^ ONES * u64(ZERO)) << u64(64 - 8 * (end - start)))
    if (digits | u64(digits + ONES * u64(0x80 - 10))) & HIGH_BITS:
        return -1
    # Neighbours are joined into numbers of two digits, then of four, then of eight.
    digits = u64(digits * u64(10) + (digits >> u64(8))) & u64(0x00FF00FF00FF00FF)
    digits = u64(digits * u64(100) + (digits >> u64(16))) & u64(0x0000FFFF0000FFFF)
    return i64(u64(digits * u64(10_000) + (digits >> u64(32))) & u64(0xFFFFFFFF))


@inline
def _hash_digits(text: Bytes, start: int, end: int) -> int:
    """Return the hash of a plain number's value, so that 7, 007 and 7.0 are one; or else -1."""
    whole = _short_whole(text, start, end)
    if whole >= 0:
        return hash_number(whole, i64(0))
    is_negative = text[start] == MINUS
    first = start + 1 if is_negative or text[start] == PLUS else start
    at = first
    digits = 0
    while at < end and is_digit(text[at]):
        digits = 10 * digits + (text[at] - ZERO)
        at += 1
    if not 0 < at - first <= MAX_DIGITS:
        return -1
    decimals = 0
    if at < end and text[at] == POINT:
        at += 1
        while end > at and text[end - 1] == ZERO:
            end -= 1
        while at < end and is_digit(text[at]):
            digits = 10 * digits + (text[at] - ZERO)
            decimals += 1
            at += 1
    return hash_number(-digits if is_negative else digits, decimals) if at == end else -1


@inline
def hash_bytes(text: Bytes, start: int, end: int, cased: int) -> tuple[int, bool]:
    """Return a hash, and whether all bytes are printable ASCII other than quotes.

    Seven bytes may be read past the end.
    """
    state = u64(u64(end - start) * LAST_FACTOR)
    folded = u64(0) if cased else LETTER_BITS
    seen = u64(0)
    odd = u64(0)
    at = start
    while at < end:
        kept = ~u64(0) >> u64(64 - 8 * min(end - at, 8))
        word = (eight_bytes(text, at) & kept) | (ONES * u64(ZERO) & ~kept)
        seen |= word
        odd |= word | u64(word - ONES * u64(SPACE)) | u64((word ^ ONES * u64(QUOTE)) - ONES)
        state = mixed(state, word | (word & folded) >> u64(1))
        at += 8
    key = finished(state)
    if not seen & LETTER_BITS:
        number = _hash_digits(text, start, end)
        key = key if number < 0 else number
    return key, not odd & HIGH_BITS


@kernel
def _hash_copy(text: Bytes, start: int, end: int, cased: int, settled: int, copy: Bytes) -> int:
    """Return the hash of a copy without quotes, and with one kind of space."""
    size = 0
    at = start
    while at < end and size < MAX_CELL_BYTES:
        code = i64(text[at])
        at += 1
        if 0xC2 <= code < 0xE0 and at < end:
            code = (code & 31) << 6 | text[at] & 63
            at += 1
            if ACCENTS[0] <= code < ACCENTS[1] and not settled:
                return DECOMPOSED
            if code == NO_BREAK_SPACE:
                code = SPACE
            else:
                code = code if cased else i64(LOWER[code])
                copy[size] = 0xC0 | code >> 6
                size += 1
                code = 0x80 | code & 63
        if code != QUOTE and code != RETURN:
            copy[size] = max(code, SPACE)
            size += 1
    first, last = trimmed(copy, i64(0), size)
    return hash_bytes(copy, first, last, cased)[0] if first < last else 0


@inline
def hash_cell(cells: Any, text: Bytes, start: int, end: int, cased: int, copy: Bytes) -> int:
    """Return the hash of a trimmed cell, which is 0 if it is empty; or DECOMPOSED."""
    if start == end:
        return 0
    if end + 8 <= cells.size and end - start <= MAX_CELL_BYTES:
        key, is_plain = hash_bytes(text, start, end, cased)
        if is_plain:
            return key
    return _hash_copy(text, start, end, cased, cells.settled, copy)


@inline
def read_number(cells: Any, text: Bytes, start: int, end: int) -> float:
    """Return the value of digits with a sign, a decimal mark and an exponent, or else NaN.

    It rounds to the same float32 as the nearest double does.
    """
    if start == end:
        return math.nan
    whole = _short_whole(text, start, end) if start + 8 <= cells.size else -1
    if whole >= 0:
        return f64(whole)
    is_negative = text[start] == MINUS
    first = start + 1 if is_negative else start
    at = first
    digits = 0
    while at < end and is_digit(text[at]):
        digits = 10 * digits + (text[at] - ZERO)
        at += 1
    if not 0 < at - first < 19:
        return math.nan
    if at == end:
        return f64(-digits if is_negative else digits)
    exponent = 0
    if text[at] == cells.mark:
        at += 1
        while at < end and is_digit(text[at]):
            if digits < 10**17:
                digits = 10 * digits + (text[at] - ZERO)
                exponent -= 1
            at += 1
    if at + 1 < end and text[at] | LOWER_CASE == LETTER_E:
        is_down = text[at + 1] == MINUS
        at += 2 if at + 2 < end and (is_down or text[at + 1] == PLUS) else 1
        power = 0
        while at < end and is_digit(text[at]) and power < len(POWERS):
            power = 10 * power + (text[at] - ZERO)
            at += 1
        exponent += -power if is_down else power
    if at < end or abs(exponent) >= len(POWERS):
        return math.nan
    value = digits / POWERS[-exponent] if exponent < 0 else digits * POWERS[exponent]
    is_rounded_once = digits < 2**53 and abs(exponent) <= EXACT_POWERS
    if not is_rounded_once and abs((f64(value).view(np.int64) & SURPLUS_BITS) - HALFWAY) < 8:
        return math.nan
    return -value if is_negative else value


@inline
def _character(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """Return the code of the character at `at`, and its end."""
    code = i64(text[at])
    at += 1
    if code >= 0xC0:
        code &= 31 if code < 0xE0 else 15
        while at < end and text[at] & 0xC0 == 0x80:
            code = (code << 6 | text[at] & 63) & 0x1FFFFF
            at += 1
    return code, at


@inline
def next_word(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """Return the hash of the next word, in lower case, or -1 if there is none; and its end."""
    state = FACTOR
    has_begun = False
    while at < end:
        code, after = _character(text, at, end)
        # Thai, kana and Chinese have no spaces, so each character is a word, as an emoji is.
        is_alone = 0xE00 <= code < 0xE80 or 0x3040 <= code < 0xA000 or code > 0xFFFF
        if code < SHORT_CODES:
            is_in_word = IS_IN_WORDS[code]
            code = i64(LOWER[code])
        else:
            is_in_word = not (0x2000 <= code < 0x3040 or 0xFE00 <= code < 0xFF10)
        if has_begun and (is_alone or not is_in_word):
            break
        at = after
        if is_in_word:
            state = mixed(state, code)
            has_begun = True
        if is_alone:
            break
    return finished(state) if has_begun else -1, at
