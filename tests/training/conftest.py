import subprocess

import numpy as np
import pytest

from mptrain.cli.main import main
from tests.training.runs import MLP, SAMPLES, blobs, flags


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Paths of training, validation and test data."""
    folder = tmp_path_factory.mktemp("blobs")
    paths = {name: folder / f"{name}.npz" for name in ("data", "val", "test")}
    for seed, (path, count) in enumerate(zip(paths.values(), (SAMPLES, 91, 60), strict=True)):
        np.savez(path, **blobs(count, seed + 1))
    return paths


@pytest.fixture
def base(files):
    """The settings of a small run."""
    return {"data": files["data"], "net": MLP, "batch_size": 16, "optimizer": "adam", "lr": 0.005}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def command(capsys):
    """Runs a command in this process; keywords become flags."""

    def command(*words, **settings):
        capsys.readouterr()
        status = main([*map(str, words), *flags(**settings)])
        return subprocess.CompletedProcess(words, status, *capsys.readouterr())

    return command
