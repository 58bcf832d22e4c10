import os
import subprocess

import numpy as np
import pytest

from mptrain.cli.main import main
from tests.sweep.support import performers_of, shared, words
from tests.training.runs import blobs


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "blobs.npz"
    np.savez(path, **blobs(128, 1))
    return path


@pytest.fixture
def text(tmp_path):
    """Examples for `online` that only the cross of their two groups can fit."""
    values = np.random.default_rng(0).normal(size=(300, 2))
    path = tmp_path / "examples.vw"
    path.write_text("".join(f"{u * v:.3f} |a u:{u:.3f} |b v:{v:.3f}\n" for u, v in values))
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "sweep"


@pytest.fixture
def command(capsys):
    """Runs a command in this process, which must leave no performer."""

    def command(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        assert not performers_of(os.getpid())
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return command


@pytest.fixture
def sweep(command, out, data):
    """A sweep of small networks into `out`; keywords change what its jobs share."""
    return lambda *own, **more: command(*words(out, *own, **shared(data) | more))
