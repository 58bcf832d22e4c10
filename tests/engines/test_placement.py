"""Layers on chosen devices. The tests use two GPUs, or a GPU and the CPU, or two virtual CPUs."""

import jax
import numpy as np
import pytest
from msgspec.structs import replace

from mptrain.engines.engine import TrainConfig
from mptrain.engines.factory import make_engine
from mptrain.engines.xla import engine as xla_engine
from mptrain.engines.xla.engine import XlaEngine
from mptrain.engines.xla.stage_program import StageProgram
from mptrain.engines.xla.stages import cut_into_stages
from mptrain.net.graph import Graph
from mptrain.net.optimizer import Optimizer
from mptrain.net.placement import layer_devices, unplaced_layers
from mptrain.net.rng import EvalCrop
from mptrain.runtime.pool import WorkerPool
from mptrain.settings.groups import MachineSettings
from tests.engines import checks
from tests.engines.cases import CASES
from tests.engines.networks import Case, classifier, network
from tests.engines.test_updates import ADAPTIVE, OPTIMIZERS, TUNED

# Values cross both ways, `again` borrows a weight from the other device, and each has a loss.
BRANCHED = Case(
    network(
        x="data:shape=4x4x2:crop=3:flip=true",
        conv="conv:3:3:bias=false",
        code="dense:6",
        norm="batchnorm:device=1",
        bent="tanh",
        drop="dropout:0.2",
        wide="dense:6",
        again="dense:6:inputs=code:share=wide",
        both="add:inputs=drop,again,wide",
        logits="dense:3",
        y="data:array=y:shape=1x1x3",
        main="cross_entropy:inputs=logits,y",
        side="squared_error:inputs=again,code:coefficient=0.5",
    )
)
HALVES = classifier("1x1x9", "dense:8 tanh dense:7:device=1 tanh dense:3", floats=True)


def on_xla(graph, config, **options):
    return make_engine(MachineSettings(engine="xla", **options), graph, config, WorkerPool())


def with_devices(graph, choose):
    """`choose` gives a layer's device from its place in the running order."""
    layers = {
        name: replace(graph.layers[name], device=choose(n)) for n, name in enumerate(graph.layers)
    }
    return Graph({name: layers[name] for name in [*graph.loss_layers, *layers]})


def held(arrays):
    return {name: value.devices() for name, value in arrays.items()}


def test_a_layer_follows_its_first_input_and_data_its_first_reader():
    devices = layer_devices(BRANCHED.graph)
    on_second = {name for name, number in devices.items() if number == 1}
    assert on_second == {"norm", "bent", "drop", "wide", "both", "logits", "y", "main"}
    assert set(devices.values()) == {0, 1}
    assert set(layer_devices(classifier("1x1x3", "dense:4:device=2 dense:3").graph).values()) == {2}


def test_interleaved_branches_and_targets_add_no_stage():
    stages = cut_into_stages(BRANCHED.graph, layer_devices(BRANCHED.graph), [], True)
    assert [(stage.device, stage.receives) for stage in stages] == [
        (0, []),
        (1, ["code", "again", "side"]),
    ]


@pytest.mark.slow
def test_a_placed_network_follows_one_device_and_keeps_its_state_in_place(two_devices):
    graph = BRANCHED.graph
    config, samples, plan = checks.training_inputs(BRANCHED, 5, OPTIMIZERS["clipped"], accumulate=2)
    start = checks.start_for(graph)
    engine = on_xla(graph, config)
    plain = on_xla(Graph(unplaced_layers(graph.layers)), config)
    ours, theirs = (checks.run(each, start, samples, plan) for each in (engine, plain))
    checks.assert_runs_close(ours, theirs, start, 1e-4 / 4)
    numbers = {"conv": 0, "code": 0, "again": 0, "norm": 1, "wide": 1, "logits": 1}
    for arrays in (engine._carry.stored, engine._carry.sums):
        assert held(arrays) == {k: {two_devices[numbers[k.partition(".")[0]]]} for k in arrays}
    assert {"wide.weight.momentum_buffer", "norm.running_var"} <= engine._carry.stored.keys()
    assert "conv.weight" in engine._carry.sums
    checks.check_inference(engine, graph, samples, ["code", "both"], eval_crop=EvalCrop(0, 2, True))


@pytest.mark.slow
@pytest.mark.parametrize("number", [0, 1])
def test_a_network_on_one_device_is_compiled_whole(two_devices, number):
    case = classifier("1x1x9", f"dense:8:device={number} tanh dense:3", floats=True)
    config, samples, plan = checks.training_inputs(case, optimizer=OPTIMIZERS["momentum"])
    engine = on_xla(case.graph, config)
    checks.check_training(engine, case, config, samples, plan)
    assert type(engine) is XlaEngine
    assert set().union(*held(engine._carry.stored).values()) == {two_devices[number]}


def test_only_activations_and_their_gradients_cross_in_16_bits(two_devices, monkeypatch):
    """In bfloat16, the id 299 would become 300."""
    graph = network(
        x="data:shape=1x1x1:device=0",
        hidden="dense:5:init_scale=0.003",
        looked_up="embedding:300:5:inputs=x:device=1",
        out="dense:2:inputs=looked_up,hidden",
        y="data:array=y:shape=1x1x2",
        cost="squared_error:inputs=out,y",
    )
    config, samples, plan = checks.training_inputs(Case(graph, floats=True, rate=1e-6))
    samples.arrays["x"][:] = 299
    engine = on_xla(graph, config, device_wire="half")
    crossed = set()
    device_put = jax.device_put

    def spy(values, place):
        for value in jax.tree.leaves(values):
            if isinstance(value, jax.Array) and value.ndim == 4:
                source, target = (two_devices.index(*s.device_set) for s in (value.sharding, place))
                crossed.add((source, target, value.shape[1], value.dtype.name))
        return device_put(values, place)

    monkeypatch.setattr(jax, "device_put", spy)
    start = checks.start_for(graph)
    ours = checks.run(engine, start, samples, plan)
    assert crossed == {(0, 1, 1, "float32"), (0, 1, 5, "bfloat16"), (1, 0, 5, "bfloat16")}
    exact = checks.run(checks.Oracle(graph, config), start, samples, plan)
    checks.assert_runs_close(ours, exact, start, 0.02)


@pytest.mark.slow
def test_the_residuals_of_a_stage_hold_no_copy_of_its_weights(two_devices, monkeypatch):
    case = classifier("1x1x9", "dense:8 tanh dense:7 tanh dense:3:device=1")
    shapes = set()
    backward = StageProgram._backward

    def spy(program, tensors, pullback, returned):
        shapes.update(value.shape for value in jax.tree.leaves(pullback))
        return backward(program, tensors, pullback, returned)

    monkeypatch.setattr(StageProgram, "_backward", spy)
    config = TrainConfig(batch_size=5)
    checks.check_gradients(on_xla(case.graph, config), case, config, 4)
    assert (5, 8) in shapes and not shapes & {(7, 8), (8, 7)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["joins", "several_losses", "inner_targets", "frozen", "shared", "paired_windows"]
)
def test_layers_on_alternate_devices(two_devices, name):
    case = CASES[name]
    graph = with_devices(case.graph, lambda place: place % 2)
    config, samples, plan = checks.training_inputs(case)
    engine = on_xla(graph, config)
    checks.check_training(engine, case, config, samples, plan)
    checks.check_inference(engine, case.graph, samples, [graph.output])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adamw", "rprop", "muon", "clipped"])
def test_optimizers_with_state_and_clipping(two_devices, name):
    graph = with_devices(TUNED.graph, lambda place: {0: 1, 3: 0, 6: 1}.get(place))
    config, samples, plan = checks.training_inputs(TUNED, 5, OPTIMIZERS[name], accumulate=2)
    tolerance = None if OPTIMIZERS[name].method in ("sgd", "rprop") else ADAPTIVE
    checks.check_training(on_xla(graph, config), TUNED, config, samples, plan, tolerance)


@pytest.mark.slow
def test_every_device_leaves_out_an_update_whose_samples_are_all_skipped(two_devices):
    optimizer = Optimizer("sgd", 0.9, 0.1)
    config, _, _ = checks.training_inputs(HALVES, 1, optimizer, accumulate=2, skip_below=1.15)
    work = checks.samples_for(HALVES.graph, 40, True), checks.plan_for(40, 2, 0.01)
    done = checks.check_training(on_xla(HALVES.graph, config), HALVES, config, *work)
    assert 0 < done.state.updates < 20


@pytest.mark.slow
def test_how_calls_cut_an_update_changes_no_bit(two_devices, monkeypatch):
    config, *work = checks.training_inputs(HALVES, 2, OPTIMIZERS["clipped"], accumulate=5)
    start = checks.start_for(HALVES.graph)
    monkeypatch.setattr(xla_engine, "STRIDES", {})
    whole = checks.run(on_xla(HALVES.graph, config), start, *work)
    monkeypatch.setattr(xla_engine, "CALL_STEPS", 3)
    checks.assert_same_bits(checks.run(on_xla(HALVES.graph, config), start, *work), whole)


@pytest.mark.slow
def test_products_in_bfloat16(two_devices):
    config, *work = checks.training_inputs(HALVES)
    engine = on_xla(HALVES.graph, config, bfloat16=True)
    rough = checks.check_training(engine, HALVES, config, *work, 0.02)
    exact = checks.run(checks.Oracle(HALVES.graph, config), checks.start_for(HALVES.graph), *work)
    assert np.abs(rough.scores.losses - exact.scores.losses).max() > 1e-4


@pytest.mark.slow
def test_inference_runs_only_the_stages_that_an_output_needs(two_devices):
    engine = on_xla(BRANCHED.graph, None)
    engine.set_state(checks.start_for(BRANCHED.graph))
    samples = checks.samples_for(BRANCHED.graph, 7)
    del samples.arrays["y"]
    for outputs in (["x"], ["again"], ["bent", "conv"]):
        checks.check_inference(engine, BRANCHED.graph, samples, outputs, scored=False)
