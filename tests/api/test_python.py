import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import mptrain
from tests.data.making import HEADER, orders

X = np.random.default_rng(0).normal(size=(200, 4))
Y = np.where(X[:, 0] + X[:, 1] > 0, "up", "down")
SMALL = {"data": (X, Y), "net": "dense:8 relu dense:2", "epochs": 1, "workers": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, mptrain.train(data=(X[50:], Y[50:]), val=(X[:50], Y[:50]), epochs=10, out=folder)


def test_arrays_in_and_out(run, capfd):
    folder, result = run
    model = mptrain.load(folder / "best.safetensors")
    chances = model.predict(X.tolist())
    assert (chances.shape, chances.dtype, model.classes) == ((200, 2), np.float32, ("down", "up"))
    assert (np.array(model.classes)[chances.argmax(1)] == Y).mean() > 0.95
    assert model.evaluate((X[:50], Y[:50]))["loss"] == pytest.approx(result["val_loss"], 0.05)
    assert model.predict(X, layer="relu1").shape == (200, 128)
    np.testing.assert_array_equal(mptrain.load(folder, workers=2).predict(X), chances)
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_columns_by_name(tmp_path):
    table = dict(zip(HEADER, zip(*orders(200), strict=True), strict=True))
    mptrain.train(data=table, target="label", drop=["day", "count"], epochs=15, out=tmp_path)
    model = mptrain.load(tmp_path)
    by_name = model.predict({"amount": ["1,500", "-900"], "kind": ["red", None]}, decimal="point")
    np.testing.assert_array_equal(by_name, model.predict([[2, 1500], [np.nan, -900]]))
    assert by_name.argmax(1).tolist() == [1, 0]


def test_errors_are_exceptions(run, tmp_path):
    for change, cause in [
        ({"epoch": 1}, "is it epochs"),
        ({"data": (X, Y[1:])}, "must be as many"),
        ({"data": [[1, 2], [3]]}, "not a regular array"),
        ({"data": (X, Y, Y)}, "a tuple of 3"),
        ({"data": None}, "--data is needed"),
        ({"val": (X, Y), "val_split": 0.1}, "cannot go together"),
        ({"out": run[0]}, "holds a run already"),
    ]:
        with pytest.raises(mptrain.InputError, match=cause):
            mptrain.train(**SMALL | {"out": tmp_path} | change)
    with pytest.raises(mptrain.RunError, match="diverged"):
        mptrain.train(data=(X, X), optimizer="sgd", lr=1e9, workers=1, out=tmp_path)
    for data, options in ((X[0], {}), (X[:0], {}), (None, {}), (X, {"decimals": "comma"})):
        with pytest.raises(mptrain.InputError):
            mptrain.load(run[0]).predict(data, **options)


def test_threads_train_side_by_side_and_share_a_model(run, tmp_path):
    model = mptrain.load(run[0])
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda name: mptrain.train(**SMALL, out=tmp_path / name), "abc")
        parts = list(pool.map(model.predict, np.split(X, 50)))
        assert len({result["train_loss"] for result in results}) == 1
    np.testing.assert_array_equal(np.concatenate(parts), model.predict(X))


def test_a_few_rows_start_no_process(run, monkeypatch):
    expected = mptrain.load(run[0]).predict(X)  # Compiles whatever is missing.
    monkeypatch.setattr(subprocess, "Popen", None)
    np.testing.assert_array_equal(mptrain.load(run[0]).predict(X[:3]), expected[:3])


SCRIPT = """
import numpy, mptrain
print("started")
x = numpy.arange(40.0).reshape(20, 2)
mptrain.train(data=(x, x[:, 0] > 20), epochs=1, workers=2, out="run")
print(mptrain.load("run").predict(x).shape)
"""


@pytest.mark.parametrize("source", ["script.py", "-"])
def test_a_script_needs_no_guard_and_no_file(source, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, source],
        input=SCRIPT,
        text=True,
        capture_output=True,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(mptrain.__file__).parents[1])},
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n(20, 2)\n", "")


@pytest.mark.slow
def test_nothing_leaks_over_many_calls(tmp_path):
    process = psutil.Process()

    def calls(count):
        for call in range(count):
            workers = 2 if call % 20 == 0 else 1
            mptrain.train(**SMALL | {"workers": workers}, out=tmp_path, overwrite=True)
            mptrain.load(tmp_path).predict(X)
            with pytest.raises(mptrain.InputError):
                mptrain.train(**SMALL | {"net": "dense:3"}, out=tmp_path, overwrite=True)
        gc.collect()
        segments = sum(m.path.startswith("/dev/shm") for m in process.memory_maps(grouped=False))
        held = (process.num_fds(), threading.active_count(), len(process.children()), segments)
        return np.array(held), process.memory_info().rss

    held, memory = calls(3)
    held_after, memory_after = calls(30)
    assert (held_after <= held).all() and memory_after - memory < 2**24
