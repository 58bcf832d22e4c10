"""The ways in which people write a time of day or a duration."""

import re

from mptrain.data.tables.parsing.dates import MONTHS, hour_of, respelt
from mptrain.runtime.patterns import deferred

_CLOCK = deferred(
    r"(?P<sign>-)?(?:(?P<days>\d{1,9}) days?,? \+?)?"
    r"(?P<first>\d{1,9}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?(?:z|[-+]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_MONTH = f"(?:{'|'.join(name[:3] for name in MONTHS)})[a-z]{{0,6}}"
_TIME_RESPELLINGS = [
    (deferred(pattern, re.ASCII), replacement)
    for pattern, replacement in (
        # Timetables add the day to an arrival after midnight.
        (rf"(?<=[\dm]),? (?:\d\d? {_MONTH}|{_MONTH} \d\d?)$", ""),
        (r"(?<=[\dm]) ?\(?(?:\+\d(?: ?d| days?)?|next day)\)?$", ""),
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
_IN_WORDS = deferred(rf"(?:{_PART},? ?){{1,5}}", re.ASCII)
_ISO_DURATION = deferred(r"p(?=.*\d)(\d+w)?(\d+d)?(t(\d+h)?(\d+m)?([\d.]+s)?)?", re.ASCII)


def seconds(text: str, clock: str) -> float | None:
    """The seconds of a time of day or a duration. `clock`, h:mm or m:ss, says what 12:30 means."""
    text = text.lower()
    if _ISO_DURATION.fullmatch(text):
        text = text[1:].replace("t", "")
    if _IN_WORDS.fullmatch(text):
        return sum(float(count) * _SECONDS_IN[unit] for count, unit in re.findall(_PART, text))
    match = _CLOCK.fullmatch(text) or _CLOCK.fullmatch(respelt(text, _TIME_RESPELLINGS))
    if not match:
        return None
    first = hour_of(int(match["first"]), match["half"])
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
    """What 12:30 means: it is m:ss beside 12:30.5, or beside both 1:02:03 and 45:10."""
    matches = [match for text in texts if (match := _CLOCK.fullmatch(text.lower()))]
    short = [match for match in matches if not match["third"]]
    mixed = len(short) < len(matches) and any(int(match["first"]) > 24 for match in short)
    return "m:ss" if mixed or any(match["fraction"] for match in short) else "h:mm"
