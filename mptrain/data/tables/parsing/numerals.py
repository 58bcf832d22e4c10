"""Reads many plainly written numbers or ISO dates at once, to the same bits as one at a time.

Cells come as a matrix of bytes with a row for each, padded with zeros.
"""

import re

import numpy as np

from mptrain.data.tables.parsing.spelling import MISSING
from mptrain.data.tables.raw import Numbers

# A double holds 15 digits and their power of ten exactly, so one division rounds correctly.
DOUBLE_DIGITS = 15
# The same holds for 19 digits in a long double, where that has 64 bits of mantissa.
MAX_DIGITS = 19 if np.finfo(np.longdouble).nmant >= 63 else DOUBLE_DIGITS
POWERS_OF_TEN = np.array([float(10**power) for power in range(20)])
MICROSECONDS_A_DAY = 86_400_000_000
_SIGNS = np.array([1.0, -1.0])
_MISSING = [spell(text).encode() for text in MISSING for spell in (str.lower, str.upper)]
_ISO_FORM = re.compile(rb"0000-00-00([T ]00:00(:00(\.0{1,6})?)?)?(?P<zone>Z|[-+]00:00)?")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


def as_strings(cells: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(cells).view(f"S{cells.shape[1]}")[:, 0]


def read_numbers(cells: np.ndarray) -> Numbers | None:
    """The numbers, if each cell is missing, or digits with a sign, a mark and an exponent."""
    # With a row for each place in the cells, each step below runs over contiguous bytes.
    places = np.ascontiguousarray(cells.T)
    digits = places - np.uint8(ord("0"))
    is_digit = digits < 10
    is_comma = places == ord(",")
    is_mark = is_comma | (places == ord("."))
    negative = places[0] == ord("-")
    signed = negative | (places[0] == ord("+"))
    lengths = _count(places != 0)
    digit_counts = _count(is_digit)
    mark_counts = _count(is_mark)
    simple = (digit_counts + mark_counts + signed == lengths) & (mark_counts <= 1)
    simple &= digit_counts > 0

    digits *= is_digit.view(np.uint8)
    # A digit moves those before it up one place. Any other byte leaves them as they are.
    factors = is_digit.view(np.uint8) * np.uint8(9) + np.uint8(1)
    mantissas = _whole_numbers(digits, factors)
    decimals = np.zeros(len(cells), np.uint8)
    past_mark = np.zeros(len(cells), bool)
    for place in range(len(places)):
        past_mark |= is_mark[place]
        decimals += (past_mark & is_digit[place]).view(np.uint8)
    values, exact = _divide(mantissas, decimals, digit_counts)
    values *= _SIGNS.take(negative.view(np.uint8))

    commas = _count(is_comma) > 0
    others = np.flatnonzero(~(simple & exact) & (lengths > 0))
    values[lengths == 0] = np.nan
    if len(others):
        if (rest := _read_singly(cells[others])) is None:
            return None
        values[others] = rest
    marked = (mark_counts > 0) & ~np.isnan(values)
    marks = {"comma"} if (marked & commas).any() else set()
    if (marked & ~commas).any():
        marks.add("point")
    whole_digits = digit_counts - decimals
    second = places[min(1, len(places) - 1)]
    zero_first = (places[0] == ord("0")) | (signed & (second == ord("0")))
    grouped = simple & (decimals == 3) & (whole_digits >= 1) & (whole_digits <= 3) & ~zero_first
    padded = simple & zero_first & (digit_counts > 1) & ~marked
    return Numbers(values, frozenset(marks), bool((marked & ~grouped).any()), bool(padded.any()))


def _whole_numbers(digits: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The digits as numbers, by Horner's rule. Four at a time fit in 16 bits, which is quicker."""
    numbers = np.zeros(digits.shape[1], np.uint64)
    for first in range(0, len(digits), 4):
        group = digits[first].astype(np.uint16)
        factor = factors[first].astype(np.uint16)
        for place in range(first + 1, min(first + 4, len(digits))):
            group *= factors[place]
            group += digits[place]
            factor *= factors[place]
        numbers *= factor
        numbers += group
    return numbers


def _count(flags: np.ndarray) -> np.ndarray:
    return flags.view(np.uint8).sum(0, np.uint8)


def _divide(
    mantissas: np.ndarray, decimals: np.ndarray, digit_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which of them are sure to be correctly rounded."""
    powers = POWERS_OF_TEN.take(decimals, mode="clip")
    values = mantissas.view(np.int64) / powers
    exact = digit_counts <= MAX_DIGITS
    long = np.flatnonzero(exact & (digit_counts > DOUBLE_DIGITS))
    if len(long):
        quotients = mantissas[long].astype(np.longdouble) / powers[long]
        rounded = quotients.astype(np.float64)
        values[long] = rounded
        # Rounding twice goes wrong only if the first lands halfway between two doubles.
        distances = abs((quotients - rounded).astype(np.float64))
        steps = np.spacing(rounded)
        exact[long] = (2 * distances != steps) & (4 * distances != steps)
    return values, exact


def _read_singly(cells: np.ndarray) -> np.ndarray | None:
    """The values of cells with exponents, many digits, or a word for a missing cell."""
    if (cells == ord("_")).any():  # Python would read 1_000.
        return None
    strings = as_strings(np.where(cells == ord(","), np.uint8(ord(".")), cells))
    strings[np.isin(strings, _MISSING)] = b"nan"
    try:
        with np.errstate(over="ignore"):
            return strings.astype(np.float64)
    except ValueError:
        return None


def read_iso_dates(cells: np.ndarray) -> np.ndarray | None:
    """The dates, if all cells are empty or ISO dates of one form.

    Each row has the days since 1970 by the clock as written, and the zone's offset in minutes.
    """
    filled = cells[:, 0] != 0
    dates = np.full((len(cells), 2), np.nan)
    if not filled.any():
        return dates
    cells = cells[filled]
    forms = cells.tobytes().translate(_DIGITS_TO_ZERO)
    first = forms[: cells.shape[1]]
    form = _ISO_FORM.fullmatch(first.rstrip(b"\0"))
    if not form or forms != first * len(cells):
        return None
    length = form.start("zone") if form["zone"] else form.end()
    try:
        microseconds = as_strings(cells[:, :length]).astype("datetime64[us]").astype(np.int64)
    except ValueError:
        return None
    if abs(microseconds).max() >= 2**53:
        return None
    dates[filled, 0] = microseconds / MICROSECONDS_A_DAY
    if form["zone"] == b"Z":
        dates[filled, 1] = 0
    elif form["zone"]:
        digits = cells[:, length + 1 : length + 6].astype(np.int64) - ord("0")
        minutes = digits @ np.array([600, 60, 0, 10, 1])
        dates[filled, 1] = -minutes if form["zone"].startswith(b"-") else minutes
    return dates
