"""The linear model, against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor, RidgeCV

from mptrain.tasks.table.members.linear import Ridge, fit_linear
from mptrain.tasks.table.members.rows import Workers
from tests.tasks.table.members.fitting import WIRING, scores_of, table_of

RIDGE = Ridge(folds=4, most_columns=256, iterations=20)


def drawn(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)).round(4), columns=list("abc"))
    shop = random.integers(0, 15, rows)
    frame["shop"] = [f"shop {chr(97 + number)}" for number in shop]
    return frame, (frame.a - 0.5 * frame.b + shop % 3 - 1).to_numpy(), random


@pytest.mark.parametrize("kind", ["squared", "quantile:0.9", "poisson", "two", "three"])
def test_it_predicts_as_scikit_learn_does(tmp_path, kind):
    frame, signal, random = drawn(800)
    noisy = signal + random.logistic(size=800)
    y, peer = {
        "squared": (noisy, RidgeCV()),
        "quantile:0.9": (noisy, QuantileRegressor(quantile=0.9, alpha=0)),
        "poisson": (random.poisson(np.exp(signal / 2)), PoissonRegressor(alpha=1e-3)),
        "two": (np.where(noisy > 0, "b", "a"), LogisticRegression()),
        "three": (np.array(list("abc"))[np.digitize(noisy, [-1, 1])], LogisticRegression()),
    }[kind]
    classifies = kind in ("two", "three")
    table = table_of(tmp_path, frame.assign(y=y), **({} if classifies else {"loss": kind}))
    objective = table.rows.objective
    member = fit_linear(table.rows, RIDGE, WIRING, Workers(), 0)
    x = pd.get_dummies(frame).to_numpy(float)
    theirs = np.empty((800, len(objective.offsets)))
    for fold in range(4):
        held = table.rows.numbers % 4 == fold
        peer.fit(x[~held], y[~held])
        own = peer.predict_log_proba(x[held]) if classifies else peer.predict(x[held])[:, None]
        theirs[held] = np.log(own) if kind == "poisson" else own
    ours, theirs = (
        objective.losses(scores, table.rows.targets).mean()
        for scores in (scores_of(member, table.x), objective.scores_of(theirs))
    )
    assert 0.9 * theirs < ours < 1.01 * theirs


def test_a_spectrum_of_more_columns_than_rows_is_read_as_by_ridge_regression(tmp_path):
    random = np.random.default_rng(0)
    amounts = random.random((80, 5))
    peaks = np.exp(-np.square(np.linspace(0, 1, 120) - np.linspace(0.3, 0.7, 5)[:, None]) * 20)
    frame = pd.DataFrame(amounts @ peaks + random.normal(0, 1e-3, (80, 120))).add_prefix("band")
    table = table_of(tmp_path, frame.assign(y=amounts[:, 2]))
    member = fit_linear(table.rows, RIDGE, WIRING, Workers(), 0)
    assert np.std(scores_of(member, table.x) - table.rows.targets) < 0.05


def test_folds_past_those_that_choose_the_penalty_are_fitted_alike(tmp_path):
    frame, signal, random = drawn(4500)
    table = table_of(tmp_path, frame.assign(y=signal + random.normal(0, 0.1, 4500)))
    member = fit_linear(table.rows, RIDGE, WIRING, Workers(), 0)
    errors = table.rows.objective.outputs_of(scores_of(member, table.x))[:, 0] - signal
    assert abs(errors).max() < 0.05
