"""Starting from a model that learnt from other data."""

import numpy as np
import pytest

import mptrain
from mptrain.net.model import read_model

NET = "dense:16 relu dense:1"


def table(count=300):
    random = np.random.default_rng(0)
    size = random.normal(50, 10, count)
    age = random.normal(5, 2, count)
    colour = random.choice(["red", "green", "blue"], count)
    price = 1000 + 20 * size - 30 * age + np.where(colour == "red", 100, 0)
    age[::7] = np.nan
    return {"size": size, "age": age, "colour": colour, "price": price}


def some(columns, chosen):
    return {name: values[chosen] for name, values in columns.items()}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("first")
    mptrain.train(data=table(), target="price", net=NET, epochs=40, workers=1, out=out)
    return out


def started(data, first, out, target="price"):
    mptrain.train(data=data, target=target, net=NET, epochs=0, workers=1, init_from=first, out=out)
    return mptrain.load(out).predict(data)


CHANGES = {
    "other order": lambda t: dict(reversed(t.items())),
    "other means": lambda t: some(t, t["size"] > 52),
    "a category less": lambda t: some(t, t["colour"] != "blue"),
    "no missing cells": lambda t: some(t, ~np.isnan(t["age"])),
    "a new category": lambda t: t | {"colour": np.where(t["size"] > 60, "amber", t["colour"])},
    "a new column": lambda t: {"noise": np.random.default_rng(1).normal(size=300)} | t,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_table_starts_from_the_models_own_predictions(change, first, tmp_path):
    data = CHANGES[change](table())
    expected = mptrain.load(first).predict(data)
    np.testing.assert_allclose(started(data, first, tmp_path), expected, rtol=1e-5)


@pytest.mark.parametrize("target", ["price", "cost"])
def test_a_target_in_another_unit_gets_its_own_scale(target, first, tmp_path):
    data = table()
    data[target] = data.pop("price") / 1000
    expected = mptrain.load(first).predict(data) / 1000
    np.testing.assert_allclose(started(data, first, tmp_path, target), expected, rtol=1e-5)


def test_the_same_table_starts_from_the_same_bits(first, tmp_path):
    started(table(), first, tmp_path)
    ours, theirs = (read_model(folder).tensors for folder in (tmp_path, first))
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)
