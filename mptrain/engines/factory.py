"""The one place where settings become workers and an engine."""

import logging
from dataclasses import replace

from msgspec.structs import asdict

from mptrain.engines.engine import Engine, TrainConfig
from mptrain.engines.mpi import LocalSGD, claim_gpus
from mptrain.errors import InputError, import_extra
from mptrain.net.graph import Graph
from mptrain.net.placement import devices_needed, named_devices, written_devices
from mptrain.runtime import target
from mptrain.runtime.cpus import default_workers, parse_cpus
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.pool import MAX_WORKERS, ProcessPool, WorkerPool
from mptrain.runtime.ranks import Ranks
from mptrain.settings.groups import ENGINE_ONLY, MachineSettings, NetworkSettings
from mptrain.settings.schema import flag

# With --split-dense, a layer of at least this many units is wide.
WIDE_UNITS = 1024
# Unless their number is given, further workers start only for a job that can use them.
EAGER_WORKERS = 4

log = logging.getLogger("mptrain")


def check_engine(machine: MachineSettings) -> None:
    """Raises InputError for what can be known to fail before any data is loaded."""
    plain = MachineSettings()
    for engine, keys in ENGINE_ONLY.items():
        for key in keys:
            if engine != machine.engine and getattr(machine, key) != getattr(plain, key):
                raise InputError(f"{flag(key)} needs --engine {engine}")
    if not machine.mpi and (machine.sync_every or machine.wire != plain.wire):
        raise InputError("--sync-every and --wire need --mpi")
    if machine.mpi and not machine.sync_every and machine.engine == "xla":
        raise InputError("--mpi with --engine xla needs --sync-every")
    if machine.engine == "xla":
        import_extra("jax", "xla")


def check_placement(machine: MachineSettings, network: NetworkSettings) -> None:
    """Raises InputError unless the devices that the layers name can be had."""
    named = written_devices(asdict(network)) if machine.engine == "xla" else {}
    if named and machine.devices > 1:
        raise InputError(
            f"layer {next(iter(named))}: its device cannot go with --devices, "
            "which puts every layer on all of them"
        )
    # A rank must claim its GPUs before JAX looks for any, so its engine makes this check.
    if named and not machine.mpi:
        from mptrain.engines.xla.devices import check_devices

        check_devices(named)


def make_pool(machine: MachineSettings) -> WorkerPool:
    """The workers. Call it before loading data, so that they start meanwhile."""
    if machine.engine == "xla":
        return WorkerPool()
    if machine.bfloat16 and not target.AVX512_BF16:
        log.warning("this CPU has no instructions for bfloat16, so the run uses float32")
    cpus = parse_cpus(machine.cpus) if machine.cpus else []
    if machine.workers or cpus:
        return ProcessPool(machine.workers or min(len(cpus), MAX_WORKERS), cpus)
    return ProcessPool(min(default_workers(), MAX_WORKERS), eager=EAGER_WORKERS)


def make_engine(
    machine: MachineSettings,
    graph: Graph,
    config: TrainConfig | None,
    pool: WorkerPool,
    ranks: Ranks | None = None,
) -> Engine:
    """An engine, which only infers if `config` is None. Only its `train` calls other ranks."""
    if ranks and ranks.size == 1:
        ranks = None
    named = named_devices(graph.layers)
    if ranks and machine.engine == "xla":
        claim_gpus(ranks, max(machine.devices, devices_needed(named)))
    if ranks and config and machine.sync_every:
        share = replace(config, batch_size=ceil_div(config.batch_size, ranks.size))
        return LocalSGD(make_engine(machine, graph, share, pool), ranks, machine.sync_every)
    if machine.engine == "xla":
        return _xla_engine(machine, graph, config)
    if named and config:
        log.warning("the layers' devices are ignored: only --engine xla places layers")
    from mptrain.engines.cpu.bfloat16 import checked_kernel
    from mptrain.engines.cpu.engine import CpuEngine
    from mptrain.engines.cpu.members.engine import MemberEngine
    from mptrain.engines.cpu.members.split import split_members

    bfloat16 = bool(machine.bfloat16 and config and target.AVX512_BF16 and checked_kernel())
    if config and not ranks and (members := split_members(graph, config)):
        return MemberEngine(graph, members, config, pool, machine.profile, bfloat16)
    int8 = bool(machine.int8)
    return CpuEngine(
        graph, config, pool, machine.profile, ranks=ranks, bfloat16=bfloat16, int8=int8
    )


def _xla_engine(machine: MachineSettings, graph: Graph, config: TrainConfig | None) -> Engine:
    from mptrain.engines.xla.devices import Devices, Placement
    from mptrain.engines.xla.engine import XlaEngine
    from mptrain.engines.xla.placed import placed_engine

    if named_devices(graph.layers):
        placement = Placement(graph, machine.bfloat16, machine.device_wire == "half")
        log.info(f"XLA runs on {placement}")
        return placed_engine(graph, config, placement)
    split = WIDE_UNITS if machine.split_dense else None
    devices = Devices(machine.devices, split, machine.bfloat16)
    log.info(f"XLA runs on {devices}")
    return XlaEngine(graph, config, devices)
