"""Explanations of a table with many columns, and the limit on a target's classes."""

import numpy as np
import pandas as pd
import pytest

import mptrain
from mptrain.data.load import load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.inference.session import InferenceSession
from mptrain.net.model import read_model
from mptrain.tasks.table import explanation, shapley
from tests.training.warm_start.test_inputs import houses

WIDTH = 300


def opened(frame, out, **settings):
    mptrain.train(data=frame, out=out, workers=1, **settings)
    model = read_model(out)
    data = load_like(frame[:40], model.preprocessing, ReadOptions())
    return InferenceSession(model, 1), explanation.rows_of(data)


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    """A linear model, whose Shapley values and importances are known exactly."""
    x = np.random.default_rng(0).normal(size=(600, WIDTH))
    frame = pd.DataFrame(x).add_prefix("c").assign(y=3 * x[:, 7] - 2 * x[:, 200])
    return opened(frame, tmp_path_factory.mktemp("linear"), target="y", net="dense:1", epochs=30)


def counted(monkeypatch):
    """The number of rows in each call of the network from now on."""
    sizes = []
    outputs = explanation.Predict._outputs

    def counting(self, features):
        sizes.append(len(features))
        return outputs(self, features)

    monkeypatch.setattr(explanation.Predict, "_outputs", counting)
    return sizes


@pytest.mark.slow
def test_the_main_reasons_of_a_wide_row_are_exact_and_all_add_up(linear, monkeypatch):
    session, rows = linear
    values = [own[:3] for own in rows.values]
    with explanation.predicting(session) as predict:
        corners = predict(list(np.vstack([np.zeros(WIDTH), np.eye(WIDTH)]).T))[:, 0]
        background = shapley.typical_rows(predict, rows, 0)
        totals = predict(values)[:, 0] - predict(background).mean()
        sizes = counted(monkeypatch)
        effects = shapley.effects(predict, values, background, np.zeros(3, int))
        assert sum(sizes) < 3 * 20 * WIDTH
        alone = shapley.effects(predict, [own[1:2] for own in values], background, np.zeros(1, int))
    exact = (np.array(values).T - np.mean(background, 1)) * (corners[1:] - corners[0])
    main = np.argsort(-abs(exact), 1)[:, :10]
    found, expected = (np.take_along_axis(each, main, 1) for each in (effects, exact))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(effects.sum(1), totals, atol=1e-4)
    np.testing.assert_allclose(alone[0], effects[1], atol=1e-5)


def test_a_few_rows_shuffle_many_columns_in_one_call(linear, monkeypatch):
    sizes = counted(monkeypatch)
    session, rows = linear
    found = explanation.importance(session, rows, repeats=1)
    assert len(sizes) == 2 and set(found.columns[:2]) == {"c7", "c200"}
    shuffled = list(rows.values)
    shuffled[200] = shuffled[200][np.random.default_rng(0).permutation(rows.size)]
    with explanation.predicting(session) as predict:
        rmse = np.sqrt(np.square(predict(shuffled) - rows.targets).mean())
    assert found.means[found.columns.index("c200")] == pytest.approx(rmse - found.unshuffled, 1e-4)


@pytest.mark.parametrize("features", ["plain", "rich"])
def test_exchanging_features_is_exchanging_columns(features, tmp_path):
    frame = houses(100)
    frame.loc[::9, ["area", "colour"]] = None
    session, rows = opened(frame, tmp_path, target="price", features=features, epochs=0)
    with explanation.predicting(session) as predict:
        encoded = predict.encode(rows.values)
        for place in range(len(rows.values)):
            turned = list(rows.values)
            turned[place] = turned[place][::-1]
            found = np.where(predict.owners == place, encoded[::-1], encoded)
            assert np.array_equal(found, predict.encode(turned))


def test_the_default_network_states_its_limit_on_classes(tmp_path):
    numbers = np.arange(20_002)
    data = {"x": np.sin(numbers), "y": numbers % 10_001}
    with pytest.raises(mptrain.InputError, match=r"10,001 classes.* up to 10,000"):
        mptrain.train(data=data, target="y", task="classify", workers=1, out=tmp_path)
