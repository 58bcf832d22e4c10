"""Decides whether a column holds numbers, dates, times or categories."""

import itertools
import logging
import re

import numpy as np

from mptrain.data.tables.parsing.cells import SAMPLE_TEXTS, Cells, Form
from mptrain.data.tables.parsing.spelling import (
    CURRENCY_CODES,
    CURRENCY_SIGNS,
    MAGNITUDES,
    NO_NUMBER,
)
from mptrain.errors import InputError
from mptrain.runtime.patterns import deferred

# With no more different whole numbers than this, a column with text in it holds categories.
FEW = 10
# So few different texts among many numbers are remarks, such as "ND", in however many rows.
MAX_REMARKS = 3
FORMS: tuple[Form, ...] = ("number", "date", "time")
# Up to so many different ranges, beside a remark such as "unknown", do well as categories.
MAX_BANDS = 30
WITH_UNIT = deferred(
    r"(?P<before>[^\d\s]{1,4} |[^\w\s.,]{1,2}|[^\d\s]{1,4}(?=[\d,]+[.,]\d\d+$))?"
    r"[-+]?\d+(?P<decimals>([.,]\d+)*) ?(?P<after>(sq\.? |square )?[^\d\s]{1,8}[23]?)?"
)
# So many different words after numbers are units. More are units only if they are known.
MAX_UNITS = 4
ORDINALS = {"st", "nd", "rd", "th"}
KNOWN_UNITS = {*MAGNITUDES, "g", "kg", "mg", "lb", "lbs", "oz", "cm", "km", "ml", "l"}
KNOWN_UNITS |= {"kb", "mb", "gb", "tb", "ms", "s", "cr", "lakh", "lac"}
# 5 1/2, 5½, 5'11", 6 ft 2 in, 1.5D+03 and 1.5 × 10^3.
COMPOUND = deferred(
    r"\d+( \d/\d\d?| ?[¼-¾⅐-⅞])"
    r"|\d+ ?('|′|ft|lb|st) ?[\d.]+ ?(\"|″|''|in|oz|lb)"
    r"|[-+]?\d[.,]\d+([dD][-+]\d+| ?[x×*] ?10\^[-+]?\d+)"
)
TIME_MARK = deferred(r":|\d\D+\d+\D|[a-z]{3}|^P|\d ?h ?\d|(?i:[ap]\.?m\.?$)")
DOTTED_MONTH = deferred(r"(0[1-9]|1[0-2])\.(19|20)\d\d")
# What a short cell may have in it that is not read as a quantity, by what it then seems to be.
UNREAD = {
    "dates": deferred(
        r"^\d\d?\.? (de )?[^\W\d]{3,10}\.?,? (de )?(19|20)\d\d\b|^\d+ [a-z]+ ago$"
        r"|^\d\d?[-/.]\d\d?[-/.](19|20)\d\d\b|^(19|20)\d\d-\d\d-\d\d\b"
    ),
    "times": deferred(r"(?<![\w:])\d\d?:[0-5]\d\b|^\d+ ?(years?|yrs?|months?|mons?)\b"),
    "amounts": deferred(rf"{CURRENCY_SIGNS} ?\d|(?i:^({CURRENCY_CODES}|RM|PHP|COP) ?[\d.,]+$)"),
}
MAX_QUANTITY_CHARACTERS = 40
# A day's delivery slots or shifts, such as 9:00-10:00, do well as categories.
TIME_SLOT = deferred(r"(?i)\d\d?:\d\d ?([ap]m)? ?(-|–|to) ?\d\d?:\d\d ?([ap]m)?")
MAX_SLOTS = 48
SEASON = deferred(r"\d\d(\d\d)[-/](\d\d)")

log = logging.getLogger("mptrain")


def form_of(cells: Cells, index: int, remedy: str, numeric_remedy: str) -> Form | None:
    """The column's form, or None for categories. The remedies name the flags that override it."""
    plain = cells.plain(index)
    if _are_dotted_months(cells, index):
        return "date"
    if plain and not plain.padded:
        return "number"
    if not plain and cells.iso_dates(index) is not None:
        return "date"
    if code := _padded_code(cells, index):
        log.info(
            f"{cells.raw_table.names[index]!r} has leading zeros, as in {code[:60]!r}: "
            f"took it for codes, not quantities ({numeric_remedy})"
        )
        return None
    if plain:
        return "number"
    texts = [text for text in cells.texts(index).distinct[:SAMPLE_TEXTS] if text]
    if not any(map(str.isnumeric, "".join(texts))):
        return None  # Words alone need none of the parsers, which are slow to compile.
    if not _are_seasons(texts):
        for form in FORMS:
            if _holds(cells, index, form, remedy):
                return form
        if _are_estimates(cells, index, remedy):
            return "number"
    if example := _number_with_unit(texts):
        if cells.take_measure(index):
            return "number"
        raise InputError(
            f"{cells.place(index, example)}, a number with a unit: "
            f"give all rows one unit, or none, or {remedy}"
        )
    _refuse_compounds(cells, index, texts, remedy)
    _refuse_unread(cells, index, texts, remedy)
    return None


def _padded_code(cells: Cells, index: int) -> str | None:
    """A cell such as 02134, if all are digits, and either of one length or often padded."""
    distinct = cells.texts(index).distinct
    if not any(text.isdigit() for text in distinct[:SAMPLE_TEXTS]):
        return None
    texts = [text for text, blank in zip(distinct, cells.blank(index), strict=True) if not blank]
    padded = [text for text in texts if len(text) > 1 and text.startswith("0")]
    if not padded or not all(map(str.isdigit, texts)):
        return None
    one_length = len(set(map(len, texts))) == 1
    return padded[0] if one_length or FEW * len(padded) >= len(texts) else None


def _are_dotted_months(cells: Cells, index: int) -> bool:
    """Whether the cells are like 07.2014, which its leading zero shows to be no number."""
    if plain := cells.plain(index):
        fractions = np.modf(plain.values[:SAMPLE_TEXTS])[0]
        if (abs(fractions - 0.2) > 0.011).any():
            return False
    elif cells.iso_dates(index) is not None:
        return False
    texts = cells.texts(index).distinct
    months = all(DOTTED_MONTH.fullmatch(text) for text in texts if text)
    return months and any(text.startswith("0") for text in texts)


def _are_seasons(texts: list[str]) -> bool:
    """Whether the cells are like 2011-12, which would be a month if it were not beside 2012-13."""
    matches = [SEASON.fullmatch(text) for text in texts]
    return all(match and (int(match[1]) + 1) % 100 == int(match[2]) for match in matches)


def _holds(cells: Cells, index: int, form: Form, remedy: str) -> bool:
    """Whether the column is of that form. If it is, a cell that is not is refused."""
    readings = cells.readings(index, form, sampled=True)
    if not readings:
        return False
    distinct, codes = cells.texts(index)
    blank = cells.blank(index)
    read = np.any([~np.isnan(values) for values in readings.values()], 0)
    if form == "number":
        estimates = cells.are_estimates(index, read)
        exact = read & ~estimates
    elif form == "date" or _shows_clock(distinct, read):
        estimates = np.zeros_like(read)
        exact = read
    else:
        return False
    remarks = np.count_nonzero(~read & ~blank)
    if not remarks and not estimates.any():
        return True
    counts = np.bincount(codes)
    share = counts[read].sum() / counts[~blank].sum()
    values = next(iter(readings.values()))[exact]
    measured = form == "date" or bool((values > np.floor(values)).any())
    variety = int(exact.sum())
    varied = variety > FEW
    bounded = bool(estimates.any())
    if share > 0.5 and (measured or (varied and share >= 0.9)):
        holds = True
    elif remarks <= MAX_REMARKS:
        holds = (varied and (measured or bounded)) or variety > 3 * FEW or (measured and bounded)
    else:
        holds = False
    if holds:
        cells.check_read(index, form, read, f", or {remedy}")
    return holds


def _shows_clock(texts: list[str], read: np.ndarray) -> bool:
    """Whether a clock or a second unit shows. 5m may be metres or millions, and 5s a phone."""
    times = list(itertools.compress(texts, read))
    marked = any(TIME_MARK.search(text) for text in times[:SAMPLE_TEXTS])
    return marked and not all(re.fullmatch(r"[\d.]+ ?[mM]", text) for text in times)


def _are_estimates(cells: Cells, index: int, remedy: str) -> bool:
    """Whether the column holds many different ranges or bounds, and hardly anything else."""
    readings = cells.readings(index, "number", sampled=True)
    if not readings:
        return False
    read = ~np.isnan(next(iter(readings.values())))
    remarks = np.count_nonzero(~read & ~cells.blank(index))
    if read.sum() <= (MAX_BANDS if remarks else FEW) or remarks > MAX_REMARKS:
        return False
    cells.check_read(index, "number", read, f", or {remedy}")
    return True


def _number_with_unit(texts: list[str]) -> str | None:
    """A cell such as 1.5 kg, if the texts are quantities that would pass for categories."""
    texts = [text for text in texts if text.lower() not in NO_NUMBER]
    matches = [match for text in texts if (match := WITH_UNIT.fullmatch(text))]
    if not texts or len(matches) < 0.9 * len(texts):
        return None
    # A word before a whole number, as in "Room 12", makes a name.
    with_unit = [m for m in matches if m["after"] or (m["before"] and m["decimals"])]
    units = {(match["after"] or match["before"]).lower() for match in with_unit}
    if 2 * len(with_unit) < len(matches) and not units <= KNOWN_UNITS:
        return None
    many = len(matches) > FEW
    measured = any(match["decimals"] and match["after"] for match in with_unit)
    alike = len(units) == 1
    # One letter, as in the seats 12A and 14C, is more often part of a code.
    are_words = all(len(unit) > 1 and unit not in ORDINALS for unit in units)
    known = units <= KNOWN_UNITS or (are_words and len(units) <= MAX_UNITS)
    if with_unit and ((alike and (many or measured)) or (many and (known or measured))):
        return with_unit[0][0]
    return None


def _refuse_compounds(cells: Cells, index: int, texts: list[str], remedy: str) -> None:
    """Refuses many quantities such as 5 1/2. A few, such as shoe sizes, do well as categories."""
    compounds = [text for text in texts if COMPOUND.fullmatch(text)]
    if len(compounds) > FEW and 2 * len(compounds) >= len(texts):
        raise InputError(
            f"{cells.place(index, compounds[0])}, a quantity in several parts: "
            f"write it as one plain number, or {remedy}"
        )


def _refuse_unread(cells: Cells, index: int, texts: list[str], remedy: str) -> None:
    """Refuses a column that is only like quantities, since no list of spellings is complete."""
    if len(texts) <= MAX_SLOTS and all(map(TIME_SLOT.fullmatch, texts)):
        return
    short = [text for text in texts if len(text) <= MAX_QUANTITY_CHARACTERS]
    for sort, pattern in UNREAD.items():
        alike = list(filter(pattern.search, short))
        if len(alike) > FEW and len(alike) >= 0.9 * len(texts):
            raise InputError(
                f"{cells.raw_table.names[index]!r} seems to hold {sort} in a spelling that is not "
                f"read, as in {alike[0]!r}: write them as in 2024-01-31, 14:05 or 1250.5, "
                f"or {remedy}"
            )
