import pytest

from mptrain.runtime.pool import ProcessPool, WorkerPool


@pytest.fixture(scope="package")
def pools():
    """One, two and three workers."""
    with ProcessPool(2) as two, ProcessPool(3) as three:
        yield [WorkerPool(), two, three]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
