"""The estimators take their parameters as scikit-learn's own do."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.class_weight import compute_class_weight

import mptrain
from mptrain.estimators.columns import chosen_names

QUICK = {"epochs": 3, "effort": "fast", "workers": 1}
X = np.random.default_rng(0).normal(size=(60, 3))
Y = (X[:, 0] > 0).astype(int)
NAMES = ["a", "b", "c"]
LAST = [False, False, True]


@pytest.mark.parametrize(
    "chosen",
    [LAST, np.array(LAST), pd.Series(LAST), pl.Series(LAST), 2, [-1], {"c"}, slice(2, None)],
    ids=lambda chosen: type(chosen).__name__,
)
def test_every_way_to_choose_columns(chosen):
    assert chosen_names("drop", chosen, NAMES) == ["c"]


@pytest.mark.parametrize("chosen", [True, [True, False], [0, True], [3], [1.0], slice("a", "b")])
def test_a_doubtful_choice_of_columns_is_refused(chosen):
    with pytest.raises(mptrain.InputError, match=r"^drop "):
        chosen_names("drop", chosen, NAMES)


def test_a_mask_drops_its_own_columns():
    fitted = mptrain.Classifier(drop=LAST, categorical=[False] * 3, **QUICK).fit(X, Y)
    assert list(fitted.model_.columns) == ["x0", "x1"]
    assert len(fitted.set_params(drop=[False] * 3).fit(X, Y).model_.columns) == 3


def test_settings_are_attributes():
    estimator = mptrain.Classifier(class_weight="balanced", **QUICK)
    assert estimator.class_weight == "balanced" and not hasattr(estimator, "clip")
    estimator.class_weight = {0: 1, 1: 50}
    estimator.clip = 5.0
    estimator.remark = "no setting"
    expected = mptrain.Classifier(class_weight={0: 1, 1: 50}, clip=5.0, **QUICK)
    for copy in (estimator, clone(estimator), pickle.loads(pickle.dumps(estimator))):
        assert copy.get_params() == expected.get_params()
    assert np.array_equal(*(each.fit(X, Y).predict_proba(X) for each in (estimator, expected)))
    assert estimator.set_params(clip=2.0).clip == 2.0


@pytest.mark.parametrize("weights", [{0: 1, 1: 2, 2: 5}, {0: 3}, {0: 1, 2: 5}, {"0": 1, "1": 2}])
def test_class_weights_are_refused_when_scikit_learn_refuses_them(weights):
    estimator = mptrain.Classifier(class_weight=weights, **QUICK | {"epochs": 0})
    try:
        compute_class_weight(weights, classes=np.array([0, 1]), y=Y)
    except ValueError:
        with pytest.raises(mptrain.InputError, match="which is no class"):
            estimator.fit(X, Y)
    else:
        assert list(estimator.fit(X, Y).classes_) == [0, 1]


@pytest.mark.parametrize(("foreign", "own"), [("n_jobs", "workers"), ("max_iter", "epochs")])
def test_a_foreign_parameter_is_refused_with_its_counterpart(foreign, own):
    with pytest.raises(mptrain.InputError, match=f"{foreign} is no parameter .*: use {own}"):
        mptrain.Regressor(**{foreign: 1}).fit(X, Y)


@pytest.mark.slow
def test_drift_stops_a_users_prediction_but_not_scikit_learns():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"area": random.normal(900, 200, 200), "floor": random.normal(size=200)})
    frame.loc[100:, "area"] *= 100
    prices = frame.area / np.repeat([1, 100], 100)
    estimator = mptrain.Regressor(**QUICK | {"epochs": 10})
    first, second = frame[:100], frame[100:]
    search = GridSearchCV(make_pipeline(estimator), {}, cv=2).fit(first, prices[:100])
    with pytest.raises(mptrain.InputError, match="'area'"):
        search.predict(second)
    fitted = search.best_estimator_[-1]
    curve = partial_dependence(fitted, first, ["area"], custom_values={"area": [9.0, 90000.0]})
    assert curve["average"][0, 0] < curve["average"][0, 1]
    fitted.allow_drift = True
    assert len(fitted.predict(second)) == 100

    folds = list(KFold(2).split(frame))
    assert np.isfinite(cross_val_score(estimator, frame, prices, cv=folds[1:])).all()
    assert np.isfinite(cross_val_predict(estimator, frame, prices, cv=folds)).all()
    classifier = mptrain.Classifier(**QUICK | {"epochs": 10})
    dear = prices > 900
    calibrated = CalibratedClassifierCV(classifier, cv=folds[1:]).fit(frame, dear)
    assert len(calibrated.predict(first)) == 100
