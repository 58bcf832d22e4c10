"""Habits from other tools get a message, and no silently worse model."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import mptrain
from tests.data.making import pixels, save_image
from tests.processes import run_python

X = np.random.default_rng(0).normal(size=(40, 3))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": (X, X[:, 0] > 0), "net": "dense:2 softmax"}, "softmax1: leave it out"),
        (
            {"data": {"a": X[:, 0], "b": X[:, 1]}, "target": "b", "net": "dense:1 relu"},
            "relu1: leave it out",
        ),
        ({"config": (X, X[:, 0])}, "data="),
        ({"data": (scipy.sparse.csr_array(X), X[:, 0])}, "not a dense array"),
    ],
)
def test_refusals(settings, cause, tmp_path):
    with pytest.raises(mptrain.InputError, match=cause):
        mptrain.train(**settings, workers=1, out=tmp_path)


@pytest.mark.parametrize(("shape", "warned"), [((3, 8, 8), True), ((8, 8, 3), False)])
def test_channels_first_is_warned_of(shape, warned, command):
    np.save("x.npy", pixels(4, *shape))
    command.run("train --data x.npy --epochs 0 --out run")
    assert ("N×C×H×W" in command.log) == warned


@pytest.fixture
def photos(command):
    Path("photos").mkdir()
    for seed in range(3):
        save_image(Path(f"photos/{seed}.png"), pixels(8, 8, 3, seed=seed))


def test_a_run_inside_its_data_folder_resumes(photos, command):
    command.run("train --data photos --epochs 1 --out photos/run")
    assert command.json("train --epochs 2 --out photos/run --resume")["samples"] == 6


def test_pack_writes_no_raw_bytes_under_another_formats_name(photos, command):
    command.refuses("pack photos --out x.npy", ".raw")
    assert not Path("x.npy").exists()


def test_results_are_utf8_in_any_locale(tmp_path):
    columns = {"größe": X[:, 0], "town": ["Zürich", "北京"] * 20}
    mptrain.train(data=columns, target="town", epochs=0, workers=1, out=tmp_path)
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    done = run_python("-m", "mptrain", "info", tmp_path, env=ascii_locale)
    assert (done.returncode, done.stderr) == (0, "")
    assert "größe" in done.stdout and "北京" in done.stdout
