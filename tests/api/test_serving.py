"""A few rows, and the ONNX graph of raw columns, against the general path of `predict`."""

import datetime
import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pandas
import pytest

import mptrain
from mptrain.api import predictor
from mptrain.cli.main import main
from tests.data.making import as_polars
from tests.export.test_onnx import session_of
from tests.processes import alive, wait_until, workers_of


def drawn(count, seed):
    random = np.random.default_rng(seed)
    minutes = random.integers(0, 3 * 525_600, count).astype("timedelta64[m]")
    frame = pandas.DataFrame(
        {
            "size": random.lognormal(0, 1, count).round(3),
            "km/h": random.choice([-999, 3, 5, 8, 13, 21], count),
            "colour": random.choice(["red", "Dark Green", "é", "NA"], count),
            "shop": random.integers(100, 130, count),
            "output": random.random(count) < 0.5,
            "when": (np.datetime64("1999-06-01T00:00:00") + minutes).astype(str),
            "wait": [f"{n // 60}:{n % 60:02}" for n in random.integers(0, 1440, count)],
            "note": [" ".join(random.choice(list("abcdefgh"), 6)) for _ in range(count)],
        }
    )
    frame["y"] = np.log(frame["size"]) + frame["shop"] % 3 + minutes.astype(int) % 1440 / 700
    for name in ("size", "when", "wait"):
        frame.loc[random.random(count) < 0.1, name] = None
    return frame


NEW = drawn(60, 1)
NEW.loc[:3, "colour"] = ["RED", " red", "dark green", "mauve"]
NEW.loc[:3, "when"] = [
    "2000-02-29",
    "2001-01-31 23:59",
    "1969-12-31T01:02:03.5",
    "2000-03-01",
]
NEW.loc[:1, "size"] = [1e20, -5.0]
NEW.loc[4, "shop"] = 7
SETTINGS = {
    "rich": {"drop": "note,wait"},
    "plain": {"drop": "note,wait", "net": "dense:16 relu dense:1"},
    "times": {"drop": "note"},
    "text": {"drop": "wait", "text": "note"},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    common = {"data": drawn(400, 0), "target": "y", "categorical": "shop", "missing": "-999"}
    for name, settings in SETTINGS.items():
        mptrain.train(**common, **settings, epochs=3, workers=1, out=folder / name)
    return folder


def general(model, data):
    """Any option leads to the general path."""
    return model.predict(data, skip_bad=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rich", "plain", "text"])
def test_a_few_rows_get_the_same_bits_without_the_general_path(name, runs, monkeypatch):
    model = mptrain.load(runs / name)
    frame = NEW[NEW["km/h"] > 0]
    dated = frame[4:9].assign(when=pandas.to_datetime(frame["when"][4:9]), output=False)
    forms = [frame[start : start + 1].to_dict("list") for start in range(len(frame))]
    forms += [frame[:16], dated, as_polars(dated), dated.to_dict("records")]
    forms += [{key: own.to_numpy() for key, own in dated.items()}, frame.iloc[5].to_dict()]
    forms.append(forms[6] | {"size": ["1.250"], "when": [datetime.date(2000, 5, 6)]})
    if name != "text":
        forms.append(np.array([[1.5, np.nan, -1, 29, 1, 11_000.25], [np.nan] * 6]))
    expected = [general(model, form) for form in forms]
    monkeypatch.setattr(predictor, "predict", None)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(pickle.loads(pickle.dumps(model)).predict, forms))
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


@pytest.mark.slow
def test_odd_cells_get_the_general_answer_or_message(runs, caplog):
    model = mptrain.load(runs / "rich")
    row = NEW[5:6].to_dict("list") | {"km/h": [3]}
    for odd in ({"km/h": [-999]}, {"size": ["$1,200.5"]}, {"when": ["Jan 5, 2000"]}):
        np.testing.assert_array_equal(model.predict(row | odd), general(model, row | odd))
    for odd, cause in [
        ({"size": [np.inf]}, "'size'.*infinite"),
        ({"size": [True]}, "'size'.*not a number"),
        ({"when": ["2000-02-30"]}, "'when'.*not a date"),
        ({"note": ["a", "b"]}, "all of one length"),
    ]:
        with pytest.raises(mptrain.InputError, match=cause):
            model.predict(row | odd)
    for _ in range(2):
        model.predict(row | {"colour": ["mauve"]})
    assert caplog.text.count("unseen category in 1 of 1 rows: 'mauve'") == 2


def test_a_float_is_not_read_with_the_decimal_comma_of_training(tmp_path):
    lines = [f"{n * 7 % 50},5;{n * 7 % 50}" for n in range(50)]
    (tmp_path / "t.csv").write_text("\n".join(["x;y", *lines]))
    run = {"net": "dense:1", "epochs": 1, "workers": 1, "out": tmp_path / "run"}
    mptrain.train(data=tmp_path / "t.csv", target="y", **run)
    model = mptrain.load(run["out"])
    assert general(model, {"x": [1.234]}) == general(model, np.array([[1.234]]))


def test_one_sample_of_an_array(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(20, 6, 5, 3), dtype=np.uint8)
    for name, x in (("bytes", images), ("floats", images[:, 0, :, 0] / 99)):
        mptrain.train(data=(x, np.arange(20) % 3), epochs=1, workers=1, out=tmp_path / name)
        model = mptrain.load(tmp_path / name)
        expected = [general(model, x[row : row + 1]) for row in range(3)]
        with monkeypatch.context() as patch:
            patch.setattr(predictor, "predict", None)
            found = [model.predict(x[row : row + 1]) for row in range(3)]
        np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_workers_stay_until_the_model_is_closed_or_dropped(runs):
    expected = mptrain.load(runs / "rich").predict(NEW)
    others = set(workers_of(os.getpid()))

    def workers_after_a_call():
        np.testing.assert_array_equal(model.predict(NEW), expected)
        return set(workers_of(os.getpid())) - others

    with mptrain.load(runs / "rich", workers=2) as model:
        first = workers_after_a_call()
        if not (child := os.fork()):
            os._exit(0 if (model.predict(NEW) == expected).all() and not model.close() else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert len(first) == 2 and workers_after_a_call() == first
    assert not any(map(alive, first))

    victim = workers_after_a_call().pop()
    victim.kill()
    wait_until(lambda: not alive(victim))
    with pytest.raises(mptrain.RunError, match="worker"):
        model.predict(NEW)
    last = workers_after_a_call()
    model = None
    gc.collect()
    assert len(last) == 2 and not any(map(alive, last))


def exported(run, path, frame):
    assert main(["export", str(run), "--raw-columns", "--out", str(path)]) == 0
    session = session_of(onnx.load(path))
    feed = {}
    for end in session.get_inputs():
        cells = frame[end.name]
        is_text = end.type == "tensor(string)"
        feed[end.name] = np.array(list(map(str, cells))) if is_text else cells.to_numpy(float)
    return session.run(None, feed)[0]


@pytest.mark.parametrize("name", ["rich", "plain", "times"])
def test_onnx_takes_raw_columns(name, runs, tmp_path):
    expected = mptrain.load(runs / name).predict(NEW)
    found = exported(runs / name, tmp_path / "m.onnx", NEW)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, strict=True)
    found = exported(runs / name, tmp_path / "m.onnx", NEW[:2].assign(when=["31/01/2000", ""]))
    assert np.isnan(found[:, 0]).tolist() == [True, False]


def test_onnx_names_the_column_that_it_cannot_express(runs, command):
    command.refuses(f"export {runs / 'text'} --raw-columns --out m.onnx", "free text of 'note'")
    assert not os.path.exists("m.onnx")
