import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import ReadOptions
from mptrain.net.schedules import Schedule
from mptrain.training.sampler import BatchSampler
from tests.training.runs import column, run

# Of the share done, for a fall by 10 in 4 stages.
FORMULAS = {
    "const": lambda p: 1,
    "cosine": lambda p: (1 + math.cos(math.pi * p)) / 2,
    "linear": lambda p: (1 - p) + p / 10,
    "exp": lambda p: 10**-p,
    "dexp": lambda p: 10 ** -(math.floor(4 * p) / 3),
}


@pytest.mark.parametrize("curve", FORMULAS)
def test_the_rate_follows_the_run_across_a_resume(curve, base, out):
    shape = {"schedule": curve, "schedule_factor": 10, "schedule_stages": 4, "warmup": 4}
    hooks = {"on_block": lambda block: "pruned" if block.block == 3 else None}
    run(hooks, **base | shape, blocks=8, block_size=32, out=out)
    run(resume=True, out=out)
    lasts = range(1, 16, 2)
    rates = [0.005 * FORMULAS[curve](step / 16) * min(1, (step + 1) / 4) for step in lasts]
    np.testing.assert_allclose(column(out, "lr")[1:], rates)


def test_a_warmup_below_1_is_a_share_of_the_run():
    assert list(Schedule(warmup=0.5).scales(np.arange(6), 8)) == [0.25, 0.5, 0.75, 1, 1, 1]


@pytest.mark.parametrize("curve", FORMULAS)
def test_an_endless_run_keeps_its_rate(curve):
    assert list(Schedule(curve, warmup=0.05).scales(np.array([0, 10**9]), math.inf)) == [1, 1]


@given(st.integers(1, 60), st.integers(1, 70), st.data())
def test_every_epoch_has_every_sample_once_however_its_steps_are_cut(count, step_size, data):
    dataset = load_dataset(np.zeros((count, 2), np.float32), ReadOptions())
    sampler = BatchSampler(dataset, step_size, 0, True)
    steps = range(3 * sampler.epoch_steps)
    whole = sampler.ids(steps)
    assert (np.sort(whole.reshape(3, count)) == np.arange(3 * count).reshape(3, count)).all()
    start = data.draw(st.sampled_from(steps))
    part = range(start, data.draw(st.integers(start + 1, len(steps))))
    samples = whole[sampler.position(part.start) : sampler.position(part.stop)]
    assert list(sampler.ids(part)) == list(samples)
    assert sampler.counts(part).sum() == len(samples)
    assert sampler.steps_for(sampler.position(start)) == start
