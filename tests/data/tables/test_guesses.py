"""Cells that a reader could take for something else: codes, counts, ranges, years and copies."""

import datetime

import msgspec
import numpy as np
import pandas as pd
import pytest

from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.tables.apply import apply_table
from mptrain.data.tables.features.encode import encode_rows
from mptrain.data.tables.few_rows import RowReader
from mptrain.data.tables.learn import learn_table
from mptrain.data.tables.source import open_table
from mptrain.errors import InputError

ROWS = 300
RANDOM = np.random.default_rng(0)
NOISE, OTHER, THIRD = RANDOM.normal(size=(3, ROWS))
EVERY_20TH = np.arange(ROWS) % 20 == 0


def learn(columns, **options):
    options = ReadOptions(**{"target": "y", "val_split": 0, "features": "rich", **options})
    return learn_table(open_table(columns, ["y"], options), options)


def feature(cells, name="v", **options):
    found = learn({name: cells, "y": np.resize(OTHER, len(cells))}, **options)
    return found.table.columns[0], found.values[0]


def stored(source, **options):
    """The preprocessing, as it comes back from a model's file."""
    options = ReadOptions(**{"target": "y", "val_split": 0, "features": "rich", **options})
    written = msgspec.json.encode(load_dataset(source, options).preprocessing)
    return msgspec.json.decode(written, type=Preprocessing)


def read(preprocessing, source, **options):
    options = ReadOptions(**{"arrays": ("x",), **options})
    return apply_table(open_table(source, [], options), preprocessing, options)


def assert_one_row_agrees(preprocessing, cell):
    quick = RowReader(preprocessing.table).features({"v": [cell]})
    general = encode_rows(preprocessing.table.features, read(preprocessing, {"v": [cell]}).values)
    np.testing.assert_allclose(quick, general, atol=1e-6)


@pytest.mark.parametrize(
    ("code", "others"),
    [
        (-999, NOISE),
        (-9999, 5e4 + 1e4 * NOISE),
        (-999.25, 80 * NOISE),
        (-99.9, 5 * NOISE),
        (-32768, 100 * NOISE),
        (9999, 500 + 100 * NOISE),
        (999, (50 + 10 * NOISE).round()),
        (99, np.arange(ROWS) % 7),
        (-1, (900 + 100 * NOISE).round()),
        (1e20, NOISE),
    ],
)
def test_a_code_is_missing(code, others):
    cells = np.where(EVERY_20TH, code, others)
    assert np.isnan(feature(cells)[1]).tolist() == EVERY_20TH.tolist()
    assert feature(cells, not_missing=str(code))[1].tolist() == cells.tolist()
    found = learn({"v": OTHER, "y": cells}, target_kind="numbers")
    assert found.targets.tolist() == others[~EVERY_20TH].tolist()


@pytest.mark.parametrize(
    ("number", "others"),
    [
        (99, (60 + 10 * NOISE).round()),
        (-99, 200 * NOISE),
        (999, np.resize([19, 29, 49, 149], ROWS)),
        (99.99, np.arange(ROWS) % 3 + 9.99),
        (-1, np.arange(ROWS) % 30),
        (0, 500 + NOISE),
        (50_000, 500 + 100 * NOISE),
    ],
)
def test_a_real_value_stays(number, others):
    cells = np.where(EVERY_20TH, number, others)
    assert feature(cells)[1].tolist() == cells.tolist()
    assert learn({"v": OTHER, "y": cells}, target_kind="numbers").targets.tolist() == cells.tolist()


def test_several_codes_in_one_column():
    assert np.isnan(feature(np.r_[NOISE, [-999, -9999, 997, 998, 999] * 3])[1]).sum() == 15


@pytest.mark.parametrize("kind", [None, "classes"])
def test_a_code_is_no_class(kind):
    labels = np.where(EVERY_20TH, -999, NOISE > 0)
    assert learn({"v": OTHER, "y": labels}, target_kind=kind).classes == (0, 1)


@pytest.mark.parametrize("seen", [True, False])
def test_new_rows_lose_their_codes(seen):
    preprocessing = stored({"v": np.where(EVERY_20TH & seen, -999, NOISE), "y": OTHER})
    new = {"v": [-999, -998.5, 1]}
    np.testing.assert_array_equal(read(preprocessing, new).values[0], [np.nan, -998.5, 1])
    assert read(preprocessing, new, not_missing="-999").values[0][0] == -999
    for cell in (-999, -999.0, "-999", -998.5):
        assert_one_row_agrees(preprocessing, cell)


@pytest.mark.parametrize(("number", "rows"), [(-200, 15), (9999, 15), (4e9, 1)])
def test_a_target_that_may_be_either_is_refused(number, rows):
    columns = {"v": OTHER, "y": np.r_[[number] * rows, 2500 + 700 * NOISE[rows:]]}
    with pytest.raises(InputError, match=f"--missing={number:.0f} .*--not-missing={number:.0f}"):
        learn(columns)
    assert len(learn(columns, missing=f"{number:.0f}").targets) == ROWS - rows
    assert len(learn(columns, not_missing=f"{number:.0f}").targets) == ROWS


def test_large_claims_stay():
    claims = np.r_[9000, 12_000, np.resize(300 + 10 * NOISE, 1998)]
    assert learn({"v": np.resize(OTHER, 2000), "y": claims}).targets.tolist() == claims.tolist()


@pytest.mark.parametrize(
    ("others", "word", "is_class"),
    [
        (["EU", "APAC"], "NA", True),
        (["EMEA", "LATAM"], "NA", True),
        (["NO", "SE", "ZA"], "NA", True),
        (["eu", "apac"], "na", True),
        (["K", "Mg"], "Na", True),
        (["yes", "no"], "NA", False),
        (["YES", "NO"], "NA", False),
        (["M", "F"], "NA", False),
        (["OK", "NG"], "NA", False),
        (["setosa", "virginica"], "NA", False),
    ],
)
def test_na_among_like_codes_is_a_class(others, word, is_class):
    labels = np.resize([word, *others], ROWS).tolist()
    columns = {"v": RANDOM.permutation(labels).tolist(), "y": labels}
    preprocessing = stored(columns)
    assert (word in preprocessing.labels["y"]) == is_class
    assert (word in preprocessing.table.columns[0].categories) == is_class
    again = read(preprocessing, columns, arrays=("x", "y"))
    assert (len(again.targets) == ROWS) == is_class
    assert np.isnan(again.values[0]).any() != is_class
    assert_one_row_agrees(preprocessing, word)
    assert word not in learn(columns, missing=word).classes


def test_na_among_unknown_words_is_refused_in_a_target():
    with pytest.raises(InputError, match=r"--not-missing NA.*--missing NA"):
        learn({"v": NOISE, "y": ["NA", "CAT", "DOG"] * 100})


@pytest.mark.parametrize(
    ("name", "values", "is_count"),
    [
        *[("y", RANDOM.poisson(mean, 1000), True) for mean in (1, 2, 4, 6)],
        ("y", RANDOM.geometric(0.4, ROWS) - 1, True),
        ("n_objects", np.arange(ROWS) % 6, True),
        ("VisitCount", np.arange(ROWS) % 14, True),
        ("y", np.arange(ROWS) % 10, False),
        ("y", np.repeat([1, 2, 3, 4, 5], [150, 80, 40, 20, 10]), False),
        ("y", np.repeat(range(3, 10), [5, 20, 90, 120, 50, 12, 3]), False),
        ("class", RANDOM.poisson(2, ROWS), False),
        ("account", np.arange(ROWS) % 4, False),
        ("count", np.arange(ROWS) % 2, False),
    ],
)
def test_counts_are_regressed_on(name, values, is_count):
    found = learn({"v": np.resize(NOISE, len(values)), name: values}, target=name)
    assert (found.classes is None) == is_count


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("v", 1940, 2004),
        ("v", 1950, 1968),
        ("v", 2001, 2024),
        ("date_of_birth", 1922, 1945),
        ("maturity", 2026, 2070),
    ],
)
@pytest.mark.parametrize("form", ["%d/%m/%y", "%d-%b-%y"])
def test_short_years_keep_their_range(name, first, last, form):
    days = [datetime.date(year, 3, 25) for year in range(first, last + 1)]
    expected = [(day - datetime.date(1970, 1, 1)).days for day in days]
    cells = [day.strftime(form) for day in days]
    assert feature(cells, name)[1].tolist() == expected
    preprocessing = stored({name: cells, "y": OTHER[: len(cells)]})
    assert read(preprocessing, {name: cells[:1]}).values[0].tolist() == expected[:1]


def test_short_years_of_a_whole_century_are_refused():
    cells = [f"25/03/{year:02}" for year in range(100)]
    with pytest.raises(InputError, match="--first-year"):
        feature(cells)
    assert feature(cells, first_year=1970)[1].min() == 83


@pytest.mark.parametrize(
    "forms",
    [("${}", "€{}"), ("{} USD", "{} GBP"), ("£{}", "{} kr"), ("{}%", "0.{}"), ("${}", "{}%")],
)
def test_several_units_are_refused(forms):
    with pytest.raises(InputError, match="bring them to one unit"):
        feature([forms[n % 2].format(n) for n in range(1, 41)])


@pytest.mark.parametrize(
    "forms",
    [("{} km", "{} miles"), ("{} sq ft", "{} m2"), ("{}°C", "{}°F"), ("KES {}.50", "UGX {}.50")],
)
def test_several_unread_units_are_refused(forms):
    with pytest.raises(InputError, match="a number with a unit"):
        feature([forms[n % 2].format(n) for n in range(1, 41)] * 3)


def test_one_currency_may_have_several_spellings():
    cells = [("${}", "{} USD", "{}")[n % 3].format(n) for n in range(50, 10, -1)]
    assert feature(cells)[1].tolist() == list(range(50, 10, -1))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("960 - 1040", 1000),
        ("1–2", 1.5),
        ("1 to 2", 1.5),
        ("-4 to -2", -3),
        ("between 1,000 and 2,000.5", 1500.25),
        ("$40-$60K", 50_000),
        ("<5", 5),
        ("≤ 0.5", 0.5),
        ("10+", 10),
        ("~3", 3),
        ("approx. 3", 3),
        ("7 or more", 7),
        ("1.5 ± 0.2", 1.5),
    ],
)
def test_a_range_among_numbers(cell, value):
    numbers = [str(n * 37 % 101) for n in range(40)]
    assert feature([cell, *numbers])[1][0] == value
    preprocessing = stored({"v": numbers, "y": OTHER[:40]})
    assert read(preprocessing, {"v": [cell]}).values[0][0] == value


def test_a_column_of_many_ranges_is_numbers():
    assert feature([f"${n}K-${n + 10}K" for n in range(20)])[1][3] == 8000
    bands = [f"{n}-{n + 4}" for n in range(0, 60, 5)]
    assert feature([*bands, "unknown"] * 3)[0].kind == "category"


@pytest.mark.parametrize("day", [" 22 Mar", " Mar 22", "+1", " (+1)", " +1 day", " next day"])
def test_a_time_with_its_day_after_it(day):
    cells = [f"{hour:02}:10{day * (hour % 2)}" for hour in range(24)]
    assert feature(cells)[1].tolist() == [3600 * hour + 600 for hour in range(24)]


def test_a_remark_among_durations_is_refused():
    with pytest.raises(InputError, match="'cancelled' in data row 1"):
        feature(["cancelled", *(f"{n}h 30m" for n in range(40))])


PRICES = np.exp(12 + NOISE / 2).round()
GRADES = np.digitize(NOISE, [-0.5, 0.5])


@pytest.mark.parametrize(
    ("cells", "targets", "is_copy"),
    [
        (GRADES, np.array(["low", "mid", "high"])[GRADES], True),
        (np.array(["b", "c", "a"])[GRADES], GRADES, True),
        (np.where(EVERY_20TH, np.nan, NOISE > 0), np.where(NOISE > 0, "no", "yes"), True),
        (PRICES, PRICES, True),
        ((PRICES / 1e4).round(), PRICES, True),
        (np.log(PRICES).round(3), PRICES, True),
        (PRICES, np.log1p(PRICES), True),
        (32 - 1.8 * NOISE, NOISE, True),
        (NOISE + 0.01 * THIRD, NOISE, False),
        (NOISE, GRADES, False),
        (GRADES, 100 * GRADES + THIRD, False),
        (np.where(np.arange(ROWS) == 7, (GRADES + 1) % 3, GRADES), GRADES, False),
    ],
)
def test_a_copy_of_the_target_is_left_out(cells, targets, is_copy):
    columns = {"y_again": cells, "w": OTHER, "y": targets}
    assert (learn(columns).table.columns[0].name == "w") == is_copy
    assert learn(columns, keep="y_again").table.columns[0].name == "y_again"


def test_repeated_ids_are_categories():
    assert feature(np.arange(ROWS) * 7 % 13, "store_id")[0].kind == "category"


@pytest.mark.parametrize("features", ["plain", "rich"])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("v", "user4{}@example.org"),
        ("v", "Ann <ann4{}@example.org>"),
        ("v", "+44 20 7946 4{}"),
        ("v", "+1415555{}"),
        ("v", "(415) 555-4{}"),
        ("v", "415-555-4{}"),
        ("v", "07700904{}"),
        ("v", "GB82WEST12345698764{}"),
        ("v", "4111 1111 1111 4{}"),
        ("mobilePhone", "4155554{}"),
        ("account_no", "81{}"),
        ("Account", "AC-884{}"),
    ],
)
def test_private_cells_are_hashed(name, form, features):
    cells = [form.format(137 + 7 * (row % 30)) for row in range(ROWS)]
    columns = {name: cells, "y": OTHER}
    preprocessing = stored(columns, features=features)
    written = msgspec.json.encode(preprocessing).decode()
    assert not any(cell.lstrip("+") in written for cell in cells)
    places = read(preprocessing, {name: [cell.upper() for cell in cells]}).values[0]
    assert places.min() == 0 and len(set(places)) == 30
    assert places.tolist() == learn(columns, features=features).values[0].tolist()
    assert cells[0] in feature(cells, name, categorical=name)[0].categories
    if name == "v" and features == "rich":
        assert_one_row_agrees(preprocessing, cells[0])


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("account_balance", "884{}"),
        ("account", "8844{}.25"),
        ("mobile", "{}"),
        ("v", "1700000{}"),
        ("v", "1 234 567 {}"),
        ("v", "SKU-{}"),
        ("v", "02{}"),
    ],
)
def test_other_cells_are_not_hashed(name, form):
    cells = [form.format(137 + 7 * (row % 30)) for row in range(ROWS)]
    assert not feature(cells, name)[0].hashed


def test_balances_under_an_accounts_name_are_numbers():
    assert feature(np.exp(15 + NOISE).round(), "savings_account")[0].kind == "number"


def test_a_list_matches_in_any_punctuation():
    preprocessing = stored({"v": ["a, b", "c", "b, d"] * 100, "y": OTHER}, categorical="v")
    new = {"v": ["['a', 'b']", "['c']", "['b' 'd']"]}
    assert read(preprocessing, new).values[0].tolist() == [0, 2, 1]


def times_in(zone, start="2023-01-01", days=400):
    hours = np.linspace(0, 24 * days, ROWS).round()
    return (pd.Timestamp(start, tz="UTC") + pd.to_timedelta(hours, "h")).tz_convert(zone)


def as_file(path, times, form=None):
    cells = [time.strftime(form) if form else time.isoformat() for time in times]
    pd.DataFrame({"v": cells, "y": OTHER[: len(cells)]}).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "America/New_York", "Europe/London"])
def test_the_same_instants_read_alike(zone, tmp_path):
    preprocessing = stored(as_file(tmp_path / "t.csv", times_in(zone)))
    later = times_in(zone, "2025-02-01")
    clock = (later.tz_localize(None) - pd.Timestamp("1970")) / pd.Timedelta(days=1)
    for other, form in [
        (zone, None),
        ("UTC", "%Y-%m-%dT%H:%M:%SZ"),
        ("Australia/Adelaide", None),
        ("America/Los_Angeles", "%d %b %Y %H:%M %z"),
        ("Europe/Paris", "%Y-%m-%d %H:%M:%S %Z"),
    ]:
        path = as_file(tmp_path / "new.csv", later.tz_convert(other), form)
        assert read(preprocessing, path).values[0].tolist() == clock.tolist()
    assert_one_row_agrees(preprocessing, later[100].isoformat())
    elsewhere = {"v": [later[100].tz_convert("Asia/Tokyo").isoformat()]}
    assert RowReader(preprocessing.table).features(elsewhere) is None


@pytest.mark.parametrize("zones", [[None], ["UTC", "Asia/Tokyo", "America/Lima"]])
def test_times_that_cannot_be_converted_are_refused(zones, tmp_path):
    instants = times_in("UTC")
    times = [time.tz_convert(zones[row % len(zones)]) for row, time in enumerate(instants)]
    path = as_file(tmp_path / "t.csv", times)
    preprocessing = stored(path)
    assert read(preprocessing, path).values[0].tolist() == learn(path).values[0].tolist()
    new = as_file(tmp_path / "new.csv", instants)
    with pytest.raises(InputError, match=r"'v'.*--allow-drift"):
        read(preprocessing, new)
    assert len(read(preprocessing, new, allow_drift=True).values[0]) == ROWS


def test_a_time_of_day_at_another_offset():
    preprocessing = stored({"v": [f"{hour}:30+01:00" for hour in range(24)], "y": OTHER[:24]})
    new = {"v": ["00:30+01:00", "23:30Z", "18:30-05:00", "0:30"]}
    assert read(preprocessing, new).values[0].tolist() == [1800] * 4


def test_a_model_without_offsets_reads_parquet_in_utc(tmp_path):
    path = tmp_path / "t.parquet"
    pd.DataFrame({"v": times_in("Asia/Tokyo"), "y": OTHER}).to_parquet(path)
    written = msgspec.json.encode(stored(path))
    assert b'"offsets":[540]' in written
    old = msgspec.json.decode(written.replace(b'"offsets":[540]', b""), type=Preprocessing)
    assert read(old, path).values[0][0] == 19_358
    assert read(old, {"v": ["2023-01-01 09:00+09:00"]}).values[0][0] == 19_358.375
