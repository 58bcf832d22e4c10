"""The estimators inside scikit-learn's own machinery."""

import pickle
import tempfile

import numpy as np
import pandas
import polars
import pytest
from sklearn import datasets
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import mptrain
from tests.data.making import as_polars
from tests.processes import ROOT, run_python

EXCEPTIONS = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}
QUICK = {"epochs": 8, "workers": 1}

RANDOM = np.random.default_rng(0)
FRAME = pandas.DataFrame(
    {
        "size, net": np.where(RANDOM.random(300) < 0.05, np.nan, RANDOM.normal(size=300)),
        "target": RANDOM.choice(["red", "blue"], 300),
        "zone": pandas.Categorical(RANDOM.integers(3, size=300)),
        "day": np.datetime64("2024-01-01", "ns") + RANDOM.integers(99, size=300) * 86_400 * 10**9,
        "count": pandas.array([None, *RANDOM.integers(9, size=299)], "Int64"),
    }
)
VALUES = FRAME["size, net"].fillna(0) + 2 * (FRAME["target"] == "red") + (FRAME["zone"] == 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"), [(mptrain.Classifier, {}), (mptrain.Regressor, {"effort": "fast"})]
)
def test_check_estimator(kind, settings):
    estimator = kind(workers=1, **settings)
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 50 and failed.keys() == EXCEPTIONS, failed
    assert min(EXCEPTIONS) in (ROOT / "docs/python.md").read_text("utf-8")


@pytest.mark.slow
def test_frames_with_mixed_columns(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    fitted = mptrain.Regressor(**QUICK).fit(FRAME[:200], VALUES[:200])
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")
    assert fitted.score(FRAME[200:], VALUES[200:]) > 0.9
    assert list(fitted.model_.columns) == list(FRAME)
    assert fitted.model_.columns["zone"] == ("0", "1", "2")
    expected = fitted.predict(FRAME)
    other = as_polars(FRAME.astype({"zone": str})).cast({"zone": polars.Categorical})
    np.testing.assert_array_equal(
        clone(fitted).fit(other[:200], VALUES[:200]).predict(other), expected
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(FRAME), expected)
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(FRAME.drop(columns="day"))


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[False, True], [7, -1], ["NA", "na"], [1.0, 2.0], ["01", "1"]])
def test_labels_keep_their_types(labels, tmp_path):
    y = np.array(labels)[(VALUES > 1).astype(int)]
    fitted = mptrain.Classifier(**QUICK).fit(FRAME, pandas.Series(y, name="sold"))
    predicted = fitted.predict(FRAME)
    assert list(map(type, predicted.tolist())) == list(map(type, y.tolist()))
    assert (predicted == y).mean() > 0.9
    fitted.save(tmp_path / "model")
    model = mptrain.load(tmp_path / "model")
    assert list(model.classes) == sorted(labels)
    np.testing.assert_allclose(model.predict(FRAME), fitted.predict_proba(FRAME), atol=1e-6)


@pytest.mark.slow
def test_weights():
    x = np.tile([[0.0], [1.0]], (200, 1))
    y = np.tile([0.0, 0.0, 10.0, 10.0], 100)
    fitted = mptrain.Regressor(**QUICK).fit(x, y, np.where(y > 0, 4, 1))
    assert fitted.predict(x[:2]) == pytest.approx([8, 8], abs=0.7)

    labels = np.digitize(VALUES, [0.5, 2])
    weighted = mptrain.Classifier(**QUICK).fit(FRAME, labels, labels != 1)
    without = mptrain.Classifier(**QUICK).fit(FRAME[labels != 1], labels[labels != 1])
    chances = weighted.predict_proba(FRAME)
    np.testing.assert_array_equal(chances[:, [0, 2]], without.predict_proba(FRAME))
    with pytest.raises(ValueError, match="negative in row 0"):
        weighted.fit(FRAME, labels, np.arange(300) - 1)


@pytest.mark.slow
def test_pipelines_searches_and_parallel_jobs():
    encoder = make_column_transformer((OneHotEncoder(), ["target", "zone"]), ("passthrough", [0]))
    pipeline = make_pipeline(encoder, mptrain.Classifier(epochs=8))
    scores = cross_val_score(pipeline, FRAME, VALUES > 1, cv=2, n_jobs=2, error_score="raise")
    assert scores.min() > 0.85
    grid = {"epochs": [0, 8], "clip": [5.0]}
    search = GridSearchCV(mptrain.Regressor(workers=1), grid, cv=2).fit(FRAME, VALUES)
    assert search.best_params_ == {"epochs": 8, "clip": 5.0}
    with pytest.raises(ValueError, match="is it epochs"):
        mptrain.Regressor(epoch=3).fit(FRAME, VALUES)


@pytest.mark.slow
def test_the_defaults_on_scikit_learns_own_data():
    x, y = datasets.load_breast_cancer(return_X_y=True)
    assert (
        cross_val_score(mptrain.Classifier(workers=1), x, y, cv=3, scoring="roc_auc").mean() > 0.99
    )
    x, y = datasets.load_diabetes(return_X_y=True)
    assert mptrain.Regressor(workers=1).fit(x[:-92], y[:-92]).score(x[-92:], y[-92:]) > 0.45


def test_scikit_learn_is_an_extra():
    script = "import sys; sys.modules['sklearn'] = None; from mptrain import *; import mptrain\n"
    done = run_python("-c", script + "mptrain.Classifier")
    assert "pip install '.[sklearn]'" in done.stderr.splitlines()[-1]
