"""The ways in which people write a number, a date, or nothing."""

import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta

# In lower case. Only a column of numbers or dates takes the second kind for nothing.
MISSING = {"", "na", "n/a", "<na>", "nan", "nat", "null", "?", "#n/a"}
NO_NUMBER = {"none", "-", "--", "–", "—", ".", "n.a.", "#div/0!", "#value!", "#num!", "#ref!"}

_CURRENCY = re.compile(r"(?<![\d.,]) ?[$€£¥₹%] ?| ?[$€£¥₹%](?=[-)]?$)")
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d?\d?(?P<gap>[{gaps} '’])\d\d\d((?P=gap)\d\d\d)*)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, gaps in ((".", ","), (",", "."))
}
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d\d?|[a-z]{3,9})(?:\2|[,.] ) ?(\d{4}|\d\d?)"
    r"(?:(?:t|,? )(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|([-+]\d\d):?(\d\d)?)?)?",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def number(text: str, mark: str) -> float | None:
    """With `mark` as the decimal mark. A currency or percent sign is passed over.

    Either infinity is inf, for the caller to refuse.
    """
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    text = _CURRENCY.sub("", text, 1)
    if text.lower().lstrip("+-") in ("inf", "infinity", "∞"):
        return math.inf
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not (match := _NUMBERS[mark].fullmatch(text)):
        return None
    return float((text.replace(match["gap"], "") if match["gap"] else text).replace(mark, "."))


def days(text: str, order: str) -> float | None:
    """Since 1970. `order`, dmy or mdy, matters only for a date such as 01/02/2024."""
    if not (match := _DATE.fullmatch(text.lower())):
        return None
    first, gap, second, third, hour, minute, seconds, half, zone, zone_minutes = match.groups("")
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif len(third) < 2 or (gap in ". " and len(third) < 4):  # As likely a version as a date.
        return None
    elif first.isalpha() or (order == "mdy" and second.isdigit() and gap != "."):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    named = (str(n) for n, name in enumerate(MONTHS, 1) if name.startswith(month))
    century = 0 if len(year) > 2 else 2000 if int(year) < 69 else 1900
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    try:
        date = (century + int(year), int(next(named, month)), int(day))
        moment = datetime(*date, hours, int(minute or 0), tzinfo=UTC)
    except ValueError:
        return None
    ahead = timedelta(hours=int(zone or 0), minutes=int(zone[:1] + (zone_minutes or "0")))
    return (moment - _EPOCH - ahead + timedelta(seconds=float(seconds or 0))) / timedelta(days=1)
