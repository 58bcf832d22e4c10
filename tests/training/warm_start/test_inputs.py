"""--init-from matches a table's columns and categories by name, and learns the new ones."""

import numpy as np
import pandas as pd
import pytest

import mptrain
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.continuation import is_other_unit, resumed
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import MemoryTable
from mptrain.net.model import read_model

WORDS = ["fine", "poor", "late", "new", "old", "warm", "cold", "tall"]
QUICK = {"target": "price", "workers": 1}


def houses(count=400, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": random.normal(1500, 300, count),
            "colour": random.choice(["red", "green", "blue"], count),
            "street": random.choice([f"s{n}" for n in range(20)], count),
            "town": random.choice([f"t{n}" for n in range(15)], count),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(count), "D"),
            "note": [" ".join(random.choice(WORDS, 4)) for _ in range(count)],
            "review": [" ".join(random.choice(WORDS, 5)) for _ in range(count)],
        }
    )
    price = frame.area / 100 + 3 * (frame.colour == "red") + 3 * (frame.street == "s1")
    return frame.assign(price=price + 2 * frame.review.str.contains("fine"))


def train(data, out, **settings):
    mptrain.train(data=data, out=out, **QUICK, **settings)
    return mptrain.load(out)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("first")
    train(houses(), out, effort="fast", epochs=10)
    return out


def going_on(data, first, out, epochs=0):
    return train(data, out, effort="fast", epochs=epochs, init_from=first)


def with_new(frame, column, category):
    return frame.assign(**{column: frame[column].where(frame.index % 4 > 0, category)})


CHANGES = {
    "a new category": lambda t: with_new(t, "colour", "amber"),
    "a new category of an embedding": lambda t: with_new(t, "street", "a0"),
    "missing cells": lambda t: with_new(with_new(t, "area", np.nan), "colour", None),
    "new columns first": lambda t: pd.concat(
        [houses(seed=1).add_prefix("x").iloc[:, :-1], t], axis=1
    ),
    "a narrow choice of rows": lambda t: t[abs(t.area - 1700) < 60],
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_ensemble_starts_from_the_models_own_predictions(change, first, tmp_path):
    data = CHANGES[change](houses())
    expected = mptrain.load(first).predict(data[list(houses())], allow_drift=True)
    np.testing.assert_allclose(going_on(data, first, tmp_path).predict(data), expected, rtol=1e-5)


def test_without_some_columns_the_others_keep_their_weights(first, tmp_path):
    data = houses()
    fewer = data.drop(columns=["note", "town", "sold"])
    expected = mptrain.load(first).predict(data)
    found = going_on(fewer, first, tmp_path).predict(fewer)[:, 0]
    assert np.corrcoef(found, expected[:, 0])[0, 1] > 0.98
    assert np.corrcoef(found, data.price)[0, 1] > 0.95


@pytest.mark.parametrize("column", ["colour", "street"])
def test_a_new_category_is_learnt(column, first, tmp_path):
    def changed(frame):
        frame = with_new(frame, column, "new")
        return frame.assign(price=frame.price + 10 * (frame[column] == "new"))

    model = going_on(changed(houses()), first, tmp_path, epochs=10)
    fresh = changed(houses(19, 1))
    new = fresh[fresh[column] == "new"]
    assert abs(np.mean(model.predict(new)[:, 0] - new.price)) < 2
    # It is not learnt as any unseen one.
    assert np.mean(model.predict(new) - model.predict(new.assign(**{column: "unseen"}))) > 3


@pytest.mark.parametrize(("column", "factor"), [("area", 0.093), ("area", 100), ("price", 1000)])
def test_a_column_in_another_unit_gets_its_own_scale(column, factor, first, tmp_path):
    data = houses()
    expected = mptrain.load(first).predict(data) * (factor if column == "price" else 1)
    data[column] *= factor
    np.testing.assert_allclose(going_on(data, first, tmp_path).predict(data), expected, rtol=1e-4)


def test_a_run_resumes_with_the_features_that_it_began_with(first, tmp_path, monkeypatch):
    """Earlier releases gave such a run just the model's own features."""
    data = with_new(houses(), "colour", "amber")
    cells = Cells(MemoryTable(data), ReadOptions())
    with monkeypatch.context() as patch:
        patch.setattr("mptrain.data.tables.read.continued", lambda *both: resumed(*both, cells))
        going_on(data, first, tmp_path, epochs=1)
    model = train(data, tmp_path, resume=True)
    assert model.columns["colour"] == ("blue", "green", "red")


def test_later_dates_are_told_apart(first, tmp_path):
    data = houses()
    data["sold"] += pd.Timedelta(days=400)
    going_on(data, first, tmp_path)
    table = read_model(tmp_path).preprocessing.table
    [limits] = [each.limits for each in table.features.columns if each.limits]
    assert limits[1] - limits[0] == 799


@pytest.mark.parametrize(
    ("new", "expected"),
    [((20, 4), False), ((22, 0.2), False), ((293, 5), True), ((2, 0.5), True), ((68, 50), True)],
)
def test_what_counts_as_another_unit(new, expected):
    assert is_other_unit((20, 5), new) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"net": "dropout:0.1 dense:8 relu dense:1"},
        {"net": "batchnorm dense:8 relu dense:1"},
        {"net": "dense:8:bias=false relu dense:1"},
        {"net": "dense:8 relu dense:1", "normalize": "standard"},
        {"net": "member_dense:8:2 relu member_dense:1 ensemble"},
    ],
    ids=lambda settings: " ".join(settings.values()),
)
def test_any_network_on_plain_features_follows_reordered_columns(settings, tmp_path):
    data = houses(100)[["area", "colour", "sold", "price"]]
    expected = train(data, tmp_path / "1", epochs=3, **settings).predict(data)
    turned = data[data.columns[::-1]]
    second = train(turned, tmp_path / "2", epochs=0, init_from=tmp_path / "1", **settings)
    np.testing.assert_allclose(second.predict(data), expected, rtol=1e-5)
