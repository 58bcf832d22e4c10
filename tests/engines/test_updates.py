"""Optimisers and all that a config or a plan can ask, on every engine."""

import dataclasses
import typing

import numpy as np
import pytest

from mptrain.engines.engine import Scores, TrainConfig, UpdatePlan
from mptrain.net.optimizer import Method, Optimizer
from tests.engines import checks
from tests.engines.cases import CASES
from tests.engines.networks import classifier, simple
from tests.oracle import Oracle


def slow_on_xla(*values):
    return pytest.param(*values, marks=pytest.mark.slow_on_xla)


# Smooth and without batch norm: Adam and RPROP blow the rounding of a zero gradient up to a step.
PLAIN = classifier("5x4x3", "conv:7:3 tanh dense:17 sigmoid dense:3", floats=True, rate=0.01)
MLP = classifier("1x1x100", "dense:70 relu dense:7", floats=True, rate=0.01)
TUNED = simple(
    "4x4x3",
    "conv:7:3:lr_scale=0.5:momentum=0.5:bias_lr_scale=2:bias_weight_decay=0:max_norm=0.55 tanh "
    "deconv:3:2:2:weight_decay=0.3:max_norm=0.9 "
    "local:3:3:2:momentum=0:bias_momentum=0.7:max_norm=0.55 "
    "dense:17:lr_scale=0 dense:3:max_norm=0.55",
    floats=True,
    rate=0.01,
)
RANDOM = classifier(
    "6x6x3:crop=5:flip=true",
    "conv:7:3:bias=false batchnorm tanh dropout dense:17 tanh dense:3",
    rate=0.01,
)
OPTIMIZERS = {
    "sgd": Optimizer(),
    "decay": Optimizer(weight_decay=0.1),
    "momentum": Optimizer("sgd", 0.9, 0.05),
    "adam": Optimizer("adam", 0.9, 0.05),
    "adamw": Optimizer("adamw", 0.8, 0.5, beta2=0.95),
    "adagrad": Optimizer("adagrad", weight_decay=0.05),
    "rprop": Optimizer("rprop"),
    "muon": Optimizer("muon", 0.8, 0.5, beta2=0.95),
    "clipped": Optimizer("sgd", 0.5, 0.1, clip=0.05),
    "unclipped": Optimizer(clip=1000),
}
# Dividing by a gradient's own size magnifies the rounding of the smallest ones.
ADAPTIVE = 10 * checks.ROUNDING


def test_every_optimizer_has_a_case():
    assert {each.method for each in OPTIMIZERS.values()} == set(typing.get_args(Method))


# Only the CPU engine has other kernels for plain layers and for one sample.
@pytest.mark.parametrize(
    ("make", "case", "batch_size"),
    [("cpu", TUNED, 5), slow_on_xla("xla", TUNED, 5), ("cpu", PLAIN, 5), ("cpu", MLP, 1)],
    ids=["cpu-tuned", "xla-tuned", "cpu-plain", "cpu-samples"],
    indirect=["make"],
)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(make, name, case, batch_size):
    config, samples, plan = checks.training_inputs(case, batch_size, OPTIMIZERS[name])
    tolerance = ADAPTIVE if name.startswith(("ada", "muon")) else None
    checks.check_training(make(case.graph, config), case, config, samples, plan, tolerance)


@pytest.mark.parametrize(
    ("make", "accumulate"), [("cpu", 1), ("cpu", 2), ("xla", 2)], indirect=["make"]
)
@pytest.mark.parametrize("name", ["adamw", *map(slow_on_xla, sorted(set(OPTIMIZERS) - {"adamw"}))])
def test_rows_of_an_embedding_that_no_sample_uses_keep_their_state(make, name, accumulate):
    case = CASES["embedding"]._replace(rate=0.01)
    config, samples, plan = checks.training_inputs(case, 2, OPTIMIZERS[name], accumulate=accumulate)
    done = checks.check_training(make(case.graph, config), case, config, samples, plan, ADAPTIVE)
    start = checks.start_for(case.graph).tensors["embedding1.weight"]
    moved = (done.state.tensors["embedding1.weight"] != start).any((1, 2))
    ids = np.floor(samples.arrays["x"][samples.rows] * np.float32(40))
    assert not moved.all()
    np.testing.assert_array_equal(moved, np.isin(np.arange(len(start)), ids))


@pytest.mark.parametrize("method", ["sgd", slow_on_xla("adam")])
def test_a_plan_replaces_the_momentum_but_not_a_layers_own(make, method):
    optimizer = Optimizer(method, 0.0, momentum_varies=True)
    config, samples, plan = checks.training_inputs(TUNED, optimizer=optimizer)
    engine = make(TUNED.graph, config)
    oracle = Oracle(TUNED.graph, config)
    start = checks.start_for(TUNED.graph)
    for momentum in (None, 0.8, 0.3):
        plan = plan._replace(momentum=momentum)
        actual, expected = (checks.run(each, start, samples, plan) for each in (engine, oracle))
        checks.assert_runs_close(actual, expected, start, ADAPTIVE)
        start = expected.state


def test_four_minibatches_of_8_give_the_update_of_one_of_32(make):
    runs = []
    start = checks.start_for(PLAIN.graph)
    for size, accumulate in ((8, 4), (32, 1)):
        config, *work = checks.training_inputs(
            PLAIN, size, OPTIMIZERS["momentum"], accumulate=accumulate
        )
        runs.append(checks.run(make(PLAIN.graph, config), start, *work))
    checks.assert_runs_close(*runs, start)


@pytest.mark.parametrize("batch_size", [slow_on_xla(1), 4])
def test_accumulating_normalizes_each_minibatch_alone(make, batch_size):
    config, *work = checks.training_inputs(RANDOM, batch_size, OPTIMIZERS["clipped"], accumulate=3)
    checks.check_training(make(RANDOM.graph, config), RANDOM, config, *work)


def test_short_updates_may_come_anywhere(make):
    config = TrainConfig(OPTIMIZERS["momentum"], 4, 2)
    plan = UpdatePlan(np.array([8, 1, 5, 8, 3, 4]), np.full(6, 0.02), 40)
    samples = checks.samples_for(RANDOM.graph, 29)
    checks.check_training(make(RANDOM.graph, config), RANDOM, config, samples, plan)


@pytest.mark.parametrize(("batch_size", "accumulate"), [(1, 1), (2, 1), (1, 2)])
@pytest.mark.parametrize("name", [slow_on_xla("sgd"), "adamw"])
def test_samples_under_a_loss_are_skipped(make, name, batch_size, accumulate):
    config = TrainConfig(OPTIMIZERS[name], batch_size, accumulate, skip_below=2.0)
    samples = checks.samples_for(MLP.graph, 24, floats=True)
    plan = checks.plan_for(24, batch_size * accumulate, 0.001)
    done = checks.check_training(make(MLP.graph, config), MLP, config, samples, plan, ADAPTIVE)
    assert 0 < done.state.updates < len(plan.counts)


@pytest.mark.parametrize(
    ("case", "batch_size", "name"),
    [
        (RANDOM, 5, "adam"),
        slow_on_xla(RANDOM, 1, "momentum"),
        slow_on_xla(MLP, 1, "sgd"),
        slow_on_xla(PLAIN, 5, "rprop"),
    ],
)
def test_a_run_cut_into_calls_and_engines_keeps_its_bits(make, case, batch_size, name):
    config, samples, plan = checks.training_inputs(case, batch_size, OPTIMIZERS[name])
    engine = make(case.graph, config)
    start = checks.start_for(case.graph)
    whole = checks.run(engine, start, samples, plan)
    engine.set_state(start)
    scores = []
    for first, last in ((0, 1), (1, 3), (3, 4)):
        if first == 3:
            state = engine.get_state()
            engine = make(case.graph, config)
            engine.set_state(state)
        begin = plan.counts[:first].sum()
        end = plan.counts[:last].sum()
        part = UpdatePlan(
            plan.counts[first:last], plan.rates[first:last], plan.position + int(begin)
        )
        scores.append(engine.train(samples._replace(rows=samples.rows[begin:end]), part))
        engine.infer(samples)
    joined = Scores(*map(np.concatenate, zip(*scores, strict=True)))
    checks.assert_same_bits(checks.Run(joined, engine.get_state()), whole)


def test_states_are_copies(make):
    config, samples, plan = checks.training_inputs(PLAIN, optimizer=OPTIMIZERS["adam"])
    engine = make(PLAIN.graph, config)
    first = checks.run(engine, checks.start_for(PLAIN.graph), samples, plan)
    kept = first._replace(state=dataclasses.replace(first.state, **dataclasses.asdict(first.state)))
    checks.run(engine, first.state, samples, plan)
    checks.assert_same_bits(first, kept)


def endless(case, batch_size, updates):
    samples = checks.samples_for(case.graph, 50, case.floats)
    count = updates * batch_size
    return samples._replace(rows=np.resize(samples.rows, count)), checks.plan_for(
        count, batch_size, 1e-4
    )


@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_progress_callback_stops_after_a_whole_update(make, batch_size):
    case = CASES["large_dense"]
    engine = make(case.graph, TrainConfig(batch_size=batch_size))
    start = checks.start_for(case.graph)
    samples, plan = endless(case, batch_size, 1_000_000)
    seen = []

    def on_progress(scores):
        seen.append(scores.losses.copy())
        return len(scores.losses) > 0

    engine.set_state(start)
    stopped = checks.Run(engine.train(samples, plan, on_progress), engine.get_state())
    updates = stopped.state.updates
    done = len(stopped.scores.losses)
    assert 0 < done == updates * batch_size < len(samples.rows)
    np.testing.assert_array_equal(seen[-1], stopped.scores.losses[: len(seen[-1])])
    short = UpdatePlan(plan.counts[:updates], plan.rates[:updates], plan.position)
    asked = checks.run(engine, start, samples._replace(rows=samples.rows[:done]), short)
    checks.assert_same_bits(stopped, asked)


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("poison", [np.nan, slow_on_xla(np.inf)])
def test_a_loss_that_is_not_finite_stops_training(make, batch_size, poison):
    samples, plan = endless(MLP, batch_size, 100_000)
    samples.arrays["x"][samples.rows[20]] = poison
    engine = make(MLP.graph, TrainConfig(batch_size=batch_size))
    losses = checks.run(engine, checks.start_for(MLP.graph), samples, plan).scores.losses
    assert np.isfinite(losses[:20]).all()
    assert not np.isfinite(losses[20])
    assert len(losses) < len(samples.rows) / 10
