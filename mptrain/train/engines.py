"""The one place where settings become workers and an engine."""

from mptrain.engines.engine import Engine, Recipe
from mptrain.net.graph import Graph
from mptrain.runtime.cpus import parse_cpus, usable_cores
from mptrain.runtime.team import MOST_WORKERS, ProcessTeam, Team
from mptrain.train.settings import Settings


def make_team(settings: Settings) -> Team:
    """Call it before loading data, so that the workers start meanwhile."""
    cpus = parse_cpus(settings.cpus) if settings.cpus else []
    return ProcessTeam(settings.workers or min(len(cpus) or usable_cores(), MOST_WORKERS), cpus)


def make_engine(settings: Settings, graph: Graph, recipe: Recipe | None, team: Team) -> Engine:
    """With no recipe, the engine only infers."""
    from mptrain.engines.cpu.engine import CpuEngine

    return CpuEngine(graph, recipe, team, profile=settings.profile)
