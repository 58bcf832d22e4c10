import contextlib

import jax
import pytest

from mptrain.engines.cpu import schedule
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.runtime.pool import ProcessPool, WorkerPool

jax.config.update("jax_num_cpu_devices", 2)
# Optimising takes most of XLA's time. Tests that want it ask for the fixture `optimised`.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def optimised():
    """Has XLA optimise its programs, as it does for users."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="package")
def pool_of():
    """All tests share pools, as do the jobs of a sweep. 0 is the calling thread."""
    pools = {}

    def pool_of(workers):
        if workers and not (workers in pools and pools[workers].ready):
            pools[workers] = ProcessPool(workers)
        return pools[workers] if workers else WorkerPool()

    yield pool_of
    for pool in pools.values():
        pool.close()


@pytest.fixture
def cpu(pool_of, monkeypatch):
    """Makes CPU engines, and checks afterwards that none wrote outside its arrays."""
    # Small networks must really be shared out, or no race could show.
    monkeypatch.setattr(schedule, "MIN_STEP_WORK", 1)
    monkeypatch.setattr(schedule, "MIN_STAGE_WORK", 1)
    engines = []

    def make(graph, config, workers=0, **options):
        engines.append(CpuEngine(graph, config, pool_of(workers), **options))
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

    def make(graph, config, count=1, **options):
        if count > len(jax.local_devices()):
            pytest.skip(f"needs {count} GPUs, or JAX_PLATFORMS=cpu")
        return XlaEngine(graph, config, Devices(count, **options))

    return make


@pytest.fixture(params=["cpu", "xla"])
def make(request):
    """Makes engines of each kind in turn, from a graph and a config."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def two_devices(monkeypatch):
    """Makes JAX's first two devices the only ones. Beside a single GPU, the second is the CPU."""
    from mptrain.engines.xla import devices

    found = jax.local_devices()[:2]
    if len(found) == 1:
        found.append(jax.local_devices(backend="cpu")[0])
    monkeypatch.setattr(devices, "local_devices", lambda: found)
    return found
