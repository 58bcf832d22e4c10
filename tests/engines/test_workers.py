"""What only the CPU engine promises: bits that no worker count changes, at any vector width."""

import os
import subprocess
import sys

import numpy as np
import pytest

from mptrain.engines.cpu.engine import INFERENCE_VALUES, inference_batch
from mptrain.engines.cpu.gemm import one_pass, transposed
from mptrain.runtime import target
from tests.engines import checks
from tests.engines.cases import CASES, LARGE
from tests.engines.networks import simple
from tests.engines.test_updates import OPTIMIZERS, TUNED
from tests.processes import ROOT

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2"}
SSE = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"}


def check_workers(cpu, case, counts, config, samples, plan):
    start = checks.start_for(case.graph)
    results = []
    for workers in counts:
        engine = cpu(case.graph, config, workers)
        trained = checks.run(engine, start, samples, plan)
        results.append((trained, engine.infer(samples, [case.graph.output])))
    for trained, inferred in results[1:]:
        checks.assert_same_bits(trained, results[0][0])
        np.testing.assert_equal(tuple(inferred), tuple(results[0][1]))


@pytest.mark.parametrize("single", [False, True], ids=["batches", "samples"])
@pytest.mark.parametrize("name", CASES)
def test_workers_change_no_bit(cpu, name, single):
    case = CASES[name]
    if single:
        case = case._replace(batch_size=1, rate=case.rate / 5)
    check_workers(
        cpu, case, (0, 1, 2, 3, 5) if name in LARGE else (1, 3), *checks.training_inputs(case)
    )


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in LARGE else pytest.mark.slow) for name in CASES]
)
def test_many_workers_change_no_bit(cpu, name):
    """Seven divide nothing evenly, and sixteen outnumber most cases' samples and units."""
    many = (7, 16)
    if name not in LARGE:  # The small cases take turns.
        many = (many[list(CASES).index(name) % 2],)
    check_workers(cpu, CASES[name], (0, *many), *checks.training_inputs(CASES[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_many_workers_change_no_bit_of_any_optimizer(cpu, name):
    dense = CASES["large_dense"]._replace(rate=0.001)
    for batch_size in (1, 32):
        work = checks.training_inputs(dense, batch_size, OPTIMIZERS[name])
        check_workers(cpu, dense, (0, 7, 16), *work)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_workers_change_no_bit_of_any_optimizer(cpu, name):
    dense = CASES["large_dense"]._replace(rate=0.001)
    for case, batch_size, accumulate in ((TUNED, 5, 1), (dense, 1, 1), (dense, 32, 2)):
        work = checks.training_inputs(case, batch_size, OPTIMIZERS[name], accumulate=accumulate)
        check_workers(cpu, case, (1, 3), *work)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_transposing_the_samples_of_large_dense_layers_changes_no_bit(cpu, monkeypatch, optimizer):
    case = simple("9x9x7", "dense:601 relu dense:530 tanh dense:500 relu dense:3", batch_size=123)
    config, samples, plan = checks.training_inputs(case, None, OPTIMIZERS[optimizer])
    start = checks.start_for(case.graph)
    monkeypatch.setattr(one_pass, "NEAR_VALUES", 0)
    engine = cpu(case.graph, config, 3)
    turned = checks.run(engine, start, samples, plan)
    monkeypatch.setattr(transposed, "FAR_VALUES", 2**40)
    plain = cpu(case.graph, config, 3)
    assert plain.dump().count("relu_back") < engine.dump().count("relu_back")
    checks.assert_same_bits(turned, checks.run(plain, start, samples, plan))


@pytest.mark.parametrize("batch_size", [1, 8])
def test_workers_skip_the_same_samples(cpu, batch_size):
    case = CASES["large_dense"]._replace(rate=0.001)
    config = checks.training_inputs(case, batch_size, skip_below=2.3)[0]
    samples = checks.samples_for(case.graph, 40)
    plan = checks.plan_for(40, batch_size, case.rate)
    check_workers(cpu, case, (1, 2, 3), config, samples, plan)


@pytest.mark.parametrize("single", [False, True], ids=["batches", "samples"])
@pytest.mark.parametrize("name", CASES)
def test_fusing_changes_only_rounding(cpu, name, single):
    case = CASES[name]._replace(rate=CASES[name].rate / 5)
    config, samples, plan = checks.training_inputs(
        case, 1 if single else None, OPTIMIZERS["momentum"]
    )
    start = checks.start_for(case.graph)
    fused, plain = (
        checks.run(cpu(case.graph, config, fuse=fuse), start, samples, plan)
        for fuse in (True, False)
    )
    checks.assert_runs_close(fused, plain, start, checks.tolerance_for(case))


def run_at_width(lanes, cpu_variables, *commands):
    width = f"from mptrain.runtime.target import LANES; assert LANES == {lanes}"
    for arguments in (["-c", width], *commands):
        done = subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | cpu_variables,
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.skipif(target.LANES < 16, reason="the whole suite runs at this CPU's narrower width")
def test_the_avx2_width():
    chosen = (
        "(cpu and (test_training or test_optimizers)) or (change_no_bit and large) or test_sparse"
    )
    tests = ["-m", "pytest", "-qx", "tests/engines", "-k", chosen]
    run_at_width(8, AVX2, ["-m", "tests.compile_kernels"], tests)


@pytest.mark.slow
@pytest.mark.skipif(target.LANES == 4, reason="the whole suite runs at this width")
def test_four_lanes():
    """The width of Arm's NEON, and of x86 without AVX."""
    chosen = "test_training and cpu and (dense or autoencoder)"
    run_at_width(4, SSE, ["-m", "pytest", "-qx", "tests/engines/test_layers.py", "-k", chosen])


@pytest.mark.parametrize("workers", [1, 2, 3, 16])
def test_inference_gives_each_worker_as_many_samples_of_a_large_network(workers):
    for fitting in range(1, 100):
        batch = inference_batch(INFERENCE_VALUES // fitting, workers)
        assert batch % workers == 0
        assert fitting / 2 < batch < fitting + workers or batch == 48 * workers
    assert inference_batch(INFERENCE_VALUES + 1, workers) == 1
