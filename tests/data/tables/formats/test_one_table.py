"""A random frame gives the same features and predictions from every format, whole or in parts."""

import datetime
import decimal
import json
import random

import numpy as np
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest

import mptrain
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.estimators.frames import read_frame
from mptrain.estimators.models import Regressor
from mptrain.sweep.jobs.arrays import save_table
from tests.data.making import whole
from tests.data.tables.formats.reading import cells, workbook

ROWS = 48
ZONES = ["America/Denver", "Asia/Kolkata", "UTC", "Australia/Sydney"]


def moments(draw):
    seconds = [1.6e9 + 900 * draw.randrange(10**5) for _ in range(ROWS)]
    return pandas.Series(pandas.to_datetime(seconds, unit="s")).dt.as_unit(
        draw.choice(["ms", "ns"])
    )


def each(make, dtype=None):
    return lambda draw: pandas.Series([make(draw) for _ in range(ROWS)], dtype=dtype)


def durations(draw):
    seconds = [draw.randrange(-(10**5), 10**6) for _ in range(ROWS)]
    unit = draw.choice(["s", "ms", "us", "ns"])
    return pandas.Series(pandas.to_timedelta(seconds, unit="s")).dt.as_unit(unit)


COLUMNS = {
    "float": each(lambda draw: round(draw.gauss(0, 50), 3)),
    "float32": each(lambda draw: draw.randrange(-999, 999) / 8, "float32"),
    "whole": each(lambda draw: draw.randrange(30), "Int64"),
    "boolean": each(lambda draw: draw.random() < 0.5, "boolean"),
    "decimal": each(lambda draw: decimal.Decimal(draw.randrange(1000, 9999)).scaleb(-3)),
    "text": each(lambda draw: draw.choice(["oak", "red fir", "Zoë", 'a, "b"']), "string"),
    "category": each(lambda draw: draw.choice(["low", "middle", "high"]), "category"),
    "date": lambda draw: moments(draw).dt.date,
    "moment": moments,
    "zoned": lambda draw: moments(draw).dt.tz_localize("UTC").dt.tz_convert(draw.choice(ZONES)),
    "clock": lambda draw: moments(draw).dt.time,
    "duration": durations,
    "period": lambda draw: moments(draw).dt.to_period(draw.choice(["M", "Q", "D", "Y", "h"])),
    "vector": each(lambda draw: [round(draw.random(), 2) for _ in range(3)]),
    "struct": each(lambda draw: {"w": draw.randrange(9), "in": {"k": draw.choice(["up", "down"])}}),
}


def random_frame(seed):
    """Five kinds of column, so that three seeds in a row have them all, with gaps, and a target."""
    draw = random.Random(seed)
    names = list(COLUMNS)[seed % 3 :: 3]
    frame = pandas.DataFrame({name: COLUMNS[name](draw) for name in names})
    for name in names:
        is_gap = np.isin(np.arange(ROWS), draw.sample(range(ROWS), draw.choice([0, 4])))
        frame[name] = frame[name].mask(is_gap, None)
    return frame.assign(y=[round(draw.gauss(0, 1), 4) for _ in range(ROWS)])


def records(frame):
    rows = frame.astype(object).to_dict("records")
    return [
        {name: cell for name, cell in row.items() if pandas.isna(cell) is not True} for row in rows
    ]


def to_json(frame, path):
    def plain(cell):
        return float(cell) if isinstance(cell, decimal.Decimal) else str(cell)

    # A table has the order of its first row's keys.
    first, *rest = records(frame)
    rows = [dict.fromkeys(frame.columns) | first, *rest]
    path.write_text("".join(json.dumps(row, default=plain) + "\n" for row in rows))


def to_sheet(frame, path):
    def stored(cell):
        is_foreign = isinstance(cell, list | dict | pandas.Period) or getattr(cell, "tzinfo", None)
        return str(cell) if is_foreign else cell

    rows = [[stored(row.get(name)) for name in frame.columns] for row in records(frame)]
    workbook(path, {"Data": [list(frame.columns), *rows]})


def to_polars(frame):
    periods = [name for name in frame.columns if name == "period"]  # Polars has none.
    return polars.from_pandas(frame.astype(dict.fromkeys(periods, "string")))


WRITERS = {
    "pandas.csv": lambda frame, path: frame.to_csv(path, index=False),
    "pandas.parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "polars.parquet": lambda frame, path: to_polars(frame).write_parquet(path),
    "rows.jsonl": to_json,
    "sheet.xlsx": to_sheet,
}


def in_every_format(frame, folder, seed):
    draw = random.Random(seed)
    sources = {"pandas": frame, "polars": to_polars(frame), "parts": folder / "parts"}
    for name, write in WRITERS.items():
        sources[name] = folder / name
        write(frame, folder / name)
    sources["parts"].mkdir()
    cuts = [0, *sorted(draw.sample(range(1, ROWS), 2)), ROWS]
    # Files of text hold a struct as text, and the others as columns.
    is_text = "struct" in frame and draw.random() < 0.5
    fitting = [
        n for n in WRITERS if "struct" not in frame or n.endswith(("csv", "xlsx")) == is_text
    ]
    for part in range(3):
        name = draw.choice(fitting)
        WRITERS[name](frame[cuts[part] : cuts[part + 1]], sources["parts"] / f"{part}-{name}")
    return sources


@pytest.mark.parametrize("seed", range(6))
def test_features_are_the_same_from_every_format(seed, tmp_path):
    frame = random_frame(seed)
    sources = in_every_format(frame, tmp_path, seed)
    options = ReadOptions(target="y", features="rich")
    expected = load_dataset(sources["pandas.csv"], options)
    columns = expected.preprocessing.table.columns
    assert {column.name.partition(".")[0] for column in columns} == set(frame.columns) - {"y"}
    categories = {column.name for column in columns if column.kind == "category"}
    assert categories <= {"boolean", "text", "category", "struct.in.k"}
    for name, source in sources.items():
        trained = load_dataset(source, options)
        assert [own.name for own in trained.preprocessing.table.columns] == [
            c.name for c in columns
        ]
        np.testing.assert_array_equal(whole(trained), whole(expected), name)
        new = load_like(source, expected.preprocessing, ReadOptions(arrays=("x",)))
        np.testing.assert_array_equal(whole(new), whole(expected), name)


@pytest.mark.parametrize(("seed", "trained_on"), [(0, "pandas.parquet"), (2, "polars")])
def test_predictions_are_the_same_from_every_format(seed, trained_on, tmp_path):
    frame = random_frame(seed)
    sources = in_every_format(frame, tmp_path, seed)
    run = tmp_path / "run"
    # Without validation the last block is kept, although the target is noise.
    settings = {"epochs": 2, "val_split": 0, "workers": 1, "quiet": True}
    mptrain.train(data=sources[trained_on], target="y", out=run, **settings)
    model = mptrain.load(run, workers=1)
    expected = model.predict(sources["pandas.csv"])
    assert np.ptp(expected) > 0
    for name, source in sources.items():
        np.testing.assert_array_equal(model.predict(source), expected, name)
    for few in (frame[:5], sources["polars"][:5]):
        np.testing.assert_allclose(model.predict(few), expected[:5], atol=1e-5)


@pytest.mark.parametrize("zone", ["UTC", "America/Denver"])
def test_the_same_instants_in_another_zone_have_the_same_features(zone, tmp_path):
    frame = random_frame(0)[["zoned", "y"]]
    frame["zoned"] = frame["zoned"].dt.tz_convert("Asia/Tokyo")
    expected = load_dataset(frame, ReadOptions(target="y", features="rich"))
    frame["zoned"] = frame["zoned"].dt.tz_convert(zone)
    for name, source in in_every_format(frame, tmp_path, 0).items():
        new = load_like(source, expected.preprocessing, ReadOptions(arrays=("x",)))
        np.testing.assert_allclose(whole(new), whole(expected), atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "frequency", ["Y", "Q", "Q-MAR", "M", "W", "W-TUE", "W-THU", "D", "h", "min"]
)
def test_a_period_in_parquet_has_the_text_of_pandas(frequency, tmp_path):
    periods = pandas.period_range("1969-11-03 14:00", periods=30, freq=frequency)
    pandas.DataFrame({"y": periods}).to_parquet(tmp_path / "t.parquet")
    assert cells(tmp_path / "t.parquet") == {"y": list(map(str, periods))}


def test_the_rarer_types_of_parquet(tmp_path):
    at = datetime.datetime(2024, 1, 21, 10, tzinfo=datetime.UTC)
    zoned = pyarrow.timestamp("ms", "-03:30")
    columns = {
        "bytes": pyarrow.array(["café".encode(), None]),
        "long": pyarrow.array([2**62 + 1, None]),
        "wide": pyarrow.array([decimal.Decimal(10**25 + 1), None], pyarrow.decimal128(30, 0)),
        "it's": pyarrow.array([{"a'b": at}, None], pyarrow.struct([("a'b", zoned)])),
        "tags": pyarrow.array([["x", "y"], ["z"]]),
        "v": pyarrow.array([[0.1, None], [2, 3]], pyarrow.list_(pyarrow.float32(), 2)),
        "map": pyarrow.array([{"k": 1}, {}], pyarrow.map_(pyarrow.string(), pyarrow.int32())),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "t.parquet")
    assert cells(tmp_path / "t.parquet") == {
        "bytes": ["café", ""],
        "long": [str(2**62 + 1), ""],
        "wide": [str(10**25 + 1), ""],
        "it's.a'b": ["2024-01-21 06:30:00-03:30", ""],
        "tags": ["x, y", "z"],
        "v.0": ["0.1", "2.0"],
        "v.1": ["", "3.0"],
        "map.k": ["1", ""],
    }


def test_lists_of_numbers_in_other_spellings(tmp_path):
    vectors = [np.array([0.5, -1e-7]), np.array([np.nan, 3])]
    expected = {"v.0": ["0.5", ""], "v.1": ["-1e-07", "3.0"], "y": ["1", "2"]}
    frame = pandas.DataFrame({"v": vectors, "y": [1, 2]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    fixed = polars.DataFrame({"v": np.array(vectors), "y": [1, 2]})
    for source in (frame, tmp_path / "t.csv", fixed, {"v": np.array(vectors), "y": [1, 2]}):
        assert cells(source) == expected
    assert list(cells(frame, drop="v")) == ["v", "y"]
    assert cells({"v": [[1, 2], [3]], "y": [1, 2]})["v"] == ["1, 2", "3"]
    assert cells({"v": ["[draft]", "[1, 2]"], "y": [1, 2]})["v"] == ["[draft]", "[1, 2]"]


def test_a_list_that_is_null_in_all_new_rows_is_missing(tmp_path):
    trained = load_dataset(random_frame(1)[["vector", "y"]], ReadOptions(target="y"))
    (tmp_path / "t.jsonl").write_text('{"vector": null}\n')
    inputs = ReadOptions(arrays=("x",))
    found = load_like(tmp_path / "t.jsonl", trained.preprocessing, inputs)
    gaps = {f"vector.{place}": [None] for place in range(3)}
    assert whole(found).tolist() == whole(load_like(gaps, trained.preprocessing, inputs)).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_a_frame_that_a_sweep_saves_keeps_its_features(seed, tmp_path):
    frame = random_frame(seed)
    options = ReadOptions(target="y", features="rich")
    saved = load_dataset(save_table(frame, tmp_path), options)
    np.testing.assert_array_equal(whole(saved), whole(load_dataset(frame, options)))


def test_an_estimator_reads_every_kind_of_frame_alike():
    frame = random_frame(0).drop(columns=["y", "period"]).join(random_frame(1)["vector"])
    columns = [
        cells(dict(zip(frame, read_frame(Regressor(), x, reset=True).columns, strict=True)))
        for x in (frame, to_polars(frame), pyarrow.Table.from_pandas(frame))
    ]
    assert columns == [cells(frame)] * 3


def test_lists_of_texts_are_the_same_categories_in_every_format(tmp_path):
    tags = [["oak"], ["oak", "red fir"], ["elm", "oak"]] * (ROWS // 3)
    frame = random_frame(0)[["y"]].assign(tags=tags)
    sources = in_every_format(frame, tmp_path, 0)
    for trained_on in ("pandas.csv", "rows.jsonl"):
        expected = load_dataset(sources[trained_on], ReadOptions(target="y"))
        for name in ("pandas", "polars", *WRITERS):
            new = load_like(sources[name], expected.preprocessing, ReadOptions(arrays=("x",)))
            np.testing.assert_array_equal(whole(new), whole(expected), name)
