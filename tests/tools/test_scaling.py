"""The model of scaling, on what can be counted."""

import numpy as np
import pytest

from mptrain.engines.cpu.buffers import Buffer
from mptrain.engines.cpu.stages import EVERYTHING, Access, Phase
from tools.benchmarks.scaling import model, predicted
from tools.benchmarks.scaling.crossing import crossing_bytes
from tools.benchmarks.scaling.timing import Yardstick
from tools.benchmarks.workloads import FASHION, Bench


def phase(buffer, write, rows_of):
    made = Phase([], barrier=True)
    for tid in range(4):
        made.touched[buffer][tid, write] = Access(buffer, write, rows_of(tid), EVERYTHING)
    return made


def test_bytes_cross_only_if_another_worker_has_them():
    values = Buffer(100, None)
    written = phase(values, True, lambda tid: range(2 * tid, 2 * tid + 2))
    own = phase(values, False, lambda tid: range(2 * tid, 2 * tid + 2))
    assert not crossing_bytes([written, own], 8, 4).any()
    # Each reads the others' six samples, and then takes its own two back from their caches.
    every = phase(values, False, lambda tid: range(8))
    np.testing.assert_allclose(crossing_bytes([written, every], 8, 4), [[6 * 400, 2 * 400]] * 4)


def test_a_step_waits_for_the_slowest_worker_in_each_interval(monkeypatch):
    monkeypatch.setattr(model, "UNEVENNESS", 0)
    monkeypatch.setattr(model, "BYTES_PER_SECOND", 1000)
    step = model.Step(np.array([[1.0, 4.0], [3.0, 2.0]]), np.array([[0, 0], [500, 500]]))
    parts = step.parts()
    assert (parts["work"], parts["imbalance"], parts["crossing"]) == (5, 2, 0.5)
    assert parts["barriers"] == pytest.approx(2 * model.BARRIER_SECONDS * 2**0.5)


def test_a_pretended_run_times_every_worker_in_every_interval(tmp_path):
    bench = Bench(tmp_path, tmp_path, 256, {}, None, [], 1, 0)
    images = np.random.default_rng(0).integers(256, size=(256, 28, 28, 1), dtype=np.uint8)
    np.savez(tmp_path / f"{FASHION.replace('/', '-')}-1.npz", x=images, y=np.arange(256) % 10)
    pool, samples = predicted.pretended_run(bench, "mlp-64", 4, Yardstick())
    assert (samples, pool.used) == (256, 4)
    assert pool.longest_step.seconds.shape == pool.longest_step.crossing.shape == (4, 2)
    assert pool.spent.keys() == set(model.PARTS)
