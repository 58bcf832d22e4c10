"""Finds the numbers, such as -999, that stand for a missing cell."""

import logging
import re
from typing import Literal

import numpy as np
from msgspec.structs import replace

from mptrain.data.arrays.access import spread
from mptrain.data.tables.parsing.cells import Cells, Values
from mptrain.errors import InputError

# -999.25 is the code of well logs.
NINES = re.compile(r"-?99+(\.9+)?|-99+\.25|-?1e\+[23]0|-32768|32767|65535|-?214748364[78]")
# Surveys tell apart the reasons for a missing answer with these.
SURVEY_CODE = re.compile(r"-?(9+[678]|88+|77+)|-9")
# New rows may bring these, although training had none.
COMMON_CODES = (-999999, -99999, -9999, -999.9, -999.25, -999, -99.9, -99, 999, 9999, 99999, 999999)
MIN_REPEATS = 3
# With fewer other values than this, the column is a scale that may well have a far end.
MIN_OTHER_VALUES = 8

Verdict = Literal["code", "likely", "either", "value"]

log = logging.getLogger("mptrain")


def without_codes(
    cells: Cells, index: int, found: Values, is_target: bool, rows: np.ndarray | None = None
) -> Values:
    """The column with NaN for its codes, which its spelling lists. `rows` are those to judge by."""
    name = cells.raw_table.names[index]
    known = found.values if rows is None else found.values[rows]
    known = known[~np.isnan(known)]
    codes = []
    for number, verdict in _verdicts(known).items():
        if number in cells.real_numbers:
            continue
        if verdict != "code" and is_target:
            raise InputError(
                f"the target {name!r} has {shown(number)} in {np.sum(known == number):,} rows, "
                f"apart from all its other values: give --missing={shown(number)} if that marks a "
                f"missing cell, or else --not-missing={shown(number)}"
            )
        # A feature loses little either way: a missing cell is flagged, and a far one has a rank.
        if verdict != "either" or number < 0:
            codes.append(number)
    values = found.values
    for code in codes:
        if (is_code := values == code).any():
            values = np.where(is_code, np.nan, values)
            (log.warning if is_target else log.info)(
                f"{name!r} has {shown(code)} in {is_code.sum():,} rows, far from all its other "
                f"values: took it for missing (--not-missing={shown(code)} keeps it)"
            )
    return Values(values, replace(found.spelling, codes=tuple(sorted(codes))))


def shown(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def _verdicts(known: np.ndarray) -> dict[float, Verdict]:
    """The numbers that are codes or may be, among the column's extremes and the common codes."""
    suspects, others = _without_suspects(known)
    if not len(others) or others.min() == others.max():
        return {}
    low = float(others.min())
    high = float(others.max())
    verdicts: dict[float, Verdict] = {}
    # From the inside out, since a suspect that is a value widens the range for the next.
    for number in sorted(suspects, key=lambda each: max(low - each, each - high)):
        verdict = _verdict(number, suspects[number], low, high)
        if verdict == "value" or (number > 0 and _is_price_list(others)):
            low = min(low, number)
            high = max(high, number)
        else:
            verdicts[number] = verdict
    if low < 0 and low % 1 == 0 and low not in suspects:
        verdicts |= _lone_negative(low, others)
    for code in map(float, COMMON_CODES):
        if code not in suspects and _verdict(code, 0, low, high) == "code":
            verdicts[code] = "code"
    return verdicts


def _without_suspects(known: np.ndarray) -> tuple[dict[float, int], np.ndarray]:
    """The extremes that are written like codes, with their numbers of rows, and all the others."""
    suspects = {}
    while len(known):
        extremes = (float(known.min()), float(known.max()))
        number = next(filter(_looks_like_code, extremes), None)
        if number is None:
            break
        others = known[known != number]
        suspects[number] = len(known) - len(others)
        known = others
    return suspects, known


def _looks_like_code(number: float) -> bool:
    return bool(NINES.fullmatch(shown(number)) or SURVEY_CODE.fullmatch(shown(number)))


def _verdict(number: float, count: int, low: float, high: float) -> Verdict:
    """What a number is that `count` rows have, if the real values run from `low` to `high`."""
    widths = max(low - number, number - high) / (high - low)
    repeated = count >= MIN_REPEATS
    if not NINES.fullmatch(shown(number)):
        is_code = repeated and (widths > 2 or number < 0 < low)
    elif number < 0:
        is_code = low >= 0 or widths > 3 or (repeated and widths > 0.25)
    else:
        is_code = widths > 10 or (repeated and widths > 2)
        if is_code and widths <= 4:  # It may yet be the dearest price.
            return "likely"
    if is_code:
        return "code"
    return "either" if repeated and widths > 0.5 and number > 100 else "value"


def _is_price_list(others: np.ndarray) -> bool:
    """Beside 19, 49 and 249, 999 is one more price, as 99.99 is beside 4.99."""
    distinct = np.unique(others)
    prices = [shown(distinct[place]) for place in spread(len(distinct), 100)]
    return 2 * sum(price.endswith("9") for price in prices) > len(prices)


def _lone_negative(lowest: float, known: np.ndarray) -> dict[float, Verdict]:
    """The verdict on -1 among positive values, or on a number such as -200 far below the rest."""
    others = known[known != lowest]
    if len(known) - len(others) < MIN_REPEATS or len(np.unique(others[:1000])) < MIN_OTHER_VALUES:
        return {}
    if lowest == -1 and others.min() >= 1:
        return {lowest: "code"}
    only_negative = lowest <= -10 and others.min() >= 0
    far = others.min() - lowest > 3 * np.ptp(others)
    return {lowest: "either"} if only_negative or far else {}
