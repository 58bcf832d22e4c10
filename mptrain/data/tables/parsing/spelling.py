"""The ways in which people write a number, or nothing."""

import math
import re
import unicodedata
from typing import NamedTuple

from mptrain.runtime.patterns import deferred

# In lower case. Only a column of numbers or dates takes the second kind for nothing.
MISSING = {"", "na", "n/a", "<na>", "nan", "nat", "null", "?", "#n/a"}
MISSING |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#spill!", "#calc!"}
NO_NUMBER = {"none", "-", "--", "–", "—", ".", "n.a."}

CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|RMB|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|ZAR|KRW"
    "|SGD|HKD|AED|ILS|THB|IDR|MYR|VND|TWD|PKR|BDT|LKR|NGN|EGP|GHS|QAR|KWD|UAH|KZT|BGN|ISK|CLP|ARS"
)
CURRENCY_SIGNS = r"[$¢£¤¥֏؋৳฿៛\u20a0-\u20c0]"
# Unicode's currency signs, some with a country before them, and the currencies written in letters.
_SIGNS = rf"(?:US|CA|AU|NZ|HK|MX|NT|[ACRS])\$|{CURRENCY_SIGNS}|[%元円]"
_WORDS = rf"(?:{CURRENCY_CODES})(?= |$|\)|[\d.,]{{4}})|(?:Rs|Rp|kr|Fr|Ft|zł|Kč|lei|руб)\.?"
_UNIT_BEFORE = deferred(rf"([-+(]?) ?({_SIGNS}|{_WORDS}) ?(.+)")
_UNIT_AFTER = deferred(rf"(.+?) ?({_SIGNS}|{_WORDS})([-)]?)")
# Powers of ten, by what follows an amount of money.
MAGNITUDES = {
    "k": 3,
    "thousand": 3,
    "m": 6,
    "mm": 6,
    "mn": 6,
    "mio": 6,
    "million": 6,
    "b": 9,
    "bn": 9,
    "mrd": 9,
    "billion": 9,
    "t": 12,
    "tn": 12,
    "trillion": 12,
}
_MAGNITUDE = deferred(rf"(.*\d) ?({'|'.join(MAGNITUDES)})\.?(\)?)", re.IGNORECASE)
_NUMBERS = {
    mark: deferred(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d?\d?(?P<gap>[{gaps} '’])\d\d\d((?P=gap)\d\d\d)*"
        # India groups all but the last three digits in twos.
        rf"|[1-9]\d?(?P<lakh>[{gaps}])(\d\d(?P=lakh))+\d\d\d(?<!\.\d\d\d))"
        rf"([{mark}]\d*)?(?P<exponent>[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, gaps in ((".", ","), (",", "."))
}
_PLAIN_NUMBER = deferred(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_BOUND = deferred(
    r"(?:[<>≤≥~≈]=?|under|over|below|above|about|around|approx\.?|approximately|circa|ca?\."
    r"|up to|at least|at most|(?:less|more|fewer|greater) than) ?(?P<after>.+)"
    r"|(?P<before>.+?) ?(?:\+|(?:or|and) (?:more|less|fewer|over|under|above|below|up))"
    r"|(?P<middle>.+?) ?(?:±|\+/?-) ?[\d.,]+%?",
    re.IGNORECASE,
)
_RANGE = deferred(r"(?:between |from )?(.*?\d[^\d-]*?) ?(?:-|–|—|~|\.\.|to|and) ?(.+)", re.I)
# Every bound and range has one of these, and most amounts have none.
_ESTIMATE_MARK = deferred(r"[<>≤≥~≈±+–—a-zA-Z]|.-.|\.\.")
MAX_ESTIMATE_CHARACTERS = 60
# The other ways to write a currency.
_SAME_UNITS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "円": "¥", "INR": "₹"}
_SAME_UNITS |= {"Rs": "₹", "RMB": "CNY", "元": "CNY", "BRL": "R$", "PLN": "zł", "CZK": "Kč"}
_SAME_UNITS |= {"HUF": "Ft", "RUB": "₽", "руб": "₽", "KRW": "₩", "IDR": "Rp", "Fr": "CHF"}
_SAME_UNITS |= {"CA$": "CAD", "C$": "CAD", "AU$": "AUD", "A$": "AUD", "THB": "฿", "TRY": "₺"}
# A number with a unit of measure after it, as in 1.5 kg, 80 km/h or 72 sq ft.
_MEASURE = deferred(r"([-+]?\d[\d.,]*) ?((?:sq\.? |square )?[^\d\s.,+-][^\d\s]{0,7}[23]?)")
_MEASURE_END = deferred(r"(?<=[a-z]{2})s?\.?$")


class Amount(NamedTuple):
    digits: str  # The text without its unit and its magnitude.
    unit: str = ""
    power: int = 0


def split_amount(text: str) -> Amount:
    """Parts a currency or percent sign from a number, and a magnitude from money: $1.5M."""
    if text[:1].isdigit() and text[-1].isdigit() and text.isascii():
        return Amount(text)
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    match = _UNIT_BEFORE.fullmatch(text) or _UNIT_AFTER.fullmatch(text)
    if not match:
        return Amount(text)
    digits = match[1] + match[3]
    if match[2] != "%" and (scaled := _MAGNITUDE.fullmatch(digits)):
        return Amount(scaled[1] + scaled[3], match[2], MAGNITUDES[scaled[2].lower()])
    return Amount(digits, match[2])


def split_measure(text: str) -> Amount:
    """Parts a unit of measure from a number. A plural has its singular's unit."""
    match = _MEASURE.fullmatch(text)
    if not match or split_amount(text).unit:
        return Amount(text)
    # 300K is a larger number, and has no unit.
    if match[2].lower() in MAGNITUDES and match[2] not in ("m", "mm", "t"):
        return Amount(text)
    return Amount(match[1], _MEASURE_END.sub("", match[2]))


def standard_unit(unit: str) -> str:
    """One spelling for each currency, such as $ for USD."""
    unit = unit.rstrip(".")
    return _SAME_UNITS.get(unit, unit)


def same_unit(one: str | None, other: str | None) -> bool:
    return standard_unit(one or "") == standard_unit(other or "")


def plain_number(text: str) -> float | None:
    """The value of digits with at most a minus and a decimal point, which is the usual case."""
    return float(text) if _PLAIN_NUMBER.fullmatch(text) else None


def number(text: str, mark: str) -> float | None:
    """The value of a number whose decimal mark is `mark`, without its currency or percent sign.

    Either infinity is inf, for the caller to refuse.
    """
    if mark == "." and (value := plain_number(text)) is not None:
        return value
    text, _, power = split_amount(text)
    if text.lower().lstrip("+-") in ("inf", "infinity", "∞"):
        return math.inf
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    match = _NUMBERS[mark].fullmatch(text)
    if not match or (power and match["exponent"]):
        return None
    if gap := match["gap"] or match["lakh"]:
        text = text.replace(gap, "")
    text = text.replace(mark, ".")
    return float(f"{text}e{power}" if power else text)


def ends_of(text: str) -> tuple[str, ...]:
    """What may be the numbers of a bound, such as <5 or 10+, or of a range, such as 1 to 2."""
    if len(text) > MAX_ESTIMATE_CHARACTERS or not _ESTIMATE_MARK.search(text):
        return ()
    if match := _BOUND.fullmatch(text):
        return (match["after"] or match["before"] or match["middle"],)
    match = _RANGE.fullmatch(text)
    return match.groups() if match else ()


def estimate(text: str, mark: str) -> float | None:
    """The value of a number, of a bound, or of the middle of a range."""
    if (value := number(text, mark)) is not None:
        return value
    ends = ends_of(text)
    if len(ends) < 2:
        return number(ends[0], mark) if ends else None
    low = number(ends[0], mark)
    high = number(ends[1], mark)
    # A leading zero marks a code, such as 12-034.
    if low is None or high is None or any(re.match(r"0\d", end) for end in ends):
        return None
    first, last = map(split_amount, ends)
    if first.unit and last.unit and not same_unit(first.unit, last.unit):
        return None
    if last.power and not first.power and low * 10**last.power <= high:  # $40-$60K
        low *= 10**last.power
    return (low + high) / 2 if low <= high else None


def is_estimate(text: str) -> bool:
    """Whether a cell that `estimate` reads is a bound or a range, and no number."""
    return bool(ends_of(text)) and number(text, ".") is None and number(text, ",") is None


def unit_of(text: str) -> str:
    """The currency or percent sign of a cell that `estimate` reads."""
    units = (split_amount(end).unit for end in ends_of(text))
    return split_amount(text).unit or next(filter(None, units), "")


def differing_units(examples: dict[str, str]) -> list[str]:
    """An example of each unit that differs from the others, from an example of each spelling."""
    differing = {standard_unit(unit): text for unit, text in examples.items()}
    # A currency is often written in some rows only, but 0.5 beside 12% may be 50%.
    if "%" not in differing:
        differing.pop("", None)
    return list(differing.values())
