import contextlib

import pytest

from mptrain.runtime.team import ProcessTeam, Team


@pytest.fixture(scope="package")
def team_of():
    """All tests share teams, as do the jobs of a sweep. 0 is the calling thread."""
    teams = {}

    def team_of(workers):
        if workers and not (workers in teams and teams[workers].ready):
            teams[workers] = ProcessTeam(workers)
        return teams[workers] if workers else Team()

    yield team_of
    for team in teams.values():
        team.close()


@pytest.fixture
def cpu(team_of):
    """Makes CPU engines, and checks afterwards that none wrote outside its arrays."""
    from mptrain.engines.cpu.engine import CpuEngine

    engines = []

    def make(graph, recipe, workers=0, **options):
        engines.append(CpuEngine(graph, recipe, team_of(workers), **options))
        return engines[-1]

    yield make
    with contextlib.ExitStack() as stack:
        for engine in engines:
            stack.callback(engine.close)
        assert all(engine.guards_intact() for engine in engines)


@pytest.fixture(params=["cpu"])
def make(request):
    """Makes engines of each kind in turn, from a graph and a recipe."""
    return request.getfixturevalue(request.param)
