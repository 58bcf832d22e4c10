"""The one place where settings become workers and an engine."""

import logging
from dataclasses import dataclass, fields, replace

from mptrain.engines.engine import Engine, TrainConfig
from mptrain.engines.mpi import LocalSGD, claim_gpus
from mptrain.errors import InputError, import_extra
from mptrain.net.graph import Graph
from mptrain.runtime.cpus import parse_cpus, usable_cores
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.pool import MAX_WORKERS, ProcessPool, WorkerPool
from mptrain.runtime.ranks import Ranks
from mptrain.settings.schema import ENGINE_ONLY, Settings, flag

# With --split-dense, a layer of at least this many units is wide.
WIDE_UNITS = 1024

log = logging.getLogger("mptrain")


@dataclass(frozen=True)
class EngineOptions:
    """The settings that choose the workers and the engine, under the same names."""

    engine: str = "cpu"
    workers: int | None = None
    cpus: str | None = None
    profile: bool = False
    devices: int = 1
    split_dense: bool = False
    bfloat16: bool = False
    sync_every: int | None = None


def engine_options(settings: Settings) -> EngineOptions:
    """Raises InputError for what can be known to fail before any data is loaded."""
    check_engine(settings)
    return EngineOptions(**{f.name: getattr(settings, f.name) for f in fields(EngineOptions)})


def check_engine(settings: Settings) -> None:
    plain = Settings()
    for engine, keys in ENGINE_ONLY.items():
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


def make_pool(options: EngineOptions) -> WorkerPool:
    """Call it before loading data, so that the workers start meanwhile."""
    if options.engine == "xla":
        return WorkerPool()
    cpus = parse_cpus(options.cpus) if options.cpus else []
    return ProcessPool(options.workers or min(len(cpus) or usable_cores(), MAX_WORKERS), cpus)


def make_engine(
    options: EngineOptions,
    graph: Graph,
    config: TrainConfig | None,
    pool: WorkerPool,
    ranks: Ranks | None = None,
) -> Engine:
    """With no recipe, the engine only infers. Of its methods, only `train` calls other ranks."""
    if ranks and ranks.size == 1:
        ranks = None
    if ranks and options.engine == "xla":
        claim_gpus(ranks, options.devices)
    if ranks and config and options.sync_every:
        share = replace(config, batch_size=ceil_div(config.batch_size, ranks.size))
        return LocalSGD(make_engine(options, graph, share, pool), ranks, options.sync_every)
    if options.engine == "xla":
        from mptrain.engines.xla.devices import Devices
        from mptrain.engines.xla.engine import XlaEngine

        split = WIDE_UNITS if options.split_dense else None
        devices = Devices(options.devices, split, options.bfloat16)
        log.info(f"XLA runs on {devices}")
        return XlaEngine(graph, config, devices)
    from mptrain.engines.cpu.engine import CpuEngine

    return CpuEngine(graph, config, pool, profile=options.profile, ranks=ranks)
