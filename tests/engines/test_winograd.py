"""Winograd's convolutions, forced onto shapes that would never choose them, and folded norms."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mptrain.engines.cpu.gemm import tiling, winograd_weights
from mptrain.engines.engine import TrainConfig
from tests.engines import checks
from tests.engines.networks import simple
from tests.engines.test_workers import check_workers
from tests.oracle import Oracle

PASSES = {"transform_inputs", "transform_outputs", "transform_gradients"}


def winograd_kernels(program):
    return {name.partition(":")[2] for name in program._kernels if "winograd" in name}


@pytest.mark.slow
def test_generated_shapes_follow_pytorch_on_any_workers(cpu, monkeypatch):
    monkeypatch.setattr(tiling.Tiling, "cost", lambda self: -1)
    monkeypatch.setattr(tiling, "MIN_BLOCK", 1)
    monkeypatch.setattr(tiling, "BLOCK_VALUES", 1)
    monkeypatch.setattr(winograd_weights, "MIN_TILES", 1)

    @settings(max_examples=10)
    @given(
        sides=st.tuples(st.integers(5, 13), st.integers(5, 13)),
        channels=st.sampled_from([1, 7, 16, 35]),
        filters=st.sampled_from([3, 32, 48, 70, 128]),
        size=st.sampled_from([3, 5]),
        pads=st.tuples(st.integers(0, 2), st.integers(0, 2)),
        below=st.sampled_from(["relu", "tanh"]),
        batch_size=st.sampled_from([1, 2, 9]),
    )
    def check(sides, channels, filters, size, pads, below, batch_size):
        conv = "conv:{}:{}:pad={}x{}".format(filters, size, *pads)
        case = simple("{}x{}x3".format(*sides), f"conv:{channels}:1 {below} {conv} tanh")
        work = checks.training_inputs(case, batch_size)
        engine = cpu(case.graph, work[0])
        assert winograd_kernels(engine._training.program) == PASSES
        checks.check_training(engine, case, *work)
        checks.check_inference(engine, case.graph, work[1], [case.graph.output])
        check_workers(cpu, case, (1, 2, 3), *work)

    check()


@pytest.mark.parametrize("size", [3, 5])
def test_the_error_that_the_manual_states(cpu, size):
    case = simple("16x16x64", f"conv:64:1 conv:64:{size}", floats=True)
    samples = checks.samples_for(case.graph, 8, floats=True)
    results = []
    for engine in (cpu(case.graph, TrainConfig(batch_size=8)), Oracle(case.graph, TrainConfig())):
        engine.set_state(checks.start_for(case.graph))
        outputs = engine.infer(samples, ["conv1"]).outputs
        results.append(outputs | engine.gradients(samples, 0)[1])
        if len(results) == 1:
            assert winograd_kernels(engine._training.program) == PASSES
    for name, expected in results[1].items():
        checks.assert_close(results[0][name], expected, name, 1e-5)


def test_a_folded_norm_follows_the_weights_as_they_learn(cpu):
    case = simple("6x6x3", "conv:5:3 batchnorm relu conv:32:1:bias=false batchnorm conv:32:3")
    config, samples, plan = checks.training_inputs(case)
    engine = cpu(case.graph, config)
    engine.set_state(checks.start_for(case.graph))
    for _ in range(2):
        checks.check_inference(engine, case.graph, samples, ["conv5"])
        engine.train(samples, plan)
    [compiled] = engine._programs.values()
    assert "batchnorm" not in compiled.program.dump()
    checks.check_inference(engine, case.graph, samples, ["conv0", "batchnorm4"])
