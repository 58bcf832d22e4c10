"""The ways in which people write a number, or nothing."""

import math
import re
import unicodedata
from typing import NamedTuple

# In lower case. Only a column of numbers or dates takes the second kind for nothing.
MISSING = {"", "na", "n/a", "<na>", "nan", "nat", "null", "?", "#n/a"}
NO_NUMBER = {"none", "-", "--", "–", "—", ".", "n.a.", "#div/0!", "#value!", "#num!", "#ref!"}

CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|RMB|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|ZAR|KRW"
    "|SGD|HKD|AED|ILS|THB|IDR|MYR|VND|TWD|PKR|BDT|LKR|NGN|EGP|GHS|QAR|KWD|UAH|KZT|BGN|ISK|CLP|ARS"
)
CURRENCY_SIGNS = r"[$¢£¤¥֏؋৳฿៛\u20a0-\u20c0]"
# Unicode's currency signs, some with a country before them, and the currencies written in letters.
_SIGNS = rf"(?:US|CA|AU|NZ|HK|MX|NT|[ACRS])\$|{CURRENCY_SIGNS}|[%元円]"
_WORDS = rf"(?:{CURRENCY_CODES})(?= |$|\)|[\d.,]{{4}})|(?:Rs|Rp|kr|Fr|Ft|zł|Kč|lei|руб)\.?"
_UNIT_BEFORE = re.compile(rf"([-+(]?) ?({_SIGNS}|{_WORDS}) ?(.+)")
_UNIT_AFTER = re.compile(rf"(.+?) ?({_SIGNS}|{_WORDS})([-)]?)")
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
_MAGNITUDE = re.compile(rf"(.*\d) ?({'|'.join(MAGNITUDES)})\.?(\)?)", re.IGNORECASE)
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d?\d?(?P<gap>[{gaps} '’])\d\d\d((?P=gap)\d\d\d)*"
        # India groups all but the last three digits in twos.
        rf"|[1-9]\d?(?P<lakh>[{gaps}])(\d\d(?P=lakh))+\d\d\d(?<!\.\d\d\d))"
        rf"([{mark}]\d*)?(?P<exponent>[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, gaps in ((".", ","), (",", "."))
}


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


def number(text: str, mark: str) -> float | None:
    """With `mark` as the decimal mark. A currency or percent sign is passed over.

    Either infinity is inf, for the caller to refuse.
    """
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
