"""The kernel member, against scikit-learn's kernel ridge regression."""

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize

from mptrain.tasks.table.members import kernel
from mptrain.tasks.table.members.rows import Workers
from tests.net.backbones.examples import bert
from tests.tasks.table.members.fitting import WIRING, scores_of, table_of

FOLDS = 4


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(bert.write(tmp_path_factory.mktemp("encoder")))


def test_each_fold_is_fitted_as_by_scikit_learn_without_its_rows(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "PENALTIES", (0.5,))
    texts, is_good = bert.reviews(80)
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"text": texts, "y": is_good + random.random(80), "w": random.random(80)})
    table = table_of(tmp_path, frame, backbone=encoder, weight="w")
    rows = table.rows
    member = kernel.fit_kernel(rows, FOLDS, WIRING, Workers(), 0)
    vectors = normalize(table.x[:, 0, 0, rows.features.layout.vectors])
    ours = scores_of(member, table.x)[0]
    for fold in range(FOLDS):
        learnt = rows.numbers % FOLDS != fold
        targets = rows.targets[0, learnt]
        mean = np.average(targets, weights=rows.weights[learnt])
        ridge = KernelRidge(
            0.5, kernel="poly", gamma=kernel.SLOPE, degree=4, coef0=1 - kernel.SLOPE
        )
        ridge.fit(vectors[learnt], targets - mean, rows.weights[learnt])
        assert np.allclose(ours[~learnt], ridge.predict(vectors[~learnt]) + mean, atol=1e-4)


@pytest.mark.parametrize("are_true", [True, False])
def test_the_names_of_classes_are_examples_only_if_they_help(encoder, tmp_path, are_true):
    words = [*bert.GOOD, *bert.BAD]
    random = np.random.default_rng(0)
    classes = np.arange(32) % len(words)
    texts = [f"{words[n]} {words[n]} {random.choice(bert.FILLERS)}" for n in classes]
    names = [f"{word}_{word.title()}" for word in (words if are_true else words[::-1])]
    frame = pd.DataFrame({"text": texts, "y": np.array(names)[classes]})
    rows = table_of(tmp_path, frame, backbone=encoder, text="text").rows
    member = kernel.fit_kernel(rows, FOLDS, WIRING, Workers(), 0)
    assert member.tensors["member_scores.weight"][..., len(rows) :].any() == are_true


def test_a_backtest_weighs_no_kernel_that_the_whole_table_is_too_long_for(
    encoder, command, monkeypatch
):
    monkeypatch.setattr(kernel, "MAX_ROWS", 70)
    texts, is_good = bert.reviews(80)
    days = pd.date_range("2024-01-01", periods=80)
    pd.DataFrame({"day": days, "text": texts, "y": is_good}).to_csv("table.csv", index=False)
    flags = f"--backbone {encoder} --text text --split-time day --effort fast --epochs 1"
    result = command.json(f"train --data table.csv --target y {flags} --out run")
    assert "linear_weight" in result and "kernel_weight" not in result
