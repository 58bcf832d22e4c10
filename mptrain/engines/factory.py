"""The one place where settings become workers and an engine."""

import logging
from dataclasses import dataclass, fields, replace

from msgspec.structs import asdict

from mptrain.engines.engine import Engine, TrainConfig
from mptrain.engines.mpi import LocalSGD, claim_gpus
from mptrain.errors import InputError, import_extra
from mptrain.net.graph import Graph
from mptrain.net.placement import devices_needed, named_devices, written_devices
from mptrain.runtime import target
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
    device_wire: str = "full"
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
        _check_placement(settings)


def _check_placement(settings: Settings) -> None:
    named = written_devices(asdict(settings))
    if named and settings.devices > 1:
        raise InputError(
            f"layer {next(iter(named))}: its device cannot go with --devices, "
            "which puts every layer on all of them"
        )
    # A rank must claim its GPUs before JAX looks for any, so its engine makes this check.
    if named and not settings.mpi:
        from mptrain.engines.xla.devices import check_devices

        check_devices(named)


def make_pool(options: EngineOptions) -> WorkerPool:
    """Call it before loading data, so that the workers start meanwhile."""
    if options.engine == "xla":
        return WorkerPool()
    if options.bfloat16 and not target.AVX512_BF16:
        log.warning("this CPU has no instructions for bfloat16, so the run uses float32")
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
    named = named_devices(graph.layers)
    if ranks and options.engine == "xla":
        claim_gpus(ranks, max(options.devices, devices_needed(named)))
    if ranks and config and options.sync_every:
        share = replace(config, batch_size=ceil_div(config.batch_size, ranks.size))
        return LocalSGD(make_engine(options, graph, share, pool), ranks, options.sync_every)
    if options.engine == "xla":
        return _xla_engine(options, graph, config)
    if named and config:
        log.warning("the layers' devices are ignored: only --engine xla places layers")
    from mptrain.engines.cpu.engine import CpuEngine

    bfloat16 = options.bfloat16 and target.AVX512_BF16
    return CpuEngine(graph, config, pool, options.profile, ranks=ranks, bfloat16=bfloat16)


def _xla_engine(options: EngineOptions, graph: Graph, config: TrainConfig | None) -> Engine:
    from mptrain.engines.xla.devices import Devices, Placement
    from mptrain.engines.xla.engine import XlaEngine
    from mptrain.engines.xla.placed import placed_engine

    if named_devices(graph.layers):
        placement = Placement(graph, options.bfloat16, options.device_wire == "half")
        log.info(f"XLA runs on {placement}")
        return placed_engine(graph, config, placement)
    split = WIDE_UNITS if options.split_dense else None
    devices = Devices(options.devices, split, options.bfloat16)
    log.info(f"XLA runs on {devices}")
    return XlaEngine(graph, config, devices)
