"""The backward pass that skips zeros, forced onto shapes that would never choose it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.gemm import backward_weights, sparse, tiling
from mptrain.runtime.target import LANES
from tests.engines import checks
from tests.engines.cases import CASES
from tests.engines.networks import simple
from tests.engines.test_updates import OPTIMIZERS
from tests.engines.test_workers import check_workers


def sparse_kernels(engine):
    return {name for name in engine._training.program._kernels if "sparse" in name}


@pytest.fixture
def forced(monkeypatch):
    for name, value in {"MIN_PIXELS": 1, "MIN_SAMPLES": 1, "LISTING_WORK": -1e9}.items():
        monkeypatch.setattr(sparse, name, value)
    monkeypatch.setattr(sparse, "NEAR_VALUES", 1)
    monkeypatch.setattr(backward_weights, "GROUP_ROWS", 16)
    monkeypatch.setattr(LoweringContext, "density", lambda self, name: 0.5)


def test_pooled_convolutions_choose_it(cpu, monkeypatch):
    monkeypatch.setattr(tiling, "MAX_COST", 0)
    case = CASES["large_conv"]
    assert len(sparse_kernels(cpu(case.graph, checks.training_inputs(case)[0]))) == 3


@pytest.mark.slow
def test_generated_shapes_follow_pytorch_on_any_workers(cpu, forced):
    @settings(max_examples=40)
    @given(
        sides=st.tuples(st.integers(5, 12), st.integers(5, 12)),
        channels=st.sampled_from([1, 3, 7, LANES, 2 * LANES, 3 * LANES]),
        units=st.sampled_from([1, 7, 16, 33, 70]),
        window=st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(0, 3)),
        below=st.sampled_from(["relu", "tanh"]),
        above=st.sampled_from(["relu", "relu maxpool:2:pad=1", "maxpool:3:2:pad=1 conv:3:3"]),
        batch_size=st.sampled_from([1, 2, 5, 12]),
    )
    def check(sides, channels, units, window, below, above, batch_size):
        size, stride, pad = window
        conv = f"conv:{units}:{size}:{stride}:pad={min(pad, size - 1)}"
        case = simple("{}x{}x3".format(*sides), f"conv:{channels}:3 {below} {conv} {above}")
        work = checks.training_inputs(case, batch_size)
        engine = cpu(case.graph, work[0])
        assert len(sparse_kernels(engine)) >= (2 if channels % LANES else 3)
        checks.check_training(engine, case, *work)
        check_workers(cpu, case, (1, 2, 3), *work)

    check()


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("name", ["conv_grey", "conv_strides", "conv_groups", "maxpool", "shared"])
def test_other_graphs_and_updates(cpu, forced, name, accumulate):
    case = CASES[name]
    work = checks.training_inputs(case, None, OPTIMIZERS["momentum"], accumulate=accumulate)
    engine = cpu(case.graph, work[0], 3)
    assert sparse_kernels(engine)
    checks.check_training(engine, case, *work)
