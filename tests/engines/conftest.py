import contextlib
import os

import jax
import pytest

from mptrain.engines.cpu import schedule
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.runtime.team import ProcessTeam, Team

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", not os.environ.get("MPTRAIN_THOROUGH"))


def pytest_collection_modifyitems(config, items):
    """XLA compiles each network for a second or so, which CI can afford only once for each."""

    def spared(item):
        return item.get_closest_marker("thorough") and item.callspec.params["make"] == "xla"

    if not os.environ.get("MPTRAIN_THOROUGH"):
        config.hook.pytest_deselected(items=list(filter(spared, items)))
        items[:] = [item for item in items if not spared(item)]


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
def cpu(team_of, monkeypatch):
    """Makes CPU engines, and checks afterwards that none wrote outside its arrays."""
    # Small networks must really be shared out, or no race could show.
    monkeypatch.setattr(schedule, "LEAST_STEP_WORK", 1)
    monkeypatch.setattr(schedule, "LEAST_STAGE_WORK", 1)
    engines = []

    def make(graph, recipe, workers=0, **options):
        engines.append(CpuEngine(graph, recipe, team_of(workers), **options))
        return engines[-1]

    yield make
    with contextlib.ExitStack() as stack:
        for engine in engines:
            stack.callback(engine.close)
        assert all(engine.guards_intact() for engine in engines)


@pytest.fixture
def xla():
    """Makes XLA engines: on a GPU if JAX has one."""
    from mptrain.engines.xla.devices import Devices
    from mptrain.engines.xla.engine import XlaEngine

    def make(graph, recipe, count=1, **options):
        if count > len(jax.local_devices()):
            pytest.skip(f"needs {count} GPUs, or JAX_PLATFORMS=cpu")
        return XlaEngine(graph, recipe, Devices(count, **options))

    return make


@pytest.fixture(params=["cpu", "xla"])
def make(request):
    """Makes engines of each kind in turn, from a graph and a recipe."""
    return request.getfixturevalue(request.param)
