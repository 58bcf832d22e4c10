"""An ensemble whose members train apart must train as it does with all of them together."""

import contextlib

import numpy as np
import pytest

from mptrain.engines.cpu.members import program
from mptrain.engines.cpu.members.engine import MemberEngine
from mptrain.engines.cpu.members.program import Teams
from mptrain.engines.cpu.members.split import split_members
from mptrain.engines.engine import TrainConfig
from mptrain.net.optimizer import Optimizer
from mptrain.training.averaging import WeightAverage
from tests.engines import checks
from tests.engines.networks import Case, network

ADAMW = Optimizer("adamw", 0.9, weight_decay=0.1)
TABLE = {
    "x": "data:shape=1x1x9",
    "numbers": "slice:0:4",
    "ids": "slice:4:6:inputs=x",
    "curves": "piecewise:4:8:members=4:inputs=numbers",
    "dropped": "dropout:0.3",
    "categories": "embedding:3:5:members=4:inputs=ids",
    "hidden": "member_dense:21:4:inputs=numbers,dropped,categories:max_norm=1.5",
    "bent": "gelu",
    "members": "member_dense:3",
}
BAGGED = {
    "fold": "slice:8:9:inputs=x",
    "learners": "in_fold:inputs=members,fold",
    "mean": "ensemble:inputs=members,fold",
    "scaled": "dense:3:lr_scale=0",
    "y": "data:array=y:shape=1x1x3",
    "cost": "cross_entropy:inputs=scaled,y,learners",
}
PLAIN = {
    "units": "conv:3:1:lr_scale=0",
    "mean": "ensemble",
    "y": "data:array=y:shape=1x1x3",
    "cost": "squared_error:inputs=mean,y,units:coefficient=0.5",
}
CASES = {
    name: Case(network(**TABLE, **ending), batch_size=19, rate=0.01, floats=True)
    for name, ending in {"bagged": BAGGED, "plain": PLAIN}.items()
}


def inputs_of(case, **settings):
    config, samples, plan = checks.training_inputs(case, optimizer=ADAMW, **settings)
    values = samples.arrays["x"][:, 0, 0]
    random = np.random.default_rng(1)
    values[:, 4:6] = random.integers(3, size=(len(values), 2))
    values[:, 8] = random.integers(-1, 12, len(values))
    return config, samples, plan


@pytest.fixture
def apart(cpu, pool_of, monkeypatch):
    """Makes engines in which even a small job is cut into chunks, and shared by teams."""
    monkeypatch.setattr(program, "MIN_CHUNK_WORK", 1)
    engines = []

    def make(graph, config, workers=0):
        members = split_members(graph, config)
        engines.append(MemberEngine(graph, members, config, pool_of(workers)))
        return stack.enter_context(contextlib.closing(engines[-1]))

    with contextlib.ExitStack() as stack:
        yield make
        assert all(engine.guards_intact() for engine in engines)


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_members_train_as_in_pytorch(apart, name, accumulate):
    case = CASES[name]
    config, samples, plan = inputs_of(case, accumulate=accumulate)
    engine = apart(case.graph, config)
    checks.check_training(engine, case, config, samples, plan, 20 * checks.ROUNDING)
    checks.check_inference(engine, case.graph, samples, [case.graph.output])


def test_workers_and_teams_change_no_bit_of_the_weights_or_their_average(apart):
    case = CASES["bagged"]
    config, samples, plan = inputs_of(case)
    plan = plan._replace(averaging=np.array([1, 0, 0.3, 0.2]))
    start = checks.start_for(case.graph)
    engines = [apart(case.graph, config, workers) for workers in (1, 2, 7, 16, 33)]
    assert [engine.queue.teams for engine in engines] == [(1, 1), (2, 1), (3, 2), (4, 4), (4, 8)]
    first, *others = (checks.run(engine, start, samples, plan) for engine in engines)
    for engine, other in zip(engines[1:], others, strict=True):
        checks.assert_same_bits(other, first)
        np.testing.assert_equal(engine.get_average(), engines[0].get_average())


def test_the_workers_average_as_the_parent_would(apart):
    case = CASES["plain"]
    config, samples, _ = inputs_of(case)
    rows = samples.rows[:60]
    plan = checks.plan_for(60, 5, case.rate)
    average = WeightAverage(horizon=24)
    engine = apart(case.graph, config)
    start = checks.start_for(case.graph)
    whole = plan._replace(averaging=average.rates(range(12), is_empty=True))
    checks.run(engine, start, samples._replace(rows=rows), whole)
    kept = engine.get_average()
    engine.set_state(start)
    for step in range(0, 12, average.period):
        some = slice(step, step + average.period)
        part = plan._replace(
            counts=plan.counts[some], rates=plan.rates[some], position=plan.position + 5 * step
        )
        engine.train(samples._replace(rows=rows[5 * some.start : 5 * some.stop]), part)
        average.add(engine.get_state().tensors, some.stop)
    np.testing.assert_equal(kept, average.tensors)


@pytest.mark.parametrize("workers", [1, 7])
def test_a_loss_that_is_not_finite_shows(apart, workers):
    case = CASES["plain"]
    config, samples, plan = inputs_of(case)
    samples.arrays["y"][samples.rows[25]] = np.inf
    scores = checks.run(
        apart(case.graph, config, workers), checks.start_for(case.graph), samples, plan
    ).scores
    assert np.isfinite(scores.losses[:25]).all()
    assert not np.isfinite(scores.losses[25])


@pytest.mark.parametrize(
    "change",
    [
        {"numbers": "dense:4"},
        {"numbers": "dropout:0.1"},
        {"bent": "batchnorm"},
        {"bent": "maxpool:1x3:1:pad=0x1"},
        {"units": "conv:3:1"},
        {"mean": "dense:3"},
    ],
    ids=str,
)
def test_members_that_share_something_stay_together(change):
    assert split_members(network(**TABLE | PLAIN), TrainConfig())
    assert not split_members(network(**TABLE | PLAIN | change), TrainConfig())


@pytest.mark.parametrize(
    "config",
    [TrainConfig(Optimizer(clip=1.0)), TrainConfig(Optimizer("muon")), TrainConfig(skip_below=0.1)],
)
def test_an_update_that_looks_at_all_members_keeps_them_together(config):
    assert not split_members(CASES["plain"].graph, config)


def test_teams_use_the_workers_that_whole_members_would_leave_idle():
    assert [Teams.of(8, workers, 1e9) for workers in (6, 8, 12, 16)] == [
        (6, 1),
        (8, 1),
        (6, 2),
        (8, 2),
    ]
    assert Teams.of(8, 64, 1e5) == (8, 1)
