"""The step, the seasons and the future times, against pandas' calendar."""

import numpy as np
import pandas as pd
import pytest

from mptrain import InputError
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.times.seasons import find_seasons
from tests.tasks.forecast.reading import frame, future, learn, updated


def dates(freq, form="%Y-%m-%d", start="2021-01-01", count=40, **more):
    return list(pd.date_range(start, periods=count, freq=freq, **more).strftime(form))


def periods(freq, form):
    return list(pd.period_range("2015-01-01", periods=40, freq=freq).strftime(form))


def zoned(start, count, freq="h"):
    times = pd.date_range(start, periods=count, freq=freq, tz="Europe/Berlin")
    return [time.isoformat() for time in times]


SHOP_HOURS = [
    time
    for time in pd.date_range("2024-03-04", periods=24 * 28, freq="h", tz="Europe/Berlin")
    if 9 <= time.hour < 18 and time.weekday() < 6
]
SIX_HOURS = pd.date_range("2024-03-22", periods=41, freq="6h").tz_localize("Europe/Berlin")
CALENDARS = {
    "month starts": (dates("MS"), (12,)),
    "month ends": (dates("ME", count=39), (12,)),
    "the 15th": (dates("MS", "%Y/%m/15"), (12,)),
    "last business days": (dates("BME"), (12,)),
    "first business days": (dates("BMS"), (12,)),
    "months": (dates("MS", "%Y-%m"), (12,)),
    "named months": (dates("MS", "%b %Y"), (12,)),
    "long names": (dates("MS", "%B %Y"), (12,)),
    "short years": (dates("MS", "%b-%y"), (12,)),
    "day first": (dates("MS", "%d/%m/%Y"), (12,)),
    "month first": (dates("MS", "%m/%d/%Y"), (12,)),
    "capitals": ([own.upper() for own in dates("MS", "%d-%b-%Y")], (12,)),
    "spaced short years": (dates("MS", "%b %y"), (12,)),
    "weekdays": (dates("D", "%A, %B %-d, %Y"), (7, 365)),
    "serial months": ([own.toordinal() - 693_594 for own in pd.to_datetime(dates("ME"))], (12,)),
    "bankers' quarters": (periods("Q", "%qQ%y"), (4,)),
    "numbered quarters": (periods("Q", "%Y-%q"), (4,)),
    "fiscal years": ([f"{2000 + n}/{n + 1:02}" for n in range(12)], (1,)),
    "bare weeks": (dates("W-MON", "%G-%V", "2020-04-13"), (52,)),
    "unpadded": (dates("D", "%-m/%-d/%Y"), (7, 365)),
    "dotted": (dates("D", "%d.%m.%Y"), (7, 365)),
    "month codes": (list(map(int, dates("MS", "%Y%m"))), (12,)),
    "day codes": (list(map(int, dates("D", "%Y%m%d"))), (7, 365)),
    "decimal years": ([str(round(2000 + n / 12, 3)) for n in range(40)], (12,)),
    "quarters": (periods("Q", "%YQ%q"), (4,)),
    "spaced quarters": (periods("Q", "%Y Q%q"), (4,)),
    "quarter ends": (dates("QE"), (4,)),
    "years": (list(range(1980, 2020)), (1,)),
    "year ends": (dates("YE"), (1,)),
    "weeks": (dates("W-WED"), (52,)),
    "four weeks": (dates("28D"), (13,)),
    "numbered weeks": (dates("W-MON", "%G-W%V", "2020-04-13"), (52,)),
    "business days": (dates("B", count=42), (5, 261)),
    "no Sundays": ([own for n, own in enumerate(dates("D", count=47)) if n % 7 != 2], (6, 313)),
    "three days a week": (dates(pd.offsets.CDay(weekmask="Mon Wed Fri")), (3, 157)),
    "hours": (dates("h", "%Y-%m-%d %H:%M"), (24, 168)),
    "half hours": (dates("30min", "%Y-%m-%dT%H:%M:%SZ"), (48, 336)),
    "twelve hours": (dates("h", "%m/%d/%Y %-I:%M %p", "2021-01-13"), (24, 168)),
    "unix": (list(range(1_700_000_000, 1_700_144_000, 3600)), (24, 168)),
    "shop hours": ([own.strftime("%Y-%m-%d %H:%M") for own in SHOP_HOURS[:164]], (9, 54)),
    "zoned shop hours": ([own.isoformat() for own in SHOP_HOURS], (9, 54)),
    "clocks go forward": (zoned("2024-03-29", 80), (24, 168)),
    "clocks go back ahead": (zoned("2024-03-30", 5067), (24, 168)),
    "zoned days": (zoned("2024-03-01", 60, "D"), (7, 365)),
    "six local hours": ([own.isoformat() for own in SIX_HOURS], (4, 28)),
    "steps": (list(range(0, 200, 5)), (1,)),
    "named steps": ([f"d_{n}" for n in range(1, 41)], (1,)),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_the_future_goes_on_as_the_calendar_does(name, tmp_path):
    times, seasons = CALENDARS[name]
    frame(times[:-3]).sample(frac=1, random_state=0).to_csv(tmp_path / "past.csv", index=False)
    data = learn(tmp_path / "past.csv", horizon=3)
    assert future(data)["t"] == times[-3:]
    assert data.layout.seasons == seasons
    assert data.panel.values.tolist() == list(range(100, 97 + len(times)))
    assert future(data, updated(data, frame(times[-3:-2])))["t"][:2] == times[-2:]


@pytest.mark.parametrize(
    ("freq", "forms"),
    [
        ("MS", {"year": "%Y", "month": "%-m"}),
        ("MS", {"year": "%Y", "month": "%B"}),
        ("W-MON", {"year": "%G", "week": "%-V"}),
        ("D", {"year": "%Y", "month": "%-m", "day": "%-d"}),
        ("h", {"date": "%Y-%m-%d", "hour": "%-H"}),
    ],
)
def test_a_time_may_take_several_columns(freq, forms):
    parts = {name: dates(freq, form, "2020-11-30") for name, form in forms.items()}
    table = pd.DataFrame(parts).assign(key="a", y=np.arange(40.0))
    data = learn(table[:-3], time=",".join(forms))
    found = future(data, updated(data, table[-3:-2]))
    assert {name: list(map(str, found[name])) for name in forms} == {
        name: cells[-2:] for name, cells in parts.items()
    }


def test_a_date_takes_the_hour_beside_it_which_may_end_at_24():
    rows = [(day, hour) for day in dates("D", count=4) for hour in range(1, 25)]
    table = pd.DataFrame(rows, columns=["date", "hour"]).assign(y=np.arange(96.0))
    found = future(learn(table[:-26], time=None, series=None, horizon=3))
    assert list(zip(found["date"], found["hour"], strict=True)) == rows[-26:-23]
    peaks = pd.DataFrame({"date": dates("D"), "hour": np.arange(40) % 5, "y": np.arange(40.0)})
    assert learn(peaks, time=None, series=None).layout.time == ("date",)


def test_a_column_named_date_may_hold_a_spreadsheets_numbers():
    data = learn(frame(range(45_000, 45_020)).rename(columns={"t": "Date"}), time="Date")
    assert data.layout.seasons == (7, 365) and future(data)["Date"] == [45_020, 45_021]


def test_a_column_of_months_takes_the_year_beside_it():
    table = frame(range(30)).assign(year=2020 + np.arange(30) // 12, month=1 + np.arange(30) % 12)
    assert learn(table, time="month", drop="t").layout.time == ("year", "month")


def test_series_keep_their_own_weekdays_and_days_of_the_month():
    for one, other in (("W-MON", "W-THU"), ("MS", "ME"), ("QS-JAN", "QS-FEB")):
        times = dates(one, count=14), dates(other, count=14)
        table = pd.concat([frame(times[0][:-2], "a"), frame(times[1][:-2], "b")])
        assert future(learn(table))["t"] == times[0][-2:] + times[1][-2:]


@pytest.mark.parametrize("seed", range(24))
def test_ragged_series_with_gaps_go_on_from_their_own_ends(seed):
    random = np.random.default_rng(seed)
    freq = ["h", "15min", "D", "B", "W-FRI", "MS", "ME", "BME", "QS", "QE", "YS", "YE"][seed % 12]
    start = pd.Timestamp("1990-01-01") + pd.Timedelta(days=random.integers(9000))
    times = dates(freq, "%Y-%m-%d %H:%M", start, 90)
    parts, values, expected = [], [], []
    for key in "abcde":
        first, stop = random.integers(30), random.integers(60, 88)
        own = np.where(random.random(stop - first) < 0.15, np.nan, random.random(stop - first))
        own[[0, -1]] = 0.5
        parts.append(frame(times[first:stop], key, y=own).dropna())
        values += list(own)
        expected += times[stop : stop + 2]
    data = learn(pd.concat(parts).sample(frac=1, random_state=seed))
    np.testing.assert_array_equal(data.panel.values, values)
    assert future(data)["t"] == expected


def test_holidays_are_gaps_and_a_stray_saturday_opens_no_weekend(caplog):
    days = dates("B", count=120)
    kept = [own for n, own in enumerate(days[:-2]) if n not in (10, 57)]
    data = learn(frame([*kept, "2021-02-06"]))
    assert np.flatnonzero(np.isnan(data.panel.values)).tolist() == [10, 57]
    assert future(data)["t"] == days[-2:] and "left out 1 row" in caplog.text


def test_a_series_gets_no_forecast_for_a_day_on_which_only_others_open():
    days = pd.date_range("2024-01-01", periods=62)
    table = frame(days, "ab")
    table = table[(table.key == "a") | (table.t.dt.day_of_week < 6)]
    found = future(learn(table))
    assert found["key"] == ["a", "a", "b"] and found["t"][1:] == ["2024-03-04"] * 2


def test_local_times_without_a_zone_may_lack_or_repeat_an_hour():
    spring = dates("h", "%Y-%m-%d %H:%M", "2024-03-09", 60, tz="America/New_York")
    assert np.flatnonzero(np.isnan(learn(frame(spring)).panel.values)).tolist() == [26]
    autumn = dates("h", "%Y-%m-%d %H:%M", "2024-11-02", 60, tz="America/New_York")
    assert learn(frame(autumn)).panel.values[24:27].tolist() == [124, 125.5, 127]
    with pytest.raises(InputError, match="key=a has two rows for 2024-11-02 05:00"):
        learn(frame([*autumn, autumn[5]]))


def test_local_midnights_in_utc_are_days():
    times = pd.date_range("2024-03-01", periods=60, tz="Europe/Berlin").tz_convert("UTC")
    data = learn(frame(times))
    assert data.layout.clock.step == "1 day" and len(data.panel.values) == 60


def test_newer_rows_may_be_in_another_zone():
    times = zoned("2024-03-29", 80)
    data = learn(frame(times[:-3]))
    newer = frame([pd.Timestamp(times[-3]).tz_convert("UTC").isoformat()])
    assert future(data, updated(data, newer))["t"] == times[-2:]


@pytest.mark.parametrize("season", [1, 4, 12, 24])
def test_the_season_of_numbered_steps_is_measured(season):
    random = np.random.default_rng(0)
    shape = np.sin(np.arange(200) * 2 * np.pi / season)
    values = 4 * shape + random.normal(0, 0.5, (6, 200)).cumsum(1) + random.normal(0, 1, (6, 200))
    table = frame(range(200), "abcdef", y=values.ravel())
    assert learn(table).layout.seasons[0] == season
    assert learn(table, season="5,10").layout.seasons == (5, 10)


@pytest.mark.parametrize("season", [12, 24])
def test_noise_on_a_smooth_wave_makes_no_other_season(season):
    random = np.random.default_rng(0)
    for _ in range(10):
        angles = np.arange(4 * season) * 2 * np.pi / season + random.uniform(0, 6, (40, 1))
        values = np.sin(angles) + random.normal(0, 0.2, angles.shape)
        assert find_seasons(Panel.of(values, 1)) == (season,)


@pytest.mark.parametrize(
    ("usual", "odd", "cause"),
    [
        (dates("MS"), [*dates("MS"), "2021-03-01"], "key=b has two rows for 2021-03-01, data row"),
        (dates("MS"), [*dates("MS"), "2021-03-15"], "key=b has an irregular step.*2021-03-15"),
        (dates("MS"), ["2021-01-01", "2021-02-03"], "key=b has an irregular step.*2021-02-03"),
        (dates("SMS"), dates("SMS"), "key=a has an irregular step.*-01, .*-15, .*round the times"),
        ([202101, 202152], [202153], "'202153', and the calendar has no such week"),
        (dates("7D"), [*dates("7D"), "2021-01-10"], "key=b has an irregular step.*2021-01-10"),
        (dates("D"), [*dates("D"), "2021-01-10 13:30"], "key=b has an irregular step.*13:30"),
        (dates("MS"), dates("QS", count=9), "key=b has an irregular step.*3 steps apart"),
        (range(9), [n * n for n in range(20)], "key=b has an irregular step.*--gaps"),
        (dates("min", "%F %R"), ["2021-01-01 00:00", "2921-01-01 00:00"], "key=b runs from"),
        (
            dates("MS", count=3),
            dates("MS", count=2),
            "key=a, the longest, has 3 steps",
        ),
        (dates("MS"), [None], "no time in data row 41"),
        (["spring"], ["summer"], "'spring'.*is no time"),
    ],
)
def test_times_that_fit_no_grid_are_refused_by_their_series(usual, odd, cause):
    with pytest.raises(InputError, match=cause):
        learn(pd.concat([frame(usual, "a"), frame(odd, "b")]))


def test_one_year_of_first_days_could_be_twelve_days():
    with pytest.raises(InputError, match="--date-order"):
        learn(frame(dates("MS", "%d/%m/%Y", count=12)))
