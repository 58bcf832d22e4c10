"""The booster, against scikit-learn's trees and against the forest that it stores."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingRegressor

from mptrain.tasks.table.members import bins, trees
from mptrain.tasks.table.members.rows import Workers
from mptrain.tasks.table.members.trees import Growth, fit_trees
from tests.data.tables.drawn import mixed
from tests.tasks.table.members.fitting import WIRING, scores_of, table_of

GROWTH = Growth(folds=3, rounds=16, rate=0.2, depth=4, bins=32)


def test_without_chance_the_trees_are_those_of_scikit_learn(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(0, 20, (403, 11)) / 2, columns=list("abcdefghijk"))
    frame["y"] = np.sin(frame.a) * frame.k + frame.c + random.normal(size=403)
    table = table_of(tmp_path, frame)
    plain = {"l2": 1e-9, "least_rows": 9.5, "row_share": 1, "column_share": 1, "jitter": 0}
    growth = GROWTH._replace(rounds=8, depth=3, symmetric=False, focus=0, **plain)
    member = fit_trees(table.rows, growth, WIRING, Workers(), 0)
    learnt = table.rows.numbers % 3 != 1
    peer = GradientBoostingRegressor(n_estimators=8, learning_rate=0.2, min_samples_leaf=10)
    peer.fit(frame.iloc[learnt, :-1], table.rows.targets[0, learnt])
    ours = scores_of(member, table.x, fold=1)[0, learnt]
    np.testing.assert_allclose(ours, peer.predict(frame.iloc[learnt, :-1]), atol=1e-4)


def with_target(kind):
    frame = mixed(301).drop(columns="high")
    amount = frame.pop("amount")
    classes = np.array(["low", "middle", "high"])[np.digitize(amount, [-1, 1])]
    targets = {"numbers": amount, "counts": np.exp(amount / 3).round(), "three": classes}
    return frame.assign(y=targets.get(kind, np.where(amount > 0, "yes", "no")))


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        ("numbers", {}),
        ("numbers", {"loss": "quantile:0.8"}),
        ("counts", {"loss": "poisson"}),
        ("two", {}),
        ("three", {"class_weight": "1,3,0.5", "label_smoothing": 0.1}),
    ],
)
def test_the_forest_gives_the_scores_that_it_was_stopped_by(tmp_path, monkeypatch, kind, given):
    table = table_of(tmp_path, with_target(kind), **given)
    seen = []
    held_out_scores = trees._Booster.held_out_scores
    monkeypatch.setattr(
        trees._Booster, "held_out_scores", lambda own: seen.append(held_out_scores(own)) or seen[-1]
    )
    member = fit_trees(table.rows, GROWTH, WIRING, Workers(), 0)
    stored = scores_of(member, table.x)
    stretches = member.layers["member"].trees // trees.STRETCH
    np.testing.assert_allclose(stored, seen[stretches], atol=1e-5)
    first, last = (
        table.rows.objective.losses(own, table.rows.targets) for own in (seen[0], stored)
    )
    assert last @ table.rows.weights < 0.9 * first @ table.rows.weights


def test_no_model_learns_the_targets_of_its_own_fold(tmp_path):
    """Neither directly, nor through a category's mean."""
    table = table_of(tmp_path, with_target("numbers"))
    growth = GROWTH._replace(rounds=8)
    before = scores_of(fit_trees(table.rows, growth, WIRING, Workers(), 0), table.x, fold=2)
    table.rows.targets[:, table.rows.numbers % 3 == 2] += 5
    after = scores_of(fit_trees(table.rows, growth, WIRING, Workers(), 0), table.x, fold=2)
    np.testing.assert_array_equal(before, after)


def test_threads_change_no_bit(tmp_path):
    rows = table_of(tmp_path, with_target("three")).rows
    alone = fit_trees(rows, GROWTH, WIRING, Workers(), 0).tensors
    with ThreadPoolExecutor(2) as pool:
        together = fit_trees(rows, GROWTH, WIRING, Workers(pool.map), 0).tensors
    assert {k: v.tobytes() for k, v in alone.items()} == {
        k: v.tobytes() for k, v in together.items()
    }


def test_a_passed_deadline_ends_boosting_after_a_stretch(tmp_path):
    rows = table_of(tmp_path, with_target("numbers")).rows
    member = fit_trees(rows, GROWTH._replace(rate=0.01), WIRING, Workers(deadline=0), 0)
    assert member.layers["member"].trees == trees.STRETCH


def test_trees_that_focus_shrug_off_columns_of_noise(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 60)).round(3)).add_prefix("c")
    frame["y"] = np.sin(2 * frame.c0) + abs(frame.c1) + random.normal(0, 0.2, 400)
    table = table_of(tmp_path, frame)
    errors = []
    for focus in (0, 1):
        member = fit_trees(
            table.rows, GROWTH._replace(rounds=48, focus=focus), WIRING, Workers(), 0
        )
        errors.append(np.std(scores_of(member, table.x) - table.rows.targets))
    assert errors[1] < 0.95 * errors[0]


def test_an_edge_parts_even_neighbouring_floats():
    values = np.float32(1) + np.arange(6, dtype=np.float32) * np.finfo(np.float32).eps
    binning = bins.ordered(0, values, 16)
    assert binning.bins_of(values[None]).tolist() == list(range(6))
    assert (values[:, None] > binning.edges).sum(1).tolist() == list(range(6))


@pytest.mark.parametrize("depth", [2, 5])
def test_a_row_gets_the_same_bits_alone_and_among_many(tmp_path, depth):
    table = table_of(tmp_path, with_target("three"))
    member = fit_trees(table.rows, GROWTH._replace(depth=depth), WIRING, Workers(), 0)
    many = scores_of(member, table.x[:70], fold=-1)
    for rows in (slice(0, 1), slice(65, 70)):
        np.testing.assert_array_equal(scores_of(member, table.x[rows], fold=-1), many[:, rows])


def test_a_dated_table_is_split_by_what_later_rows_will_have_too(tmp_path):
    """In training, the date tells the warm days from the cold as well as the temperature does."""
    random = np.random.default_rng(0)
    is_warm = np.arange(240) < 120
    frame = pd.DataFrame(
        {"day": np.arange(240), "degrees": 20 * is_warm + random.normal(0, 3, 240)}
    )
    table = table_of(
        tmp_path, frame.assign(y=5.0 * is_warm + random.normal(0, 0.1, 240)), keep="day"
    )
    later = table.x[:120].copy()
    dense = table.rows.features.layout.dense.start
    later[..., dense] = table.x[-1, 0, 0, dense]
    rises = []
    for times in (None, np.arange(240)):
        table.rows.splitter = table.rows.splitter._replace(times=times)
        member = fit_trees(table.rows, GROWTH._replace(column_share=1), WIRING, Workers(), 0)
        rises.append(scores_of(member, later, fold=-1).mean())
    assert rises[0] < 0 < 0.5 < rises[1]
