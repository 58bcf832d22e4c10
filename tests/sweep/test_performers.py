import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mptrain.runtime.gpus import find_gpus
from mptrain.sweep.jobs.job import JobFactory
from mptrain.sweep.performers import machine, sizing
from mptrain.sweep.performers.local import LocalPerformer
from mptrain.sweep.performers.machine import Machine
from mptrain.sweep.performers.sizing import create_performers, widths
from tests.processes import linux_only
from tests.sweep.support import cells, performers_of, shared


@pytest.mark.parametrize(
    ("jobs", "most", "performers", "workers", "expected"),
    [
        (100, 99, None, None, [1] * 8),
        (3, 99, None, None, [3, 3, 2]),
        (1, 99, None, None, [8]),
        (100, 99, 2, None, [4, 4]),
        (100, 99, None, 3, [3, 3]),
        (100, 99, 3, 5, [5, 5, 5]),
        (100, 99, 10, None, [1] * 10),
        (100, 2, None, None, [4, 4]),
        (100, 0, None, 16, [16]),
    ],
)
def test_how_eight_cores_are_shared(jobs, most, performers, workers, expected):
    assert widths(jobs, 8, most, performers, workers) == expected


@given(st.integers(1, 300), st.integers(1, 200), st.integers(0, 300))
def test_by_default_each_core_is_used_once(jobs, cores, most):
    chosen = widths(jobs, cores, most, None, None)
    assert sum(chosen) == cores and len(chosen) <= jobs and min(chosen) >= 1


def test_gpus_are_shared_out(data, monkeypatch):
    monkeypatch.setattr(sizing, "find_gpus", lambda: ["4", "5", "6", "7"])
    monkeypatch.setattr(sizing, "usable_cores", lambda: 6)

    def created(varied, *flags, **more):
        jobs = JobFactory("train", {"data": data, "engine": "xla", **more}).make_all(varied)
        return [
            ",".join(one.gpus) or one.workers for one in create_performers(jobs, Machine(), *flags)
        ]

    seeds = [{"seed": seed} for seed in range(9)]
    assert created(seeds) == ["4", "5", "6", "7"]
    assert created(seeds, devices=2) == ["4,5", "6,7"]
    assert created(seeds, 1) == ["4"]
    assert created(seeds, None, None, True) == ["4", "5", "6", "7", 1, 1]
    assert created([{"engine": "cpu"}, {"engine": "xla"}]) == ["4", 5]


def test_jax_is_asked_for_its_gpus(tmp_path, monkeypatch):
    (tmp_path / "jax.py").write_text(
        "import types\nlocal_devices = lambda: [types.SimpleNamespace(platform='gpu')] * 2\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert find_gpus() == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    assert find_gpus() == ["3", "1"]


@pytest.mark.slow
@linux_only
def test_mixed_jobs_record_their_engines(sweep, out, monkeypatch):
    """The GPU is make-believe, so its performer runs XLA on the CPU."""
    monkeypatch.setattr(sizing, "find_gpus", lambda: ["0"])
    both = threading.Barrier(2, timeout=120)
    perform = LocalPerformer.perform
    told = {}

    def in_step(performer, *arguments):
        both.wait()
        outcome = perform(performer, *arguments)
        told.update({p.pid: " ".join(p.cmdline()) for p in performers_of(os.getpid())})
        return outcome

    monkeypatch.setattr(LocalPerformer, "perform", in_step)
    done = sweep("--grid", "seed=0,1", "--mix-engines", engine="xla")
    assert done.returncode == 0, done.stderr
    assert sorted(cells(out, "performer", "engine")) == [("cpu0", "cpu"), ("gpu0", "xla")]
    assert sum('"CUDA_VISIBLE_DEVICES": "0"' in line for line in told.values()) == 1
    for job, engine in cells(out, "job", "engine"):
        assert f'engine = "{engine}"' in (out / job / "config.toml").read_text()


def test_little_memory_means_fewer_performers(data, monkeypatch):
    monkeypatch.setattr(sizing, "usable_memory", lambda: 250 * 2**20)
    monkeypatch.setattr(sizing, "usable_cores", lambda: 8)
    jobs = JobFactory("train", shared(data)).make_all({"seed": seed} for seed in range(9))
    assert [performer.workers for performer in create_performers(jobs, Machine())] == [4, 4]


def test_jobs_that_do_not_fit_together_take_turns(sweep, out, monkeypatch):
    monkeypatch.setattr(machine, "usable_memory", lambda: 200_000)
    reserve = Machine.reserve
    beside = []

    def watched(self, who, size, stopping):
        reserve(self, who, size, stopping)
        beside.append((len(self._reserved), 100_000 < size < 200_000))

    monkeypatch.setattr(Machine, "reserve", watched)
    assert sweep("--grid", "seed=0,1,2,3", "--performers", 2, epochs=20).returncode == 0
    assert beside == [(1, True)] * 4
