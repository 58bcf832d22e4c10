"""How many workers a job gets, and the schedules that only many workers have."""

import math

import pytest

from mptrain.engines.cpu import sizing
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.cpu.gemm import transposes
from mptrain.engines.engine import TrainConfig
from mptrain.runtime.pool import WorkerPool
from mptrain.runtime.target import LANES
from tests.engines import checks
from tests.engines.networks import simple
from tests.engines.test_updates import OPTIMIZERS
from tests.engines.test_workers import check_workers

MLP = simple("28x28x1", "dense:256 relu dense:10", batch_size=64)
CONVNET = simple(
    "8x8x3",
    "conv:40:3 batchnorm relu maxpool:2 conv:33:2:2 batchnorm relu dense:130 tanh dense:5",
    batch_size=40,
)


def listings(graph, batch_size, workers):
    """Each worker's lines in a program that is only planned."""
    pool = WorkerPool()
    pool.workers = workers
    text = CpuEngine(graph, TrainConfig(batch_size=batch_size), pool).dump()
    return [listing.splitlines()[1:] for listing in text.split("worker ")[1:]]


@pytest.fixture
def one_cache(monkeypatch):
    monkeypatch.setattr(sizing, "_meeting_cost", lambda: 1)


def test_a_job_stops_taking_workers_as_cores_are_added(one_cache):
    assert [len(listings(MLP.graph, 1, cores)) for cores in (1, 2, 3, 8, 64)] == [1, 2, 3, 4, 4]
    assert [len(listings(MLP.graph, 64, cores)) for cores in (2, 12, 64)] == [2, 12, 16]


def test_a_short_run_and_a_small_inference_set_up_few_workers():
    lengths = (100, 60_000, 6_000_000, math.inf)
    configs = [TrainConfig(batch_size=64, samples=samples) for samples in lengths]
    assert [sizing.run_workers(MLP.graph, config, 48) for config in configs] == [2, 8, 48, 48]
    assert [sizing.inference_workers(work, 48) for work in (1e3, 1e9, 1e12)] == [2, 4, 48]
    assert sizing.inference_workers(1e12, 1) == 1


def test_workers_under_several_caches_need_more_work(monkeypatch):
    monkeypatch.setattr(sizing, "_meeting_cost", lambda: sizing.FAR_COST)
    assert [sizing.training_workers(work, 64) for work in (1e6, 4e7, 1e10)] == [1, 8, 64]


@pytest.mark.parametrize(("batch_size", "barriers"), [(1, 1), (64, 2)])
def test_a_wide_layer_keeps_its_weights_with_their_workers(one_cache, batch_size, barriers):
    """If any of them changed hands, a step would have to wait for the one before."""
    for workers in (2, 4, 16):
        first, *_ = listings(MLP.graph, batch_size, workers)
        assert sum("barrier" in line for line in first) == barriers


def test_no_worker_has_all_the_small_stages(one_cache, cpu, monkeypatch):
    monkeypatch.setattr(transposes, "MAX_REPEATED_WEIGHTS", 0)
    workers = listings(CONVNET.graph, 40, 7)

    def count(*words):
        return sum(any(all(word in line for word in words) for line in own) for own in workers)

    assert count("batchnorm1 forward", "total_moments") == 3
    assert count("conv4.weight transpose", "tensor-parallel") > 1
    assert count("batchnorm", "update") >= 3  # Its 40 channels may be only three vectors.


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_up_to_33_workers_change_no_bit(one_cache, cpu, monkeypatch, optimizer):
    """Past a few workers, transposes are shared and a wide layer's panels are narrower."""
    monkeypatch.setattr(transposes, "MAX_REPEATED_WEIGHTS", 0)
    monkeypatch.setattr(sizing, "MIN_PANEL", LANES)
    assert sizing.narrow_layouts(CONVNET.graph, TrainConfig(batch_size=40), 33).keys() == {"dense7"}
    case = CONVNET._replace(rate=0.01)
    work = checks.training_inputs(case, None, OPTIMIZERS[optimizer])
    check_workers(cpu, case, (1, 2, 7, 16, 33), *work)
