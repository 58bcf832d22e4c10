"""Inputs for any graph, and comparisons of what engines make of them."""

from typing import NamedTuple

import numpy as np

from mptrain.engines.engine import Samples, Scores, State, TrainConfig, UpdatePlan
from mptrain.net.layers.data import Data
from mptrain.net.optimizer import Optimizer
from tests.oracle import Oracle

# Float32 rounding, as a share of the largest value compared, after sums of thousands of terms.
ROUNDING = 5e-5
STEPS = 4
WITH_NORMS = ("layernorm", "transformer")
POSITION = 2**32 - 7  # Positions wrap around within the first steps.


class Run(NamedTuple):
    scores: Scores
    state: State


def samples_for(graph, count, floats=False):
    """Shuffled rows of longer arrays: class numbers for cross-entropy, else bytes or floats."""
    random = np.random.default_rng(5)
    labels = {
        loss_layer.inputs[1]
        for loss_layer in graph.loss_layers.values()
        if loss_layer.kind == "cross_entropy"
    }
    arrays = {}
    rows = count + 3
    for name, layer in graph.layers.items():
        if not isinstance(layer, Data):
            continue
        if name in labels:
            values = random.integers(layer.source.channels, size=rows, dtype=np.int32)
        elif layer.array == "x" and not floats:
            values = random.integers(256, size=(rows, *layer.source), dtype=np.uint8)
        else:
            values = random.random((rows, *layer.source), np.float32)
            values = 2 * values - 1 if layer.array == "x" else values
        arrays[layer.array] = values
    return Samples(arrays, random.permutation(rows)[:count])


def start_for(graph):
    """Starting values in which statistics and the norms' scales are not plain 0 and 1."""
    random = np.random.default_rng(6)
    tensors = graph.initial_tensors(3)
    for name, value in tensors.items():
        kind = graph.layers[name.partition(".")[0]].kind
        if kind in ("data", "batchnorm") or (kind in WITH_NORMS and value.ndim == 1):
            value += random.uniform(-0.4, 0.4, value.shape).astype(np.float32)
    return State(tensors)


def plan_for(count, size, rate, position=POSITION):
    """Updates of `size` samples, the last one short, each at a rate of its own."""
    counts = np.diff([*range(0, count, size), count])
    return UpdatePlan(counts, rate * np.linspace(1, 0.5, len(counts)), position)


def training_inputs(case, batch_size=None, optimizer=None, **settings):
    """A config, samples and a plan for a few updates."""
    config = TrainConfig(
        optimizer or Optimizer(), batch_size or case.batch_size, seed=11, **settings
    )
    size = config.batch_size * config.accumulate
    count = STEPS * size - size // 3
    return (
        config,
        samples_for(case.graph, count, case.floats),
        plan_for(count, size, case.rate),
    )


def run(engine, start, samples, plan):
    engine.set_state(start)
    return Run(engine.train(samples, plan), engine.get_state())


def assert_close(actual, expected, what, tolerance=ROUNDING, floor=0.0):
    assert np.shape(actual) == np.shape(expected), what
    assert np.isfinite(expected).all(), f"the case itself is unsound: {what}"
    bound = tolerance * np.abs(expected).max(initial=0) + floor
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, err_msg=what)


def assert_all_close(actual, expected, tolerance=ROUNDING):
    """Some true gradients are zero; they get the rounding of the largest in the network."""
    largest = max((np.abs(value).max() for value in expected.values()), default=0)
    for name, value in expected.items():
        assert_close(actual[name], value, name, tolerance, 2e-6 * largest)


def assert_scores_close(actual, expected, tolerance=ROUNDING):
    assert actual.losses.dtype == actual.errors.dtype == np.float32
    assert_close(actual.losses, expected.losses, "losses", tolerance, 1e-7)
    assert_close(actual.errors, expected.errors, "errors", tolerance, 1e-7)


def assert_runs_close(actual, expected, start, tolerance=ROUNDING):
    """Tensors are compared by how far they moved, so that a small wrong update shows."""
    assert_scores_close(actual.scores, expected.scores, tolerance)
    assert actual.state.updates == expected.state.updates
    assert actual.state.tensors.keys() == start.tensors.keys()
    moves = {name: expected.state.tensors[name] - value for name, value in start.tensors.items()}
    largest = max(np.abs(move).max() for move in moves.values())
    for name, value in start.tensors.items():
        assert actual.state.tensors[name].dtype == np.float32
        floor = 1e-6 * (np.abs(value).max() + largest)
        assert_close(actual.state.tensors[name] - value, moves[name], name, 4 * tolerance, floor)
    assert actual.state.slots.keys() == expected.state.slots.keys()
    assert_all_close(actual.state.slots, expected.state.slots, 4 * tolerance)


def assert_same_bits(actual, expected):
    assert actual.state.updates == expected.state.updates
    for ours, theirs in [
        (actual.scores._asdict(), expected.scores._asdict()),
        (actual.state.tensors, expected.state.tensors),
        (actual.state.slots, expected.state.slots),
    ]:
        assert ours.keys() == theirs.keys()
        for name, value in theirs.items():
            np.testing.assert_array_equal(ours[name], value, name, strict=True)


def tolerance_for(case):
    """A relu that rounding tips over moves a gradient by one whole term of its sum."""
    return 200 * ROUNDING if case.kinked else ROUNDING


def check_training(engine, case, config, samples, plan, tolerance=None):
    start = start_for(case.graph)
    actual = run(engine, start, samples, plan)
    expected = run(Oracle(case.graph, config), start, samples, plan)
    assert_runs_close(actual, expected, start, tolerance or tolerance_for(case))
    return actual


def check_inference(engine, graph, samples, outputs, **options):
    oracle = Oracle(graph)
    oracle.set_state(engine.get_state())
    actual, expected = (each.infer(samples, outputs, **options) for each in (engine, oracle))
    assert actual.outputs.keys() == expected.outputs.keys()
    for name in outputs:
        assert actual.outputs[name].dtype == np.float32
        assert_close(actual.outputs[name], expected.outputs[name], name)
    assert_scores_close(actual.scores, expected.scores)


def check_gradients(engine, case, config, count):
    samples = samples_for(case.graph, count, case.floats or case.kinked)
    start = start_for(case.graph)
    if case.kinked:
        # On coarse grids the first layers' sums are exact, so rounding tips nothing over.
        samples.arrays["x"] = np.round(samples.arrays["x"] * 4) / 4
        start.tensors = {name: np.round(value * 256) / 256 for name, value in start.tensors.items()}
    oracle = Oracle(case.graph, config)
    oracle.set_state(start)
    engine.set_state(start)
    (loss, gradients), expected = (each.gradients(samples, POSITION) for each in (engine, oracle))
    assert_close(loss, expected[0], "loss", floor=1e-7)
    assert_all_close(gradients, expected[1])
