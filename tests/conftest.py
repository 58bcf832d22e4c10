import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.commands import command  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    """A run with -n needs nearly every kernel, and they compile sooner together than one by one."""
    if session.config.getoption("numprocesses"):
        command = [sys.executable, "-m", "tests.compile_kernels"]
        subprocess.run(command, cwd=session.config.rootpath, check=True)


def pytest_collection_finish():
    """Keeps the garbage collector from walking through PyTorch, JAX and the tests again."""
    gc.freeze()


def pytest_itemcollected(item):
    # XLA compiles each network for about a second.
    if item.get_closest_marker("slow_on_xla") and item.callspec.params["make"] == "xla":
        item.add_marker("slow")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MPTRAIN_DATA"):
        pytest.skip("needs the real data sets: set MPTRAIN_DATA to their folder")
    return Path(os.environ["MPTRAIN_DATA"])


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """The path of a tiny ResNet's checkpoint."""
    from tests.data.images.making import write_resnet

    return write_resnet(tmp_path_factory.mktemp("backbone") / "tiny.safetensors")
