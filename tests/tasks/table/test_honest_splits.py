"""Runs on tables whose rows depend on each other."""

import numpy as np
import pytest

import mptrain
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.net.model import read_model
from mptrain.training.cross_validation import as_new
from tests.data.tables.test_dependence import dates, labels, machines, numbers, rows_of, thrice

QUICK = {"target": "y", "workers": 1, "effort": "fast", "epochs": 25}
BAGGED = ReadOptions(target="y", features="rich", bagged=True)


@pytest.mark.parametrize("own", [{}, {"effort": None, "net": "dense:64 relu dense:2", "lr": 0.1}])
def test_copies_with_random_labels_score_as_chance(tmp_path, own):
    rng = np.random.default_rng(0)
    table, _ = thrice(rng, numbers(rng, 150, 30) | {"y": labels(rng, 150)})
    result = mptrain.train(data=table, out=tmp_path / "auto", **QUICK | own)
    flattered = mptrain.train(data=table, out=tmp_path / "random", split="random", **QUICK | own)
    assert (result["split"], flattered["split"]) == ("copies", "random")
    assert result["val_error"] > 0.3 > 0.2 > flattered["val_error"]


def test_a_series_is_learnt_whole_and_scored_on_its_end(tmp_path):
    rng = np.random.default_rng(0)
    days = np.arange(360)
    table = {"date": dates(days), "y": 0.1 * days + rng.normal(0, 0.3, 360)}
    new = rows_of(table, days >= 300)
    result = mptrain.train(data=rows_of(table, days < 300), test=new, out=tmp_path / "r", **QUICK)
    assert result["split"] == "time"
    assert 0.5 < result["val_error"] / result["test_error"] < 2
    with mptrain.load(tmp_path / "r") as model:
        assert abs(model.predict(rows_of(table, [295])).item() - 29.5) < 2
        lower, upper = model.predict_interval(new)
    assert ((lower.ravel() < new["y"]) & (new["y"] < upper.ravel())).mean() > 0.9


def test_a_backtest_gives_its_rows_the_features_of_later_ones():
    days = np.arange(200)
    shops = np.char.add("shop ", np.where(days < 180, days % 15, 99).astype(str))
    whole = load_dataset({"date": dates(days), "shop": shops, "y": np.sin(days)}, BAGGED)
    earlier, latest = whole.split(0.2, 0)
    layout = whole.preprocessing.table.features.layout
    x = as_new(latest, earlier).arrays["x"][:, 0, 0]
    last = earlier.take(np.array([159]))["x"][0, 0, 0]
    for trend in (layout.ranks[0], layout.dense[0]):
        assert (x[:, trend] == last[trend]).all()
    assert x[:20, layout.ids[0]].all() and not x[20:, layout.ids[0]].any()


def test_learnt_rows_are_left_out_of_a_test_score(tmp_path):
    rng = np.random.default_rng(0)
    table = numbers(rng, 300) | {"y": labels(rng, 300)}
    known = rows_of(table, np.arange(200))
    test = dict(reversed(rows_of(table, np.arange(170, 300)).items()))
    result = mptrain.train(data=known, test=test, out=tmp_path / "r", **QUICK | {"epochs": 2})
    with mptrain.load(tmp_path / "r") as model:
        fresh = model.evaluate(rows_of(table, np.arange(200, 300)))
    assert result["test_overlap"] == 30
    assert result["test_loss"] == pytest.approx(fresh["loss"], rel=1e-5)


def test_a_scored_table_has_the_units_of_the_model_or_its_copies(tmp_path):
    rng = np.random.default_rng(0)
    table, source = machines(rng)
    mptrain.train(data=table | {"unit": source}, out=tmp_path / "r", **QUICK | {"epochs": 1})
    preprocessing = read_model(tmp_path / "r" / "best.safetensors").preprocessing
    units = load_like(table | {"unit": source}, preprocessing, ReadOptions()).units()
    assert np.array_equal(units, source)
    assert load_like(thrice(rng, table)[0], preprocessing, ReadOptions()).units().max() == 419
