"""Ordinary columns that resemble what a rule looks for, and rarer members of each rule's kind."""

import json
import tracemalloc

import numpy as np
import pytest

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.formats import json_values
from mptrain.data.tables.source import open_table
from mptrain.errors import InputError
from tests.data.tables.test_guesses import (
    EVERY_20TH,
    NOISE,
    OTHER,
    ROWS,
    THIRD,
    feature,
    learn,
    read,
    stored,
)

SIZES = (50 + 10 * NOISE).round(1)


def table_of(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return open_table(tmp_path / name, ["y"], ReadOptions(target="y"))


@pytest.mark.parametrize("form", ["{} kg", "{}cm", "{} km/h", "{} m²", "{} sq ft", "{}°C", '{}"'])
def test_numbers_with_one_unit(form):
    cells = list(map(form.format, SIZES))
    assert feature(cells)[1].tolist() == SIZES.tolist()
    assert feature(cells, numeric="v")[1].tolist() == SIZES.tolist()
    for kind in (None, "numbers"):
        assert learn({"v": OTHER, "y": cells}, target_kind=kind).targets.tolist() == SIZES.tolist()
    preprocessing = stored({"v": cells, "y": OTHER})
    found = read(preprocessing, {"v": [form.format(1.5), "2", ""]})
    np.testing.assert_array_equal(found.values[0], [1.5, 2, np.nan])
    with pytest.raises(InputError, match="'3 lb'"):
        read(preprocessing, {"v": [form.format(1.5), "3 lb"]})


def test_plurals_and_commas_beside_a_unit():
    cells = ["1 year", "0", *(f"{n},5 years" for n in range(20))]
    assert feature(cells)[1].tolist() == [1, 0, *np.arange(20) + 0.5]


def test_a_model_of_bare_numbers_takes_no_unit():
    with pytest.raises(InputError, match="'3 lb'"):
        read(stored({"v": SIZES.round(), "y": OTHER}), {"v": ["3 lb"]})


def test_time_slots_are_categories():
    assert feature([f"{n}:00-{n + 1}:00" for n in range(6, 22)] * 5)[0].kind == "category"


@pytest.mark.parametrize("code", [999.99, 9999.99, 1e30])
def test_more_codes_in_a_target(code):
    found = learn({"v": OTHER, "y": np.where(EVERY_20TH, code, SIZES)})
    assert found.targets.tolist() == SIZES[~EVERY_20TH].tolist()


@pytest.mark.parametrize("prices", [(9.9, 19.9, 29.9, 99.9), (2.99, 4.99, 9.99, 99.99)])
def test_the_dearest_price_is_no_code(prices):
    assert len(learn({"v": OTHER, "y": np.resize(prices, ROWS)}).targets) == ROWS


def test_a_target_keeps_its_rows_unless_the_code_is_sure():
    with pytest.raises(InputError, match="--not-missing=999"):
        learn({"v": OTHER, "y": np.where(EVERY_20TH, 999, np.arange(ROWS))})


@pytest.mark.parametrize(
    ("name", "sizes", "are_classes"),
    [
        ("diagnosis", [200, 100, 40, 30, 14, 10], True),
        ("sales_channel", [50, 50, 50], True),
        ("y", [130, 200, 29, 9, 13, 9, 12], True),
        ("ClaimNb", [300, 70, 9], False),
        ("age", [20] * 12, False),
        ("price_range", [20] * 8, True),
    ],
)
def test_classes_and_counts(name, sizes, are_classes):
    values = np.repeat(np.arange(len(sizes)), sizes)
    found = learn({"v": np.resize(NOISE, len(values)), name: values}, target=name)
    assert bool(found.classes) == are_classes


def test_an_input_that_may_be_the_targets_cause_is_asked_about():
    columns = {"feet": SIZES, "w": OTHER, "y": 3 * SIZES}
    with pytest.raises(InputError, match="'feet' gives the target 'y' exactly"):
        learn(columns)
    assert len(learn(columns, keep="feet").values) == 2
    assert len(learn(columns | {"y": SIZES}).values) == 1


@pytest.mark.parametrize(("tick", "nothing"), [("x", ""), (1, np.nan)])
def test_ticks_may_be_a_copy(tick, nothing):
    columns = {"v": np.where(NOISE > 0, tick, nothing), "w": OTHER}
    assert len(learn(columns | {"y": NOISE > 0}).values) == 1
    assert len(learn(columns | {"y": NOISE > 0.1}).values) == 2


def test_two_columns_that_grow_with_time_are_no_copies():
    hours = np.arange(ROWS) / 4
    assert len(learn({"hours": hours, "w": OTHER, "y": np.cumsum(THIRD**2)}).values) == 2
    assert len(learn({"y_k": hours.round() / 1000, "w": OTHER, "y": hours}).values) == 1


@pytest.mark.parametrize("end", ["Overall,4.5,9", "Mean,4.5,9\nSD,3,6"])
def test_rows_of_statistics(end, tmp_path):
    rows = "".join(f"shop,{n},{2 * n}\n" for n in range(10))
    assert table_of(tmp_path, "t.csv", f"name,v,y\n{rows}{end}\n").rows == 10


def test_a_json_array_is_not_parsed_whole(tmp_path):
    text = json.dumps([{"y": 1}] * 20_000)
    table_of(tmp_path, "warm.json", '[{"y": 1}]')
    tracemalloc.start()
    try:
        assert table_of(tmp_path, "t.json", text).rows == 20_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * len(text)


@pytest.mark.parametrize("text", ['[{"y": 1},\n]', '[{"y": 1}\n{"y": 2}]', '[\n{"y": 1}', "[\n,]"])
def test_a_broken_json_array(text, tmp_path):
    with pytest.raises(InputError, match="line 2 is not JSON"):
        table_of(tmp_path, "t.json", text)


def test_rows_under_a_key_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(json_values, "MAX_WRAPPED_ROWS", 5)
    with pytest.raises(InputError, match="limit of 5"):
        table_of(tmp_path, "t.json", json.dumps({"rows": [{"y": 1}] * 6}))
    assert table_of(tmp_path, "t.jsonl", '{"y": 1}\n' * 6).rows == 6


def test_a_measure_that_was_sometimes_zero_is_lost():
    sizes = np.where(np.arange(ROWS) % 5, SIZES, 0)
    preprocessing = stored({"v": sizes, "y": sizes + OTHER})
    read(preprocessing, {"v": sizes[sizes == 0]})
    with pytest.raises(InputError, match="is 0 in 100%"):
        read(preprocessing, {"v": np.zeros(ROWS)})


def test_a_column_matters_in_a_small_table():
    refused = 0
    for seed in range(20):
        sex, size, noise = np.random.default_rng(seed).normal(size=(3, 120))
        names = np.where(sex > 0, "male", "female")
        preprocessing = stored({"sex": names, "size": size, "y": 0.6 * (sex > 0) + size + noise})
        try:
            read(preprocessing, {"sex": [name[0] for name in names], "size": size})
        except InputError:
            refused += 1
    assert refused >= 14
