"""What only the XLA engine has: several devices, bfloat16, and data that moves."""

import gc

import jax
import numpy as np
import pytest

from mptrain.cli.main import main
from mptrain.engines.engine import Samples
from mptrain.engines.xla import collector
from mptrain.engines.xla import engine as xla_engine
from mptrain.engines.xla.devices import Devices
from mptrain.errors import InputError
from mptrain.net.model import read_model
from mptrain.runtime.segment import as_shared
from tests.engines import checks
from tests.engines.cases import CASES
from tests.engines.networks import classifier
from tests.engines.test_updates import MLP, OPTIMIZERS, RANDOM, endless
from tests.oracle import Oracle


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
def test_it_follows_the_cpu_engine(xla, cpu, count):
    """Minibatches of 5 and 2 leave two devices with uneven shares."""
    config, *work = checks.training_inputs(RANDOM, 5, OPTIMIZERS["clipped"], accumulate=2)
    engine = xla(RANDOM.graph, config, count)
    start = checks.start_for(RANDOM.graph)
    ours, theirs = (checks.run(each, start, *work) for each in (engine, cpu(RANDOM.graph, config)))
    checks.assert_runs_close(ours, theirs, start)
    checks.check_inference(engine, RANDOM.graph, work[0], ["dense4"])


@pytest.mark.slow
def test_wide_layers_are_split_between_devices(xla):
    case = classifier("3x3x3", "dense:70:max_norm=0.5 tanh dense:71 tanh dense:100 dense:4")
    config, samples, plan = checks.training_inputs(case, optimizer=OPTIMIZERS["momentum"])
    engine = xla(case.graph, config, 2, split=70)
    checks.check_training(engine, case, config, samples, plan)
    checks.check_inference(engine, case.graph, samples, ["dense4"])
    held = {name: len(value.addressable_data(1)) for name, value in engine._carry.stored.items()}
    assert [held[f"dense{index}.weight"] for index in (0, 2, 4, 5)] == [35, 71, 50, 4]
    assert held["dense4.weight.momentum_buffer"] == 50


@pytest.mark.slow
def test_a_program_that_xla_has_optimised(xla, optimised):
    config, *work = checks.training_inputs(RANDOM, 6, OPTIMIZERS["momentum"])
    checks.check_training(xla(RANDOM.graph, config), RANDOM, config, *work)


@pytest.mark.slow
def test_bfloat16_is_close_but_not_float32(xla):
    case = classifier("6x6x3", "conv:7:3:2 tanh deconv:3:2:2 local:3:3:2 tanh dense:3")
    config, *work = checks.training_inputs(case)
    rough = checks.check_training(xla(case.graph, config, bfloat16=True), case, config, *work, 0.02)
    exact = checks.run(Oracle(case.graph, config), checks.start_for(case.graph), *work)
    assert np.abs(rough.scores.losses - exact.scores.losses).max() > 1e-4


@pytest.mark.slow
def test_calls_may_end_inside_updates_and_strides(xla, monkeypatch):
    """A GPU's stride, and calls too short for an update, so that steps of zeros fill them up."""
    monkeypatch.setattr(xla_engine, "STRIDES", {})
    monkeypatch.setattr(xla_engine, "CALL_STEPS", 16)
    monkeypatch.setattr(collector, "PROGRESS_SECONDS", 0)
    case = CASES["batchnorm_vector"]
    config, samples, plan = checks.training_inputs(case, 7, OPTIMIZERS["momentum"], accumulate=21)
    engine = xla(case.graph, config)
    checks.check_training(engine, case, config, samples, plan)
    engine.set_state(checks.start_for(case.graph))
    assert len(engine.train(samples, plan, lambda scores: True).losses) == 7 * 21
    assert engine.get_state().updates == 1


@pytest.mark.slow
def test_refilled_arrays_are_read_anew_and_dead_ones_leave_the_device(xla):
    engine = xla(MLP.graph, None)
    engine.set_state(checks.start_for(MLP.graph))
    samples = endless(MLP, 1, 9)[0]
    refilled = samples._replace(arrays={"x": as_shared(samples.arrays["x"], "x")})
    for each in (samples, refilled, refilled):
        checks.check_inference(engine, MLP.graph, each, ["dense2"], scored=False)
        refilled.arrays["x"][...] *= -2
    assert (53, 100) in [array.shape for array in jax.live_arrays()]
    del samples
    engine.infer(refilled, ["dense2"], scored=False)
    gc.collect()
    assert (53, 100) not in [array.shape for array in jax.live_arrays()]


@pytest.mark.slow
def test_shared_data_that_cannot_change_stays_on_the_device(xla):
    engine = xla(MLP.graph, None)
    engine.set_state(checks.start_for(MLP.graph))
    fixed = as_shared(np.ones((59, 1, 1, 100), np.float32), "x")
    fixed.flags.writeable = False
    engine.infer(Samples({"x": fixed}, np.arange(3)), ["dense2"], scored=False)
    assert (59, 100) in [array.shape for array in jax.live_arrays()]


@pytest.mark.slow
def test_a_run_saved_by_one_engine_resumes_on_the_other(tmp_path, capsys):
    random = np.random.default_rng(0)
    x = random.integers(256, size=(50, 6, 6, 3), dtype=np.uint8)
    y = random.integers(3, size=50)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    common = ["train", "--data", f"{tmp_path}/data.npz", "--resume", "--augment", "crop:5,flip"]
    common += ["--net", "conv:7:3:bias=false batchnorm tanh dropout dense:3", "--batch-size", "8"]
    common += ["--optimizer", "sgd", "--lr", "0.02", "--momentum", "0.9", "--workers", "1"]
    for out, engines in (("one", ["cpu"] * 3), ("mixed", ["cpu", "xla", "cpu"])):
        for epochs, engine in enumerate(engines, 1):
            flags = ["--out", f"{tmp_path}/{out}", "--epochs", str(epochs), "--engine", engine]
            assert main([*common, *flags]) == 0
    assert f"XLA runs on 1 × {jax.local_devices()[0].device_kind}" in capsys.readouterr().err
    one, mixed = (read_model(tmp_path / out / "last.safetensors") for out in ("one", "mixed"))
    assert mixed.checkpoint["updates"] == 21
    checks.assert_all_close(mixed.tensors | mixed.extras, one.tensors | one.extras)


@pytest.mark.slow
def test_too_many_devices_are_refused():
    with pytest.raises(InputError, match="--devices is 99, and JAX has"):
        Devices(99)
