"""Products in bfloat16: by the CPU's instructions, or else by the arithmetic that stands in."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import mptrain
from mptrain.engines.cpu import bfloat16, context
from mptrain.engines.cpu.buffers import Buffer
from mptrain.engines.cpu.gemm.common import ONE, Operand, gemm
from mptrain.engines.cpu.stages import Shard
from mptrain.kernels.contract import HALF_DEPTH, HALF_PANEL, HALF_SCRATCH, RATE, STEP_WORDS
from mptrain.runtime import target
from tests.engines import checks
from tests.engines.cases import CASES
from tests.engines.networks import simple
from tests.engines.test_updates import OPTIMIZERS
from tests.engines.test_workers import check_workers
from tests.kernels.calling import call, floats, offsets

SMOOTH = {
    "dense": simple("3x5x7", "dense:300 tanh dense:70 tanh dense:17", batch_size=37),
    "conv": simple(
        "12x11x3", "conv:24:1 tanh conv:70:4:2 tanh deconv:20:3:2 tanh conv:33:1", batch_size=32
    ),
}


def rounded(values):
    return torch.tensor(values, dtype=torch.float32).bfloat16().double().numpy()


def product(left, right, start, by_columns, order, **epilogue):
    """`left` is stored in that `order`, with a gap after every 20 rows and steps."""
    (rows, depth), columns = left.shape, right.shape[1]
    down, across = (np.arange(size) + np.arange(size) // 20 for size in left.shape)
    spaced = np.full((down[-1] + 1, across[-1] + 1), np.nan, order=order)
    spaced[np.ix_(down, across)] = left
    row, step = np.array(spaced.strides) // spaced.itemsize
    c = floats(start)
    call(
        "bfloat16:amx_gemm" if target.amx_granted() else "bfloat16:gemm",
        a=floats(spaced.ravel(order)),
        a_rows=offsets(down * row),
        a_steps=offsets(across * step),
        b=floats(right),
        b_steps=offsets(np.arange(depth) * columns),
        c=c,
        c_rows=offsets(np.arange(rows) * HALF_PANEL),
        rows=rows,
        depth=depth,
        columns=columns,
        by_columns=by_columns,
        scratch=floats(np.full(HALF_SCRATCH, np.nan)),
        **epilogue,
    )
    assert np.isnan(c[start.size :]).all()
    return c[: start.size].reshape(start.shape)


@pytest.mark.parametrize("depth", [1, 33, 64, HALF_DEPTH + 47])
def test_the_product_is_that_of_rounded_values_however_it_is_packed(depth):
    random = np.random.default_rng(depth)
    for rows, columns in [(1, 1), (17, HALF_PANEL // 2), (50, HALF_PANEL - 1), (99, HALF_PANEL)]:
        left = random.normal(size=(rows, depth))
        right = random.normal(size=(depth, columns))
        start = np.full((rows, HALF_PANEL), 9.0)
        results = [product(left, right, start, way, order) for way in (0, 1) for order in "CF"]
        checks.assert_close(results[0][:, :columns], rounded(left) @ rounded(right), "c", 2e-6)
        assert (results[0][:, columns:] == 9).all()
        assert all((result == results[0]).all() for result in results)


def test_epilogues():
    random = np.random.default_rng(1)
    left = random.normal(size=(HALF_PANEL, HALF_DEPTH + 5))
    right = random.normal(size=left.T.shape)
    start, mask = random.normal(size=(2, HALF_PANEL, HALF_PANEL))
    sums = rounded(left) @ rounded(right)
    step = np.zeros(STEP_WORDS)
    step[RATE] = 0.5
    mask_rows = offsets(np.arange(HALF_PANEL) * HALF_PANEL)
    for epilogue, expected in [
        ({"bias": floats(mask[0]), "relu": 1}, np.maximum(sums + mask[0], 0)),
        ({"accumulate": 1}, start + sums),
        ({"relu_mask": floats(mask), "mask_rows": mask_rows}, np.where(mask > 0, sums, 0)),
        ({"step": step, "lr_scale": 0.2}, start - 0.1 * sums),
    ]:
        checks.assert_close(product(left, right, start, 0, "C", **epilogue), expected, "c", 2e-6)


def check_rough(cpu, case, optimizer):
    work = checks.training_inputs(case, None, OPTIMIZERS[optimizer])

    def rough(graph, config, workers=0):
        return cpu(graph, config, workers, bfloat16=True)

    engine = rough(case.graph, work[0])
    assert "bfloat16:" in engine.dump()
    result = checks.check_training(engine, case, *work, tolerance=0.01)
    exact = checks.run(cpu(case.graph, work[0]), checks.start_for(case.graph), *work[1:])
    assert (result.scores.losses != exact.scores.losses).any()
    checks.check_inference(engine, case.graph, work[1], [case.graph.output])
    check_workers(rough, case, (1, 2, 3), *work)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "momentum"])
@pytest.mark.parametrize("name", SMOOTH)
def test_training_is_close_to_float32_and_the_same_on_any_workers(cpu, name, optimizer):
    check_rough(cpu, SMOOTH[name], optimizer)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conv_strides", "conv_groups", "local", "shared"])
def test_shapes_that_would_not_choose_it(cpu, monkeypatch, name):
    monkeypatch.setattr(context, "MIN_BFLOAT16_SIDE", 1)
    check_rough(cpu, CASES[name], "momentum")


def losses_in_both_types(folder):
    x = np.random.default_rng(0).normal(size=(200, 40))
    run = {"data": (x, x[:, 0] > 0), "net": "dense:32 relu dense:2", "epochs": 2, "workers": 1}
    exact = mptrain.train(**run, out=folder / "exact")
    rough = mptrain.train(**run, out=folder / "rough", bfloat16=True)
    return exact["train_loss"], rough["train_loss"]


@pytest.mark.parametrize("has_instructions", [False, True])
def test_a_run_uses_it_or_says_why_not(tmp_path, monkeypatch, caplog, has_instructions):
    monkeypatch.setattr(target, "AVX512_BF16", has_instructions)
    exact, rough = losses_in_both_types(tmp_path)
    assert rough == pytest.approx(exact, 0.01)
    assert (rough != exact) == has_instructions
    assert ("uses float32" in caplog.text) != has_instructions


@pytest.fixture
def unchecked():
    """Makes this process forget its answers about bfloat16, before the test and after it."""
    cached = target.amx_granted, bfloat16.checked_kernel
    for function in cached:
        function.cache_clear()
    yield
    for function in cached:
        function.cache_clear()


def chosen_kernel():
    shard = Shard("product", first=0, count=1)
    gemm(shard, Operand(ONE), Operand(ONE), Operand(ONE), 1, bfloat16=Buffer(0))
    return shard.ops[0].kernel


@pytest.mark.parametrize(("answer", "kernel"), [(0, "amx_gemm"), (-1, "gemm")])
def test_amx_is_used_only_if_linux_grants_it(monkeypatch, unchecked, answer, kernel):
    monkeypatch.setattr(target, "AMX", True)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(syscall=lambda *_: answer))
    monkeypatch.setattr(bfloat16, "_failure", lambda name: None)
    assert chosen_kernel() == f"mptrain.kernels.bfloat16:{kernel}"


def test_amx_that_faults_gives_way_to_the_vector_instructions(monkeypatch, unchecked, caplog):
    monkeypatch.setattr(target, "amx_granted", lambda: True)
    monkeypatch.setattr(bfloat16, "AMX_KERNEL", "tests.kernels.broken:faulting")
    assert chosen_kernel() == "mptrain.kernels.bfloat16:gemm"
    assert "killed by SIG" in caplog.text


@pytest.mark.parametrize(("kernel", "why"), [("faulting", "killed by SIG"), ("wrong", "differs")])
def test_a_failed_check_leaves_the_run_in_float32(
    tmp_path, monkeypatch, unchecked, caplog, kernel, why
):
    monkeypatch.setattr(target, "AVX512_BF16", True)
    monkeypatch.setattr(target, "AMX", False)
    monkeypatch.setattr(bfloat16, "VECTOR_KERNEL", f"tests.kernels.broken:{kernel}")
    exact, rough = losses_in_both_types(tmp_path)
    assert rough == exact
    assert why in caplog.text
    assert "uses float32" in caplog.text
