"""The one place where settings become workers and an engine."""

import logging
from dataclasses import replace

from mptrain.engines.engine import Engine, TrainConfig
from mptrain.engines.mpi import LocalSGD
from mptrain.errors import InputError, import_extra
from mptrain.net.graph import Graph
from mptrain.runtime.cpus import parse_cpus, usable_cores
from mptrain.runtime.pool import MAX_WORKERS, ProcessPool, WorkerPool
from mptrain.runtime.ranks import Ranks
from mptrain.train.settings import Settings, flag

# With --split-dense, a layer of at least this many units is wide.
WIDE_UNITS = 1024
# The settings that mean something on one engine only.
ONLY_ON = {"cpu": ("cpus", "profile"), "xla": ("devices", "split_dense", "bfloat16")}

log = logging.getLogger("mptrain")


def check_engine(settings: Settings) -> None:
    """Refuses what can be known to fail before any data is loaded."""
    plain = Settings()
    for engine, keys in ONLY_ON.items():
        for key in keys:
            if engine != settings.engine and getattr(settings, key) != getattr(plain, key):
                raise InputError(f"{flag(key)} needs --engine {engine}")
    if not settings.mpi and (settings.sync_every or settings.wire != plain.wire):
        raise InputError("--sync-every and --wire need --mpi")
    if settings.mpi and not settings.sync_every:
        if settings.engine == "xla":
            raise InputError("--mpi with --engine xla needs --sync-every")
        if settings.skip_below is not None:
            raise InputError("--mpi with --skip-below needs --sync-every")
    if settings.engine == "xla":
        import_extra("jax", "xla")


def make_pool(settings: Settings) -> WorkerPool:
    """Call it before loading data, so that the workers start meanwhile."""
    check_engine(settings)
    if settings.engine == "xla":
        return WorkerPool()
    cpus = parse_cpus(settings.cpus) if settings.cpus else []
    return ProcessPool(settings.workers or min(len(cpus) or usable_cores(), MAX_WORKERS), cpus)


def make_engine(
    settings: Settings,
    graph: Graph,
    config: TrainConfig | None,
    pool: WorkerPool,
    ranks: Ranks | None = None,
) -> Engine:
    """With no recipe, the engine only infers. Of its methods, only `train` calls other ranks."""
    if ranks and ranks.size == 1:
        ranks = None
    if ranks and config and settings.sync_every:
        share = replace(config, batch_size=-(-config.batch_size // ranks.size))
        return LocalSGD(make_engine(settings, graph, share, pool), ranks, settings.sync_every)
    if settings.engine == "xla":
        from mptrain.engines.xla.devices import Devices
        from mptrain.engines.xla.engine import XlaEngine

        split = WIDE_UNITS if settings.split_dense else None
        devices = Devices(settings.devices, split, settings.bfloat16)
        log.info(f"XLA runs on {devices}")
        return XlaEngine(graph, config, devices)
    from mptrain.engines.cpu.engine import CpuEngine

    return CpuEngine(graph, config, pool, profile=settings.profile, ranks=ranks)
