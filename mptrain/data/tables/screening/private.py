"""Finds columns of e-mail addresses, phone numbers or account numbers, which a model must hide."""

import re
import zlib

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import folded, name_words
from mptrain.runtime.patterns import deferred

BUCKETS = 2**16
MAX_JUDGED_CELLS = 2000
# Shorter numbers are amounts or counts, even under a name such as `account`.
MIN_DIGITS = 6
MIN_NUMBERED_DIGITS = 4
PHONE_DIGITS = 9
USUAL_SHARE = 0.8

NAME = deferred(
    r"(?:.*\W)?(?:(?:tele|cell|home|work)?phone|mobile|tel|telefon[eo]?|fax|whatsapp|msisdn"
    r"|(?:bank)?account|acct|iban|(?:credit)?card|ssn|konto)"
    r"(?P<numbered> ?(?:no|nr|num|number|nummer|id|#))? ?\d?"
)
EMAIL = deferred(r"[^\s@]@[^\s@.]+\.[^\W\d]{2}")
DIGITS_AND_GAPS = deferred(r"\+?[\d ()./-]{7,24}(?: ?(?:x|ext\.?) ?\d{1,6})?")
# An area code in brackets, a trunk prefix, or three groups of digits and more.
PHONE_OR_CARD = deferred(r"\(\d{2,5}\) ?\d|0[1-9](?:\D?\d){8,9}$|\d+(?:[ ./-]\d{2,}){2}")
IBAN = deferred(r"[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30}")
ACCOUNT = deferred(r"[\w ()+./*#-]{4,40}")


def is_private(cells: Cells, index: int) -> bool:
    """Whether a column holds such cells, by their shape or by its name."""
    named = NAME.fullmatch(name_words(cells.raw_table.names[index]))
    if (plain := cells.plain(index)) and not plain.padded:
        # Without a name, only the + of a country code tells a phone number from a quantity.
        if not named and not np.fmin.reduce(plain.values) >= 1e10:
            return False
        if (plain.values % 1 > 0).any():
            return False
    elif not plain and cells.iso_dates(index) is not None:
        return False
    distinct = cells.texts(index).distinct
    if any("@" in text and EMAIL.search(text) for text in distinct):
        return True
    texts = [distinct[place] for place in spread(len(distinct), MAX_JUDGED_CELLS)]
    texts = list(filter(None, texts))
    if named and _are_numbered(texts, bool(named["numbered"])):
        return True
    return 2 * sum(map(_has_private_shape, texts)) > len(texts)


def _are_numbered(texts: list[str], named_as_numbers: bool) -> bool:
    """Whether nearly all are such numbers. Amounts under a name like `account` vary in length."""
    digits = MIN_NUMBERED_DIGITS if named_as_numbers else MIN_DIGITS
    lengths = [_digit_count(text) for text in texts if _is_numbered(text, digits)]
    if len(lengths) <= USUAL_SHARE * len(texts):
        return False
    one_length = np.bincount(lengths).max() > USUAL_SHARE * len(lengths)
    return bool(named_as_numbers or one_length or np.median(lengths) >= PHONE_DIGITS)


def _is_numbered(text: str, digits: int) -> bool:
    is_amount = re.fullmatch(r"-?\d+\.\d\d?", text) and not text.endswith(".0")
    return bool(ACCOUNT.fullmatch(text) and not is_amount and _digit_count(text) >= digits)


def _has_private_shape(text: str) -> bool:
    if IBAN.fullmatch(text):
        return _digit_count(text) >= 10
    if not DIGITS_AND_GAPS.fullmatch(text) or _digit_count(text) < PHONE_DIGITS:
        return False
    if text.startswith("+"):
        return text.count(".") != 1 and _digit_count(text) > PHONE_DIGITS
    is_grouped_number = not text.isdigit() and spelling.number(text, ",") is not None
    return bool(PHONE_OR_CARD.match(text)) and not is_grouped_number


def _digit_count(text: str) -> int:
    return sum(map(str.isdigit, text))


def bucket_of(text: str) -> str:
    """The name that stands for a cell. Letter case, and a number's punctuation, do not count."""
    if not text:
        return text
    key = folded(text)
    if "@" not in key:
        key = re.sub(r"\W", "", key.removesuffix(".0")).lstrip("0")
    return f"bucket {zlib.crc32(key.encode('utf-8', 'replace')) % BUCKETS}"
