import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mptrain.data.tables.parsing.dates import days
from mptrain.data.tables.parsing.spelling import number


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("12", 12, 12),
        ("1.5", 1.5, None),
        ("1,5", None, 1.5),
        ("1,234", 1234, 1.234),
        ("0,234", None, 0.234),
        ("1.234,5", None, 1234.5),
        ("1\xa0234,5", None, 1234.5),
        ("1'234'567.5", 1234567.5, None),
        ("1,234 567", None, None),
        ("−.5e1", -5, None),
        ("(3.50)", -3.5, None),
        ("3.5-", -3.5, None),
        ("-$4", -4, -4),
        ("12,5 %", None, 12.5),
        ("１２", 12, 12),
        *(
            (text, None, None)
            for text in ("", ".", "-", "e5", "1-2", "1_000", "1 2", "1$2", "(-1)")
        ),
    ],
)
def test_numbers(text, point, comma):
    assert (number(text, "."), number(text, ",")) == (point, comma)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_survives_its_spellings(value):
    for text in (repr(value), f"{value:,}"):
        assert number(text, ".") == value
        assert number(text.translate(str.maketrans(",.", ".,")), ",") == value


@given(st.datetimes(datetime.datetime(1000, 1, 1)))
def test_a_moment_survives_its_spellings(moment):
    moment = moment.replace(microsecond=0)
    expected = (moment - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1)
    for form, order in [
        ("%Y-%m-%dT%H:%M:%SZ", "mdy"),
        ("%d/%m/%Y %H:%M:%S", "dmy"),
        ("%d.%m.%Y %H:%M:%S", "mdy"),
        ("%m/%d/%Y %I:%M:%S %p", "mdy"),
        ("%B %d, %Y, %H:%M:%S", "dmy"),
        ("%d-%b-%Y %H:%M:%S", "mdy"),
    ]:
        assert days(moment.strftime(form), order) == expected


def test_zones_and_what_is_no_date():
    assert days("1970-01-02 00:00:00-01:30", "dmy", utc=True) == 1 + 1.5 / 24
    assert days("1970-01-02 00:00:00-01:30", "dmy") == 1
    for text in ("2024-02-30", "1.2.3", "1.10.12", "12 abc 2024", "2024-13", "1/2", "2024-may-jun"):
        assert days(text, "dmy") is None
