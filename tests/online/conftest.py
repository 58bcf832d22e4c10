import pytest

from mptrain.runtime.team import ProcessTeam, Team


@pytest.fixture(scope="package")
def teams():
    """One, two and three workers."""
    with ProcessTeam(2) as two, ProcessTeam(3) as three:
        yield [Team(), two, three]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
