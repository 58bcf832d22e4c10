import numpy as np
import pytest

from mptrain.audit import second_opinion
from mptrain.audit.giveaways import giveaways
from mptrain.data.splits import Splitter
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.learn import TableValues
from mptrain.inference.doubts import _of_classes, _of_numbers

ROWS = 2000


def given_away(targets, groups=None, **columns):
    kinds = {name: "category" if name.startswith("code") else "number" for name in columns}
    classes = ("no", "yes") if targets.dtype == int else None
    table = Table(tuple(Column(*pair) for pair in kinds.items()), Column("y", "number"))
    splitter = Splitter(np.arange(ROWS), groups=groups)
    values = [own.astype(float) for own in columns.values()]
    found = giveaways(TableValues(table, values, targets, classes, splitter=splitter))
    return {own.column: own.why for own in found}


@pytest.mark.parametrize("share", [0.5, 0.03])
def test_values_categories_and_missing_cells_give_a_class_away(share):
    random = np.random.default_rng(0)
    noise = random.normal(size=ROWS)
    targets = (random.random(ROWS) < share).astype(int)
    nearly = targets ^ (random.random(ROWS) < share / 40)
    found = given_away(
        targets,
        amount=nearly * 9 + noise,
        code=nearly * 3 + random.integers(3, size=ROWS),
        paid=np.where(nearly, noise, np.nan),
        honest=2 * targets + noise,
        code_of_row=np.arange(ROWS),
    )
    assert set(found) == {"amount", "code", "paid"} and "missing" in found["paid"]


def test_a_skewed_number_is_given_away_but_not_by_its_groups():
    random = np.random.default_rng(0)
    groups = np.arange(ROWS) // 10
    logs = random.normal(size=ROWS // 10)[groups] * 2
    noise = random.normal(size=ROWS)
    columns = {"tax": logs + noise / 5, "honest": logs + noise, "code": groups}
    assert set(given_away(np.exp(logs), groups, **columns)) == {"tax"}


@pytest.mark.parametrize(("strength", "shift"), [(0.1, 0), (1.5, 0), (4, 0), (1.5, -4.5)])
def test_a_calibrated_model_doubts_few_true_labels(strength, shift):
    random = np.random.default_rng(0)
    chances = 1 / (1 + np.exp(-strength * random.normal(size=ROWS) - shift))
    truths = (random.random(ROWS) < chances).astype(int)
    assert len(_of_classes(["a", "b"], np.c_[1 - chances, chances], truths)) < 0.03 * ROWS


@pytest.mark.parametrize("share", [0.02, 0.05, 0.1])
def test_flipped_labels_are_doubted_however_unsure_they_make_the_model(share):
    random = np.random.default_rng(0)
    real = random.integers(2, size=ROWS)
    is_flipped = random.random(ROWS) < share
    chances = np.where(real, 1 - share, share)
    doubts = _of_classes(["a", "b"], np.c_[1 - chances, chances], real ^ is_flipped)
    assert {doubt.place for doubt in doubts} == set(np.flatnonzero(is_flipped))


def test_errors_that_grow_with_the_target_are_no_wrong_labels():
    random = np.random.default_rng(0)
    made = np.exp(random.normal(size=(ROWS, 1)))
    true = made * (1 + 0.2 * random.normal(size=(ROWS, 1)))
    true[3] += 30
    doubts = sorted(_of_numbers(["y"], made, true), key=lambda doubt: -doubt.score)
    assert doubts[0].place == 3 and len(doubts) < 0.005 * ROWS


def test_the_closed_form_is_a_fit_without_each_unit():
    random = np.random.default_rng(0)
    features = random.normal(size=(24, 6))
    targets = random.normal(size=(24, 3))
    units = np.arange(24) // 3
    is_learnt = random.random(24) < 0.7
    found = second_opinion._left_out(features @ features.T, targets, units, is_learnt)
    for unit in range(8):
        others = is_learnt & (units != unit)
        gram = features[others].T @ features[others] + second_opinion.RIDGE * np.eye(6)
        weights = np.linalg.solve(gram, features[others].T @ targets[others])
        np.testing.assert_allclose(found[units == unit], features[units == unit] @ weights)
