"""The ways in which people write a date or a month."""

import re
from datetime import UTC, date, datetime, timedelta

from mptrain.runtime.patterns import deferred

# Until a column's century is chosen, two digits mean a year from this one on, as in POSIX.
FIRST_YEAR = 1969
MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
_DATE = deferred(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<gap>[-/. ]) ?(?P<second>\d\d?|[a-z]{3,9})"
    r"(?:(?P=gap)|[,.] ) ?(?P<third>\d{4}|\d\d?)"
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<zone>[-+]\d\d):?(?P<zone_minutes>\d\d)?)?)?",
    re.ASCII,
)
ISO_DAY = deferred(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_ORDINAL = deferred(r"(?<=\d)(st|nd|rd|th)\b")
# Further spellings, each with its replacement in one of those that are read. They apply in turn.
_DATE_RESPELLINGS = [
    (deferred(pattern, re.ASCII), replacement)
    for pattern, replacement in (
        (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?(?=\d|$)", r"\1-\2-\3 "),
        (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월]$", r"\2/\1"),
        (r"^(\d{4})\. ?(\d\d?)\. ?(\d\d?)\.(?= |$)", r"\1-\2-\3"),  # 2024. 01. 31.
        (r"^(\d{4}):(\d\d):(\d\d) ", r"\1-\2-\3 "),  # EXIF.
        (r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),  # ISO's basic form.
        (r"^(\d\d)/?([a-z]{3})/?(\d{4})(?:[: ]|$)", r"\1-\2-\3 "),  # SAS, Stata and web logs.
        (r"^[a-z]{3} ([a-z]{3}) +(\d\d?) (\d\d:.+) (\d{4})$", r"\1 \2 \4 \3"),  # C's ctime.
        (r"^((?:19|20)\d\d)[-/](\d)$", r"\2/\1"),
        (r"^(\d\d)\.((?:19|20)\d\d)$", r"\1/\2"),
        (r"^([a-z]{3}) ?['’](\d\d)$", r"\1-\2"),
        (r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1"),  # A week, as pandas writes it.
        (r"^(\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?),? (?:on )?(.+\d{4}|\d{4}-.+)$", r"\2 \1"),
        (r",? at (?=\d)", " "),
        (r"(:\d\d:\d\d),(?=\d)", r"\1."),
        (r"(:\d\d(?:\.\d+)?(?: ?[ap]m)?) (?:(?:gmt|utc)[-+][\d:]+|[a-z]{2,3}t)$", r"\1"),  # Zones.
    )
]
# A month, a quarter or a week stands for its first day.
_PERIODS = [
    deferred(pattern, re.ASCII)
    for pattern in (
        r"(?P<year>[12]\d\d\d)(?:[-/]|-?m)(?P<month>\d\d)",
        r"(?P<year>[12]\d\d\d)[-/ ](?P<month>[a-z]{3,9})",
        r"(?P<month>\d\d?)[-/](?P<year>(?:19|20)\d\d)",
        r"(?P<month>[a-z]{3,9})[-/,.]? ?(?P<year>[12]\d\d\d)",
        r"(?P<month>[a-z]{3})-(?P<year>\d\d)",
        r"(?P<year>[12]\d\d\d)[- ]?q(?P<quarter>[1-4])",
        r"q(?P<quarter>[1-4])[-/ ](?P<year>[12]\d\d\d)",
        r"(?P<year>[12]\d\d\d)-?w(?P<week>\d\d)",
    )
]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def days(text: str, order: str, first_year: int = FIRST_YEAR, utc: bool = False) -> float | None:
    """A date's days since 1970, by the clock as written or in `utc`.

    `order`, dmy or mdy, matters only for a date such as 01/02/2024.
    """
    text, match = _matched(text, utc)
    try:
        since = _moment(match, order, first_year, utc) if match else _period(text, first_year)
    except ValueError:
        return None
    return None if since is None else since / timedelta(days=1)


def short_year(text: str) -> int | None:
    """A date's year, if it is written in two digits."""
    text, match = _matched(text)
    if match:
        year_first = match["first"].isdigit() and len(match["first"]) == 4
        digits = match["first"] if year_first else match["third"]
    else:
        periods = (pattern.fullmatch(text) for pattern in _PERIODS)
        digits = next((period["year"] for period in periods if period), "")
    return int(digits) if len(digits) == 2 else None


def _matched(text: str, utc: bool = False) -> tuple[str, re.Match[str] | None]:
    """The text in a spelling that is read, and its parts if it names a day."""
    text = _ORDINAL.sub("", text.lower())
    match = _DATE.fullmatch(text)
    # Respelling drops a zone's name, without which there is no telling the time in UTC.
    if match or utc:
        return text, match
    text = respelt(text, _DATE_RESPELLINGS)
    return text, _DATE.fullmatch(text)


def respelt(text: str, respellings: list[tuple[re.Pattern[str], str]]) -> str:
    for pattern, replacement in respellings:
        if pattern.search(text):
            text = pattern.sub(replacement, text)
    return text.rstrip()


def _moment(match: re.Match[str], order: str, first_year: int, utc: bool) -> timedelta | None:
    first, gap, second, third = match.group("first", "gap", "second", "third")
    if first.isdigit() and len(first) == 4:
        year = first
        month = second
        day = third
    elif len(third) < 2 or (gap in ". " and len(third) < 4 and not _has_dotted_form(match)):
        return None
    elif first.isalpha() or (order == "mdy" and second.isdigit() and gap != "."):
        month = first
        day = second
        year = third
    else:
        day = first
        month = second
        year = third
    hour = hour_of(int(match["hour"] or 0), match["half"])
    minute = int(match["minute"] or 0)
    moment = datetime(_year(year, first_year), _month(month), int(day), hour, minute, tzinfo=UTC)
    since = moment - _EPOCH + timedelta(seconds=float(match["seconds"] or 0))
    if utc and (zone := match["zone"]):
        since -= timedelta(hours=int(zone), minutes=int(zone[0] + (match["zone_minutes"] or "0")))
    return since


def _has_dotted_form(match: re.Match[str]) -> bool:
    """Whether it is like 31.01.24 or 5 Jan 24, and not like 1.10.12, which may be a version."""
    padded = match["gap"] == "." and len(match["first"]) == len(match["second"]) == 2
    return padded or match["second"].isalpha()


def _period(text: str, first_year: int) -> timedelta | None:
    for pattern in _PERIODS:
        if match := pattern.fullmatch(text):
            parts = match.groupdict()
            year = _year(parts["year"], first_year)
            if "week" in parts:
                start = date.fromisocalendar(year, int(parts["week"]), 1)
            elif "quarter" in parts:
                start = date(year, 3 * int(parts["quarter"]) - 2, 1)
            else:
                start = date(year, _month(parts["month"]), 1)
            return start - _EPOCH.date()
    return None


def _year(digits: str, first_year: int) -> int:
    return int(digits) if len(digits) > 2 else first_year + (int(digits) - first_year) % 100


def _month(text: str) -> int:
    named = (number for number, name in enumerate(MONTHS, 1) if name.startswith(text))
    return next(named, None) or int(text)


def hour_of(hour: int, half: str | None) -> int:
    if not half:
        return hour
    return hour % 12 + 12 if half.startswith("p") else hour % 12
