"""The ways in which people write a date, a month, a time of day or a duration."""

import re
from datetime import UTC, date, datetime, timedelta

# Unless it is told otherwise, two digits mean a year from this one on, as in POSIX.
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
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<gap>[-/. ]) ?(?P<second>\d\d?|[a-z]{3,9})"
    r"(?:(?P=gap)|[,.] ) ?(?P<third>\d{4}|\d\d?)"
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<zone>[-+]\d\d):?(?P<zone_minutes>\d\d)?)?)?",
    re.ASCII,
)
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
# Further spellings, each with its replacement in one of those that are read. They apply in turn.
_DATE_RESPELLINGS = [
    (re.compile(pattern, re.ASCII), replacement)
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
        (r",? at (?=\d)", " "),
        (r"(:\d\d:\d\d),(?=\d)", r"\1."),
        (r"(:\d\d(?:\.\d+)?(?: ?[ap]m)?) (?:(?:gmt|utc)[-+][\d:]+|[a-z]{2,3}t)$", r"\1"),  # Zones.
    )
]
# A month, a quarter or a week stands for its first day.
_PERIODS = [
    re.compile(pattern, re.ASCII)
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

_CLOCK = re.compile(
    r"(?P<sign>-)?(?:(?P<days>\d{1,9}) days?,? \+?)?"
    r"(?P<first>\d{1,9}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?(?:z|[-+]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_TIME_RESPELLINGS = [
    (re.compile(pattern, re.ASCII), replacement)
    for pattern, replacement in (
        (r"^(1[0-2]|0?[1-9]) ?(?=[ap]\.?m\.?$)", r"\1:00"),
        (r"^(\d\d?) ?h ?(\d\d)$", r"\1:\2:00"),
        (r"^(\d{1,9})[-.](?=\d\d:\d\d:\d\d)", r"\1 days "),  # Slurm and .NET.
        (r"(:\d\d(?: ?[ap]m)?) ?(?:utc|gmt|uhr|hrs|h|[a-z]{1,2}[sde]t)$", r"\1"),
    )
]
_SECONDS_IN = {
    "w": 604_800,
    "week": 604_800,
    "d": 86_400,
    "day": 86_400,
    "h": 3600,
    "hr": 3600,
    "hour": 3600,
    "m": 60,
    "min": 60,
    "minute": 60,
    "s": 1,
    "sec": 1,
    "second": 1,
    "ms": 1e-3,
    "msec": 1e-3,
    "millisecond": 1e-3,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "ns": 1e-9,
}
# The longest unit is tried first, so that ms is not taken for the plural of m.
_PART = rf"(\d{{1,12}}(?:\.\d+)?) ?({'|'.join(sorted(_SECONDS_IN, key=len, reverse=True))})s?"
_IN_WORDS = re.compile(rf"(?:{_PART},? ?){{1,5}}", re.ASCII)
_ISO_DURATION = re.compile(r"p(?=.*\d)(\d+w)?(\d+d)?(t(\d+h)?(\d+m)?([\d.]+s)?)?", re.ASCII)


def days(text: str, order: str, first_year: int = FIRST_YEAR, utc: bool = False) -> float | None:
    """Since 1970, by the clock as written or in `utc`.

    `order`, dmy or mdy, matters only for a date such as 01/02/2024.
    """
    text = _ORDINAL.sub("", text.lower())
    match = _DATE.fullmatch(text)
    # Respelling drops a zone's name, without which there is no telling the time in UTC.
    if not match and not utc:
        text = _respelt(text, _DATE_RESPELLINGS)
        match = _DATE.fullmatch(text)
    try:
        since = _moment(match, order, first_year, utc) if match else _period(text, first_year)
    except ValueError:
        return None
    return None if since is None else since / timedelta(days=1)


def _respelt(text: str, respellings: list[tuple[re.Pattern[str], str]]) -> str:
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
    hour = _hour(int(match["hour"] or 0), match["half"])
    minute = int(match["minute"] or 0)
    moment = datetime(_year(year, first_year), _month(month), int(day), hour, minute, tzinfo=UTC)
    since = moment - _EPOCH + timedelta(seconds=float(match["seconds"] or 0))
    if utc and (zone := match["zone"]):
        since -= timedelta(hours=int(zone), minutes=int(zone[0] + (match["zone_minutes"] or "0")))
    return since


def _has_dotted_form(match: re.Match[str]) -> bool:
    """31.01.24 and 5 Jan 24 are dates, whereas 1.10.12 is as likely a version."""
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


def _hour(hour: int, half: str | None) -> int:
    if not half:
        return hour
    return hour % 12 + 12 if half.startswith("p") else hour % 12


def seconds(text: str, clock: str) -> float | None:
    """A time of day or a duration. `clock`, h:mm or m:ss, says what 12:30 means."""
    text = text.lower()
    if _ISO_DURATION.fullmatch(text):
        text = text[1:].replace("t", "")
    if _IN_WORDS.fullmatch(text):
        return sum(float(count) * _SECONDS_IN[unit] for count, unit in re.findall(_PART, text))
    match = _CLOCK.fullmatch(text) or _CLOCK.fullmatch(_respelt(text, _TIME_RESPELLINGS))
    if not match:
        return None
    first = _hour(int(match["first"]), match["half"])
    if match["third"] or match["half"] or match["days"] or clock == "h:mm":
        time = 3600 * first + 60 * int(match["second"]) + int(match["third"] or 0)
    else:
        time = 60 * first + int(match["second"])
    total = time + float((match["fraction"] or "0").replace(",", "."))
    sign = -1 if match["sign"] else 1
    if match["days"]:  # As Python writes it, the sign is that of the days alone.
        return sign * 86_400 * int(match["days"]) + total
    return sign * total


def clock_of(texts: list[str]) -> str:
    """12:30 is minutes and seconds beside 12:30.5, or beside both 1:02:03 and 45:10."""
    matches = [match for text in texts if (match := _CLOCK.fullmatch(text.lower()))]
    short = [match for match in matches if not match["third"]]
    mixed = len(short) < len(matches) and any(int(match["first"]) > 24 for match in short)
    return "m:ss" if mixed or any(match["fraction"] for match in short) else "h:mm"
