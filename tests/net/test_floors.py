"""A target that was never negative in training gets no negative prediction."""

import numpy as np
import pytest
from msgspec.structs import replace

import mptrain
from mptrain.export.onnx_model import to_onnx
from mptrain.net.model import read_model, write_model
from tests.export.test_onnx import session_of

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 2)).astype(np.float32)
# A linear model of `cost` goes below 0 in many rows.
ROWS = {
    "a": X[:, 0],
    "b": X[:, 1],
    "cost": np.exp(X[:, 0] + X[:, 1] / 3),
    "gain": X[:, 1] + X[:, 0] / 2,
}
TARGETS = np.stack([ROWS["cost"], ROWS["gain"]], 1)
LINEAR = {"net": "dense:2", "epochs": 20, "lr": 0.03, "workers": 1, "quiet": True}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("floors") / "run"
    mptrain.train(data=ROWS, target="cost,gain", val_split=0.3, out=folder, **LINEAR)
    return folder


def test_only_the_target_that_was_never_negative_has_a_floor(run, tmp_path):
    model = read_model(run)
    model.preprocessing = replace(model.preprocessing, nonnegative=())
    write_model(tmp_path / "older.safetensors", model)
    unfloored = mptrain.load(tmp_path / "older.safetensors").predict(ROWS)
    assert (unfloored.min(0) < -0.1).all()
    expected = np.stack([unfloored[:, 0].clip(0), unfloored[:, 1]], 1)
    np.testing.assert_array_equal(mptrain.load(run).predict(ROWS), expected)
    row = unfloored[:, 0].argmin()
    np.testing.assert_array_equal(mptrain.load(run).predict(X[[row]]), expected[[row]])
    [exported] = session_of(to_onnx(read_model(run))).run(None, {"x": X})
    np.testing.assert_allclose(exported, expected, atol=1e-4)


def test_the_lower_end_has_the_floor(run):
    lower, _ = mptrain.load(run).predict_interval(ROWS, 0.8)
    assert lower[:, 0].min() == 0
    assert lower[:, 1].min() < 0


def test_the_error_is_that_of_the_predictions(run):
    model = mptrain.load(run)
    error = np.sqrt(np.square(model.predict(ROWS) - TARGETS).mean())
    assert model.evaluate(ROWS)["error"] == pytest.approx(error, rel=1e-5)


def test_a_regression_from_arrays_has_it_too(tmp_path):
    mptrain.train(data=(X, TARGETS), out=tmp_path / "run", **LINEAR)
    lowest = mptrain.load(tmp_path / "run").predict(X).min(0)
    assert lowest[0] == 0
    assert lowest[1] < 0
