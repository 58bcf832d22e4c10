"""A dense layer's backward pass that reads each weight once, forced onto small shapes."""

import pytest

from mptrain.engines.cpu.gemm import one_pass
from mptrain.runtime.target import LANES, X86
from tests.engines import checks
from tests.engines.networks import simple
from tests.engines.test_updates import OPTIMIZERS
from tests.engines.test_workers import AVX2, check_workers, run_at_width


@pytest.fixture
def forced(monkeypatch):
    monkeypatch.setattr(one_pass, "FAR_VALUES", 0)
    monkeypatch.setattr(one_pass, "DOT_VALUES", 1)


def check(cpu, case, optimizer="sgd", workers=(0, 3), **settings):
    work = checks.training_inputs(case, None, OPTIMIZERS[optimizer], **settings)
    engine = cpu(case.graph, work[0])
    assert "one_pass:multiply" in engine.dump()
    checks.check_training(engine, case, *work)
    check_workers(cpu, case, workers, *work)


@pytest.mark.parametrize("vectors", [8, 9, 11, 13, 25])
@pytest.mark.parametrize("optimizer", ["sgd", "momentum"])
def test_strips_of_every_width(cpu, forced, vectors, optimizer):
    net = f"dense:53 relu dense:{vectors * LANES + vectors % 4} tanh dense:3"
    check(cpu, simple("1x1x9", net, batch_size=vectors, floats=True), optimizer)


@pytest.mark.parametrize(
    "below",
    ["relu", "relu maxpool:2", "relu dropout", "maxpool:2", "tanh dropout", "relu batchnorm"],
)
def test_whatever_the_input_is(cpu, forced, below):
    check(cpu, simple("4x6x3", f"conv:7:3 {below} dense:{9 * LANES}", floats=True))


def test_an_input_of_zero_keeps_a_gradient_that_counts(cpu, forced):
    """A layer that starts at zero gives nothing but zeros, and must still learn."""
    net = f"dense:20:init_scale=0:bias=false dropout dense:{8 * LANES}"
    check(cpu, simple("1x1x9", net, floats=True))


def test_a_gradient_that_is_collected(cpu, forced):
    case = simple("1x1x9", f"dense:53 relu dense:{9 * LANES}", floats=True)
    check(cpu, case, "momentum", accumulate=2)


def test_a_large_layer_chooses_it(cpu):
    case = simple("1x1x9", "dense:700 relu dense:400 tanh dense:3", batch_size=50, floats=True)
    check(cpu, case, workers=(0, 2, 7))


@pytest.mark.parametrize("dense", ["dense:{} tanh", "dense:{}:bias=false relu"])
def test_many_inputs_are_split_in_the_forward_pass_too(cpu, forced, dense):
    net = f"dense:{150 * LANES + 3} tanh {dense.format(8 * LANES + 1)} dense:3"
    case = simple("1x1x9", net, batch_size=7, floats=True, rate=0.01)
    assert "sum_runs" in cpu(case.graph, checks.training_inputs(case)[0]).dump()
    check(cpu, case, workers=(0, 3, 7))


COMPILE = """
from mptrain.runtime.compiler import compile_kernel
for name in ("one_pass:multiply", "batched:multiply_4", "winograd:transform_outputs"):
    assert compile_kernel(f"mptrain.kernels.{name}")
"""


@pytest.mark.slow
@pytest.mark.skipif(LANES == 16 or not X86, reason="only a narrower x86 cannot run them instead")
def test_the_kernels_compile_for_avx512():
    features = f"{AVX2['NUMBA_CPU_FEATURES']},+avx512f,+avx512vl,+avx512bw,+avx512dq"
    variables = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": features}
    run_at_width(16, variables, ["-c", COMPILE])
