"""The one place where settings become workers and an engine."""

import logging

from mptrain.engines.engine import Engine, Recipe
from mptrain.errors import InputError, import_extra
from mptrain.net.graph import Graph
from mptrain.runtime.cpus import parse_cpus, usable_cores
from mptrain.runtime.team import MOST_WORKERS, ProcessTeam, Team
from mptrain.train.settings import Settings, flag

# With --split-dense, a layer of at least this many units is wide.
WIDE_UNITS = 256
# The settings that mean something on one engine only.
ONLY_ON = {"cpu": ("cpus", "profile", "mpi"), "xla": ("devices", "split_dense", "bfloat16")}

log = logging.getLogger("mptrain")


def check_engine(settings: Settings) -> None:
    """Refuses what can be known to fail before any data is loaded."""
    plain = Settings()
    for engine, keys in ONLY_ON.items():
        for key in keys:
            if engine != settings.engine and getattr(settings, key) != getattr(plain, key):
                raise InputError(f"{flag(key)} needs --engine {engine}")
    if settings.engine == "xla":
        import_extra("jax", "xla")


def make_team(settings: Settings) -> Team:
    """Call it before loading data, so that the workers start meanwhile."""
    check_engine(settings)
    if settings.engine == "xla":
        return Team()
    cpus = parse_cpus(settings.cpus) if settings.cpus else []
    return ProcessTeam(settings.workers or min(len(cpus) or usable_cores(), MOST_WORKERS), cpus)


def make_engine(settings: Settings, graph: Graph, recipe: Recipe | None, team: Team) -> Engine:
    """With no recipe, the engine only infers."""
    if settings.engine == "xla":
        from mptrain.engines.xla.devices import Devices
        from mptrain.engines.xla.engine import XlaEngine

        split = WIDE_UNITS if settings.split_dense else None
        devices = Devices(settings.devices, split, settings.bfloat16)
        log.info(f"XLA runs on {devices}")
        return XlaEngine(graph, recipe, devices)
    from mptrain.engines.cpu.engine import CpuEngine

    return CpuEngine(graph, recipe, team, profile=settings.profile)
