"""The common suite: every kind of layer, on every engine, against PyTorch."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mptrain.engines.cpu.gemm import tiling
from mptrain.errors import InputError
from mptrain.net.layers import KINDS
from mptrain.net.rng import EvalCrop
from tests.engines import checks
from tests.engines.cases import CASES, DATA, ESSENTIAL, LARGE
from tests.engines.networks import Case, chain

# Every kind of layer is tested on XLA by the long tests, and these by the quick ones too.
QUICK_ON_XLA = ("activations", "several_losses")
SLOW_ON_XLA = pytest.mark.slow_on_xla
# JAX derives the gradients, and `test_training` checks them and each layer's values in every case.
# These add short minibatches, ties, and weights that are frozen or shared.
ALONE_ON_XLA = (*QUICK_ON_XLA, "maxpool_ties", "frozen", "shared", "batchnorm", "transformer_texts")


def on_cpu_and_xla(names_on_xla):
    """Runs a test on every case with the CPU engine, and as a long test on a few with XLA."""
    on_xla = [pytest.param("xla", name, marks=pytest.mark.slow) for name in names_on_xla]
    cases = [*(("cpu", name) for name in CASES), *on_xla]
    return pytest.mark.parametrize(("make", "name"), cases, indirect=["make"])


def inner_layers(graph):
    return [name for name in graph.layers if name not in graph.loss_layers]


def test_every_kind_of_layer_has_a_case_that_learns_through_it():
    graphs = [case.graph for case in ESSENTIAL.values()]
    kinds = {graph.layers[name].kind for graph in graphs for name in graph.requires_grad}
    assert kinds | {"data"} == set(KINDS)


@on_cpu_and_xla(ALONE_ON_XLA)
def test_outputs(make, name):
    case = CASES[name]
    engine = make(case.graph, None)
    engine.set_state(checks.start_for(case.graph))
    samples = checks.samples_for(case.graph, case.batch_size + 2, case.floats)
    checks.check_inference(engine, case.graph, samples, inner_layers(case.graph))


@on_cpu_and_xla(ALONE_ON_XLA)
def test_gradients(make, monkeypatch, name):
    case = CASES[name]
    if case.kinked:  # The check needs sums that are exact, which Winograd's never are.
        monkeypatch.setattr(tiling, "MAX_COST", 0)
    config = checks.training_inputs(case)[0]
    engine = make(case.graph, config)
    for count in (case.batch_size, case.batch_size - 2, 1):
        checks.check_gradients(engine, case, config, count)


def check_training(make, case, inner=False):
    config, samples, plan = checks.training_inputs(case)
    engine = make(case.graph, config)
    checks.check_training(engine, case, config, samples, plan)
    layers = inner_layers(case.graph) if inner else []
    checks.check_inference(engine, case.graph, samples, sorted({*layers, case.graph.output}))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK_ON_XLA else SLOW_ON_XLA) for name in CASES],
)
def test_training(make, name, request):
    if name in LARGE:
        request.getfixturevalue("optimised")
    is_xla = request.node.callspec.params["make"] == "xla"
    check_training(make, CASES[name], inner=is_xla and name not in LARGE)


# Only the CPU engine has kernels of its own for one sample, so XLA needs few cases.
@on_cpu_and_xla(QUICK_ON_XLA)
def test_training_on_single_samples(make, name):
    case = CASES[name]
    check_training(make, case._replace(batch_size=1, rate=case.rate / 5))


@pytest.mark.parametrize("name", DATA)
def test_views(make, name):
    case = CASES[name]
    engine = make(case.graph, None)
    engine.set_state(checks.start_for(case.graph))
    samples = checks.samples_for(case.graph, 3, case.floats)
    for eval_crop in (EvalCrop(0, 0), EvalCrop(2, 0, True), EvalCrop(1, 2), EvalCrop(1, 1, True)):
        checks.check_inference(
            engine, case.graph, samples, ["x", case.graph.output], eval_crop=eval_crop
        )


def test_unscored_inference_needs_no_targets(make):
    graph = CASES["several_losses"].graph
    engine = make(graph, None)
    engine.set_state(checks.start_for(graph))
    samples = checks.samples_for(graph, 300)
    samples = samples._replace(arrays={"x": samples.arrays["x"]})
    checks.check_inference(engine, graph, samples, ["logits", "hidden"], scored=False)


CHANNELS = st.sampled_from([1, 2, 3, 7, 16, 17, 33, 70, 100])
SIDES = st.integers(1, 12)
WINDOWS = st.tuples(st.integers(1, 5), st.integers(1, 3))
WEIGHTED = st.one_of(
    st.builds("dense:{}".format, CHANNELS),
    st.builds(
        "{}:{}:{[0]}:{}:pad={}".format,
        st.sampled_from(["conv", "conv", "deconv", "local"]),
        CHANNELS,
        WINDOWS,
        st.integers(1, 3),
        st.integers(0, 2),
    ),
)
STATELESS = st.one_of(
    st.sampled_from(
        ["relu", "tanh", "sigmoid", "dropout:0.3", "batchnorm:eps=0.1", "lrn:3:alpha=1"]
    ),
    st.builds(
        "{0}:{1[0]}:{1[1]}:pad={2}:ceil={3}".format,
        st.sampled_from(["maxpool", "avgpool"]),
        WINDOWS,
        st.integers(0, 1),
        st.sampled_from(["true", "false"]),
    ),
    st.builds("resize:{}:{}".format, SIDES, SIDES),
)
STAGES = st.builds(
    lambda first, rest: " ".join([first, *rest]), WEIGHTED, st.lists(STATELESS, max_size=2)
)


CHAINS = given(
    shape=st.builds("{}x{}x{}".format, SIDES, SIDES, CHANNELS),
    words=st.lists(STAGES, min_size=1, max_size=3).map(" ".join),
    batch_size=st.sampled_from([1, 2, 3, 9]),
)


@settings(max_examples=40)
@CHAINS
def test_generated_chains(cpu, shape, words, batch_size):
    check_chain(cpu, shape, words, batch_size)


@pytest.mark.slow
@settings(max_examples=10)
@CHAINS
def test_generated_chains_on_xla(xla, shape, words, batch_size):
    check_chain(xla, shape, words, batch_size)


def check_chain(make, shape, words, batch_size):
    try:
        case = Case(chain(shape, words), batch_size, floats=True, rate=0.002)
    except InputError:
        assume(False)
    assume(max(shape.size for shape in case.graph.shapes.values()) < 8000)
    assume(max(tensor.size for tensor in case.graph.tensors.values()) < 300_000)
    config, samples, plan = checks.training_inputs(case)
    engine = make(case.graph, config)
    checks.check_gradients(engine, case, config, batch_size)
    checks.check_training(engine, case, config, samples, plan)
