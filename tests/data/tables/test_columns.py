"""What is made of a column: quantities, codes, leaks, and the conventions that a model keeps."""

import datetime
import logging

import duckdb
import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.tables.apply import apply_table
from mptrain.data.tables.columns import Spelling
from mptrain.data.tables.learn import learn_table
from mptrain.data.tables.source import open_table
from mptrain.errors import InputError
from tests.data.making import csv_text, write

NOISE = np.random.default_rng(0).normal(size=120)
SORTED = ["cat"] * 60 + ["dog"] * 60
MIXED = ["cat", "dog", "dog"] * 40


def learn(columns, **options):
    options = ReadOptions(**{"target": "y", "val_split": 0, **options})
    return learn_table(open_table(columns, ["y"], options), options)


def with_target(cells):
    return {"v": cells, "y": ["ab"[row % 2] for row in range(len(cells))]}


def day(*date):
    return (datetime.date(*date) - datetime.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["£2.5bn", "£40m", "£7k", "-"], [2.5e9, 4e7, 7e3, np.nan]),
        (["1,5 Mio €", "12,25 Mrd. €"], [1.5e6, 12.25e9]),
        (["($1.2 million)", "$3 billion"], [-1.2e6, 3e9]),
        (["R$ 1.234,50", "R$ 7,00"], [1234.5, 7]),
        (["₹1,23,456", "₹12,34,567.5"], [123456, 1234567.5]),
        (["₩5000", "₩70"], [5000, 70]),
        (["12.50 USD", "USD 3"], [12.5, 3]),
        (["129 kr", "45 kr"], [129, 45]),
        (["9:30", "23:05"], [34200, 83100]),
        (["12:15 AM", "1:00:30 p.m."], [900, 46830]),
        (["59:30", "1:02:03"], [3570, 3723]),
        (["1:23.5", "0:59"], [83.5, 59]),
        (["2 days, 0:00:01", "-1 days +23:00:00", "3 days"], [172801, -3600, 259200]),
        (["1h 30m", "45 min", "PT2H"], [5400, 2700, 7200]),
        (["2s 500ms", "1.5 ms", "1m 250ms"], [2.5, 0.0015, 60.25]),
        (["THB 450", "THB 12"], [450, 12]),
        (["7 PM", "12am", "9 a.m."], [68400, 0, 32400]),
        (["8h15", "17h40"], [29700, 63600]),
        (["6:30 UTC", "7:00 Uhr", "1:00 PM EST"], [23400, 25200, 46800]),
        (["2-01:00:00", "1.00:00:30", "00:10:00"], [176400, 86430, 600]),
        (["2018-3", "2018-11", "2019年2月"], [day(2018, 3, 1), day(2018, 11, 1), day(2019, 2, 1)]),
        (["04.2018", "11.2017"], [day(2018, 4, 1), day(2017, 11, 1)]),
        (["Feb '19", "Dec '20"], [day(2019, 2, 1), day(2020, 12, 1)]),
        (["1970年1月3日", "1970년 1월 5일", "1970. 01. 07."], [2, 4, 6]),
        (["02JAN1970", "03jan1970 06:00:00", "04/Jan/1970:12:00:00 -0700"], [1, 2.25, 3.5]),
        (["1970:01:02 06:00:00", "19700103T120000Z", "1970-01-04 18:00:00,000"], [1.25, 2.5, 3.75]),
        (["Fri Jan  2 06:00:00 1970", "Sat Jan 03 12:00:00 +0000 1970"], [1.25, 2.5]),
        (["January 2, 1970 at 6:00 PM", "1970/01/03 6:00:00 AM GMT+1"], [1.75, 2.25]),
        (["1970-01-02 06:00:00 EST", "Sat Jan 3 12:00:00 CEST 1970"], [1.25, 2.5]),
        (["1999-12", "2000-01"], [day(1999, 12, 1), day(2000, 1, 1)]),
        (["March 2021", "Apr-2021", "05/2021"], [day(2021, m, 1) for m in (3, 4, 5)]),
        (["2020Q2", "Q4 2020"], [day(2020, 4, 1), day(2020, 10, 1)]),
        (["2021-W01", "2021-W10"], [day(2021, 1, 4), day(2021, 3, 8)]),
        (["3rd May 2020", "Monday, June 1, 2020"], [day(2020, 5, 3), day(2020, 6, 1)]),
        (["1970-01-02T06:00+05:00", "1970-01-03T12:00Z"], [1.25, 2.5]),
    ],
    ids=lambda value: str(value[0]),
)
def test_quantities(cells, values):
    found = learn(with_target(cells * 2))
    np.testing.assert_array_equal(found.values[0], values * 2)
    if found.table.columns[0].kind == "number":
        found = learn({"v": NOISE[: 2 * len(cells)], "y": cells * 2}, target_kind="numbers")
        assert found.targets.tolist() == [value for value in values * 2 if not np.isnan(value)]


@pytest.mark.parametrize(
    ("form", "sort"),
    [
        ("{} janvier 2021", "dates"),
        ("{} de marzo de 2021", "dates"),
        ("{} years 2 months", "times"),
        ("from 9:00 until {}:30", "times"),
        ("£{}0 per week", "amounts"),
        ("RM {}00", "amounts"),
        ("{} days ago", "dates"),
    ],
)
def test_a_spelling_that_is_not_read_is_refused(form, sort):
    cells = [form.format(n) for n in range(10, 24)] * 3
    with pytest.raises(InputError, match=f"'v' seems to hold {sort}.*--categorical"):
        learn(with_target(cells))
    assert learn(with_target(cells), categorical="v").table.columns[0].kind == "category"


def test_parquets_times_and_pythons(tmp_path):
    path = tmp_path / "t.parquet"
    duckdb.connect().sql(
        "SELECT make_time(n, 30, 0) AS at, to_hours(30 * n) AS wait, n % 2 = 0 AS y "
        "FROM range(12) AS t(n)"
    ).write_parquet(str(path))
    found = learn(path)
    hours = np.arange(12)
    np.testing.assert_array_equal(found.values, [3600 * hours + 1800, 3600 * 30 * hours])
    assert repr(found.classes) == "(False, True)"
    found = learn(with_target((30 * hours).astype("timedelta64[h]")))
    np.testing.assert_array_equal(found.values[0], 3600 * 30 * hours)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["ND"] * 30 + [f"0.{n}" for n in range(11, 25)], "'ND' in data row 1"),
        ([f"{n}{'KM'[n % 2]}" for n in range(1, 20)], "with a unit"),
        ([f"{n}.5 {('kg', 'g')[n % 2]}" for n in range(20)] + ["-"], "with a unit"),
        ([f"KES {n}.50" for n in range(20)], "with a unit"),
        ([f"{n}.5M" for n in range(20)], "with a unit"),
        ([f"1.{n} m" for n in range(60, 80)] + ["175"], "with a unit"),
        ([f"{n} 3/4" for n in range(1, 20)], "several parts"),
        ([f"5'{n}\"" for n in range(12)], "several parts"),
        ([f"7 lb {n} oz" for n in range(16)], "several parts"),
        ([f"1.{n}D+03" for n in range(20)], "several parts"),
        ([f"1.{n} × 10^3" for n in range(20)], "several parts"),
    ],
    ids=lambda value: str(value[0]),
)
def test_numbers_never_become_categories_unsaid(cells, cause):
    with pytest.raises(InputError, match=cause):
        learn(with_target(cells))


@pytest.mark.parametrize(
    "cells",
    [
        ["<18", "18-30", ">30"],
        ["2010-11", "2011-12", "2012-13"],
        ["5s", "6s"],
        ["7 1/2", "8 1/2", "9 1/2"],
        [f"Room {n}" for n in range(12)],
        [f"{n}{'AC'[n % 2]}" for n in range(12)],
        ["00501", "10001", "94105"],
        ["01", "2", "03"],
    ],
    ids=lambda cells: cells[0],
)
def test_categories_with_digits(cells):
    assert learn(with_target(cells * 6)).table.columns[0].categories == tuple(sorted(cells))


def test_leading_zeros_mark_codes_unless_told(tmp_path, caplog):
    caplog.set_level(logging.INFO, "mptrain")
    codes = [f"{n % 30:04}" for n in range(120)]
    path = write(tmp_path / "t.csv", csv_text(zip(codes, codes, strict=True), ["v", "y"]))
    found = learn(path, keep="v")
    assert found.classes == found.table.columns[0].categories == tuple(codes[:30])
    assert "'0000'" in caplog.text and "--numeric" in caplog.text and "--task" in caplog.text
    found = learn(path, numeric="v", target_kind="numbers")
    assert found.values[0].tolist() == found.targets.tolist() == list(map(int, codes))


def test_a_class_named_like_a_missing_cell(caplog):
    columns = {"v": ["NA", "FR", "DE", "FR"] * 30, "y": ["None", "null", "some"] * 40}
    assert learn(columns).classes == ("None", "some")
    assert "'null' (--not-missing null" in caplog.text
    found = learn(columns, not_missing="null,NA")
    assert found.classes == ("None", "null", "some")
    assert found.table.columns[0].categories == ("DE", "FR", "NA")


def used(name, cells, targets, **options):
    order = np.random.default_rng(1).permutation(120)
    columns = {name: np.array(cells)[order], "noise": NOISE, "y": np.array(targets)[order]}
    return name in [column.name for column in learn(columns, **options).table.columns]


@pytest.mark.parametrize(
    ("name", "cells", "targets"),
    [
        ("__index_level_1__", range(120), MIXED),
        ("rownames", range(1, 121), MIXED),
        ("obs", range(1, 121), SORTED),
        ("entry", range(5000, 5360, 3), SORTED),
        ("rank", range(120), np.sort(NOISE)),
        ("subjectID", np.arange(120) // 4, np.repeat(MIXED[:30], 4)),
        ("customer_no", np.arange(120) // 4 * 977, np.repeat(NOISE[:30], 4)),
        ("patient", [f"P{n // 6}" for n in range(120)], np.repeat(MIXED[:20], 6)),
        ("tag", [f"K{n // 3:03}" for n in range(120)], np.repeat(MIXED[:40], 3)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_leak_is_left_out(name, cells, targets, caplog):
    assert not used(name, cells, targets)
    assert f"left out {name!r}" in caplog.text
    assert used(name, cells, targets, keep=name)


@pytest.mark.parametrize(
    ("name", "cells", "targets"),
    [
        ("store_id", np.arange(120) // 6, MIXED),
        ("age", np.arange(120) // 3, SORTED),
        ("income", np.sort((9e4 + 2e4 * NOISE).round()), SORTED),
        ("year", range(1900, 2020), np.sort(NOISE)),
        ("size", range(120), MIXED),
        ("species", [f"kind {'abcdefghijkl'[n // 10]}" for n in range(120)], SORTED),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_honest_column_stays(name, cells, targets):
    assert used(name, cells, targets)


def stored(tmp_path, cells, **options):
    path = write(
        tmp_path / "t.csv", csv_text(zip(*with_target(cells * 3).values(), strict=True), "vy")
    )
    record = load_dataset(path, ReadOptions(target="y", val_split=0, **options)).preprocessing
    return msgspec.json.decode(msgspec.json.encode(record), type=Preprocessing)


def value_for(record, cell, **more):
    table = open_table({"v": [cell], **more}, [], ReadOptions())
    return apply_table(table, record, ReadOptions(arrays=("x",))).values[0][0]


@pytest.mark.parametrize(
    ("cells", "options", "cell", "value"),
    [
        (["12/25/2020", "01/02/2021"], {}, "03/04/2021", day(2021, 3, 4)),
        (["01/02/2020", "03/04/2021"], {"date_order": "dmy"}, "05/06/2021", day(2021, 6, 5)),
        (["25/12/45", "13/01/60"], {"first_year": 1930}, "20/06/50", day(1950, 6, 20)),
        (["1941-03-01", "1960-01-01"], {}, "20/06/50", day(1950, 6, 20)),
        (["3,5", "4,25"], {}, "1.250", 1250),
        (["3,5", "4,25"], {}, "1,250", 1.25),
        (["1,250.50", "4"], {}, "2,500", 2500),
        (["45:10", "1:02:03"], {}, "12:30", 750),
    ],
)
def test_a_model_reads_a_cell_as_training_did(cells, options, cell, value, tmp_path):
    assert value_for(stored(tmp_path, cells, **options), cell) == value


def test_a_file_that_shows_another_convention_is_believed(tmp_path):
    assert value_for(stored(tmp_path, ["3.5", "4.25"]), "1.250", w=["2,5"]) == 1250


def test_a_column_stored_without_its_spelling_keeps_dates_in_utc(tmp_path):
    record = stored(tmp_path, ["2020-01-31", "2021-01-31"])
    columns = (replace(record.table.columns[0], spelling=None),)
    old = replace(record, table=replace(record.table, columns=columns))
    assert value_for(old, "1970-01-02 12:00+06:00") == 1.25
    columns = (replace(record.table.columns[0], spelling=Spelling()),)
    without_offsets = replace(record, table=replace(record.table, columns=columns))
    assert value_for(without_offsets, "1970-01-02 12:00+06:00") == 1.5


def test_a_target_that_float32_cannot_tell_apart_is_refused():
    with pytest.raises(InputError, match="float32 can hardly tell apart"):
        load_dataset({"v": NOISE, "y": 3e10 + NOISE}, ReadOptions(target="y"))
