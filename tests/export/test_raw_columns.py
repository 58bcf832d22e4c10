"""The graph of raw columns gives what `predict` gives, or NaN."""

import numpy as np
import onnx
import pandas as pd
import pytest
from msgspec.structs import replace

import mptrain
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from mptrain.export import inputs
from mptrain.export.nodes import Nodes
from mptrain.export.onnx_model import IR_VERSION, to_onnx
from mptrain.export.raw_columns.reader import OPSETS, check_expressible, read_columns, takes_text
from mptrain.net.model import read_model
from tests.export.test_onnx import session_of


def learnt(cells, **options):
    targets = np.random.default_rng(0).normal(size=len(cells))
    read_options = ReadOptions(target="y", features="rich", val_split=0.0, keep="c", **options)
    return load_dataset({"c": list(cells), "y": targets}, read_options).preprocessing


def by_graph(preprocessing, cells):
    """Each cell's value, or None where the graph refuses it."""
    add = Nodes()
    values, [unread] = read_columns(add, preprocessing.table)
    dtype = object if takes_text(preprocessing.table.columns[0]) else float
    outputs = [inputs.declared(values, float, [1]), inputs.declared(unread, bool, [])]
    body = onnx.helper.make_graph(
        add.nodes, "c", [inputs.declared("c", dtype, [])], outputs, list(add.constants.values())
    )
    opsets = [onnx.helper.make_opsetid(*pair) for pair in OPSETS.items()]
    session = session_of(onnx.helper.make_model(body, ir_version=IR_VERSION, opset_imports=opsets))
    assert session.run(None, {"c": np.array([], dtype)})[0].shape == (0, 1)
    values, unread = session.run(None, {"c": np.array(cells, dtype)})
    return [None if refused else value for [value], refused in zip(values, unread, strict=True)]


def by_predict(preprocessing, cell):
    try:
        data = load_like({"c": [cell]}, preprocessing, ReadOptions(arrays=("x",)))
    except InputError:
        return None
    return data.arrays["x"]._values[0][0]


def check(preprocessing, read, refusable=()):
    """The graph may refuse only `refusable` cells, and those that `predict` refuses."""
    cells = [*read, *refusable]
    for cell, found in zip(cells, by_graph(preprocessing, cells), strict=True):
        if found is None and cell in refusable:
            continue
        expected = by_predict(preprocessing, cell)
        assert (found is None) == (expected is None), cell
        assert found == pytest.approx(expected, abs=1e-9, nan_ok=True), cell


def respelt(words, count):
    """The words with random cases, gaps and endings."""
    random = np.random.default_rng(0)
    gaps = ["", "", " ", "  ", "\t", "_", "\xa0", "\n"]
    for word in random.choice(words, count).tolist():
        letters = [random.choice([letter.lower(), letter.upper()]) for letter in word]
        inner = "".join(letters).replace(" ", random.choice(gaps))
        yield (
            random.choice(gaps)
            + inner
            + random.choice(["", "", ".", "..", "x"])
            + random.choice(gaps)
        )


NAMES = ["HIV", "Dark Green", "a.b (c)|d", "Été", "Москва", "東京", "x_y", "Inc.", "Aa", "AA", "aA"]


@pytest.mark.parametrize("options", [{}, {"missing": "Not Known", "not_missing": "NA"}])
def test_categories_in_any_case_and_spacing(options):
    preprocessing = learnt([*NAMES, "NA", "Straße"] * 3, categorical="c", **options)
    words = [*NAMES, "na", "null", "n/a", "#REF!", "not known", "mauve", "Zürich", ""]
    unfoldable = ["ＨＩＶ", "e\u0301te\u0301  ", " STRAßE", "ǅ"]
    check(preprocessing, [" hIv ", "STRASSE", "Straße", *respelt(words, 300)], unfoldable)


def test_numbers_as_categories():
    preprocessing = learnt(["3", "0", "-2", "0.5", "120", "1000", "five"] * 3, categorical="c")
    read = [
        "3.00",
        " +03 ",
        "3.",
        "-0.0",
        "-2.0",
        "2",
        ".50",
        "120.0",
        "12",
        "1200",
        "Five.",
        "7.5",
    ]
    check(preprocessing, read, ["$3", "3e0", "1,000", "(2)", "3.00000000000000001", "٣"])


def test_very_many_or_very_long_categories():
    names = [f"item {chr(97 + n % 26)}{n}" for n in range(1100)]
    check(learnt(names[:600] * 2, categorical="c"), list(respelt(names, 60)))
    check(learnt(names * 2, categorical="c"), ["ITEM A0", "other", "nA"], list(respelt(names, 60)))
    check(learnt(["a" * 5000, "b"] * 3, categorical="c"), ["A" * 5000], ["Aa" * 2500])


DAYS = [
    f"{year}-{month:02}-{day}"
    for year in ("0000", "0400", "1900", "2000", "2021", "2024")
    for month in (2, 4, 12, 13)
    for day in ("00", "28", "29", "30", "31", "32")
]


def test_only_the_days_of_the_calendar_are_read():
    preprocessing = learnt(["2021-01-05 10:00", "2022-03-04 11:30"])
    read = [*DAYS[24:], "2021-01-01T23:59:59.25", "2021-01-01 24:00", "", " nAt ", "--"]
    check(
        preprocessing, read, [*DAYS[:24], "5 Jan 2021", "2021-01-01 10:00:60", "2021-01-01T10:00Z"]
    )


def zoned(zone):
    return pd.date_range("2021-01-01 09:00", periods=40, freq="9D", tz=zone).astype(str).tolist()


ZONED = [
    f"{day}{time}{zone}"
    for day in ("2021-01-15", "2023-03-12", "2024-11-03")
    for time in ("T05:59:59", " 06:00", "T06:59:59.5", " 07:00:00")
    for zone in ("", "Z", "-05:00", "-04", "+0530", "-0030")
]


@pytest.mark.parametrize(
    "cells",
    [zoned("UTC"), zoned("Asia/Kolkata"), zoned("America/New_York"), zoned("UTC") + zoned("EST")],
)
def test_zoned_times_are_put_on_the_trained_clock(cells):
    check(learnt(cells), ZONED, ["1950-07-01T12:00Z", "2150-07-01T12:00Z"])


@pytest.mark.parametrize("is_oldest", [False, True])
def test_zoned_times_in_older_models(is_oldest):
    preprocessing = learnt(zoned("UTC"))
    [column] = preprocessing.table.columns
    spelling = None if is_oldest else replace(column.spelling, offsets=None)
    table = replace(preprocessing.table, columns=(replace(column, spelling=spelling),))
    check(replace(preprocessing, table=table), ZONED[:24])


@pytest.mark.parametrize("cells", [["9:05", "14:30"], ["9:05.5", "14:30.25"]])
def test_times(cells):
    check(learnt(cells), ["0:00", "12:30", "100:59:59.5", "", "None"], ["12:30.5", "2 pm", "1:60"])


def test_numbers():
    preprocessing = learnt([*range(100), *[-999] * 5], missing="-7")
    check(preprocessing, [5.5, -999.0, -9999.0, -7.0, np.nan, np.inf, -1e31])


def test_a_hashed_column_is_refused():
    preprocessing = learnt([f"person{n % 30}@example.org" for n in range(90)])
    with pytest.raises(InputError, match="hashed cells of 'c'"):
        check_expressible(preprocessing.table)


def test_a_whole_graph_takes_no_rows_and_spoils_only_unread_ones(tmp_path):
    rows = pd.DataFrame({"when": zoned("UTC"), "size": np.arange(40) % 13 + 0.5})
    rows = rows.assign(stamp=1.7e9 + rows["size"] ** 2, y=np.sin(np.arange(40)))
    mptrain.train(data=rows, target="y", epochs=1, workers=1, quiet=True, out=tmp_path / "run")
    model = mptrain.load(tmp_path / "run")
    session = session_of(to_onnx(read_model(tmp_path / "run"), raw_columns=True))
    feed = {
        name: rows[name].to_numpy(object if name == "when" else float).copy()
        for name in model.columns
    }
    assert session.run(None, {name: own[:0] for name, own in feed.items()})[0].shape == (0, 1)
    expected = model.predict(rows)
    feed["when"][1] = "2021-02-31"
    expected[1] = np.nan
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-4)

    # Without raw columns. Float32 could not tell the stamps apart.
    session = session_of(to_onnx(read_model(tmp_path / "run")))
    values = np.array([[18_700, 2.5, 1.7e9 + 9], [18_700, -999, 1.7e9], [18_700, np.inf, 1.7e9]])
    expected = [*model.predict(values[:2]), [np.nan]]
    np.testing.assert_allclose(session.run(None, {"x": values})[0], expected, atol=1e-4)
    assert model.predict(values[1:2]) == model.predict(values[1:2] * [1, np.nan, 1])
