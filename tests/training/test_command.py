"""`mptrain train` and its small sisters, as a user sees them."""

import json
import os
import pty
import re
import signal
import sys
import termios
import tomllib

import numpy as np
import pytest
from PIL import Image

import mptrain
from mptrain.engines import factory
from mptrain.settings.config import presets
from tests.processes import ROOT, ended, started
from tests.training.runs import (
    CONVNET,
    assert_same_run,
    column,
    contents,
    flags,
    rows,
    run,
)

KEYS = {
    "train_error",
    "train_loss",
    "val_error",
    "val_loss",
    "best_block",
    "test_error",
    "test_loss",
    "blocks",
    "samples",
    "seconds",
    "samples_per_second",
    "stopped",
}


def test_results_go_to_stdout_and_plain_lines_to_stderr(base, files, command, out):
    done = command("train", **base | files, epochs=2, out=out, print_json=True)
    result = json.loads(done.stdout)
    stored = json.loads((out / "result.json").read_text())
    assert done.returncode == 0 and result.keys() >= KEYS and None not in map(result.get, KEYS)
    assert stored.items() >= result.items() and stored["version"] == mptrain.__version__
    assert stored["cpu"] and stored["fingerprint"]
    assert "\r" not in done.stderr
    table, *blocks = done.stderr.split("\nepoch ")
    assert re.search(r"dense1 +dense +input +16 +3,088\n", table) and "3,139" in table
    for line, row in zip(blocks, rows(out), strict=True):
        assert line.startswith(f"{row['epoch']:.0f} of 2 | train")
        assert f"val error {row['val_error']:6.2%} loss {row['val_loss']:#.4g}" in line
        assert re.search(r"\| best error .* \| [\d.]+ of [\d.]+ s \| saved", line)
    names = {"config.toml", "metrics.csv", "result.json", "best.safetensors", "last.safetensors"}
    assert contents(out).keys() == names | {"held-out.safetensors", ".lock"}


def test_quiet_prints_only_the_result(base, command, out):
    done = command("train", **base, epochs=1, out=out, quiet=True)
    assert done.stderr == "" and re.search(r"^stopped +length$", done.stdout, re.M)


def test_on_a_terminal_a_bar_moves_within_a_block_from_where_the_run_stood(base, out):
    run(**base, epochs=3, block_size=10**9, out=out)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    words = flags(epochs=10**7, resume=True, workers=1, out=out)
    with started("-m", "mptrain", "train", *words, stderr=theirs) as process:
        os.close(theirs)
        shown = ""
        while len(re.findall(r"<[\d:]+, [\d.]+[kM]? samples/s, error \d", shown)) < 2:
            shown += os.read(ours, 4096).decode(errors="replace")
        process.terminate()
        assert ended(process).returncode == 143
    os.close(ours)
    assert "block 2" not in shown and "| 0.00/" not in shown and "/3.00G" in shown


def test_a_runs_config_repeats_it(files, command, out, tmp_path, monkeypatch):
    monkeypatch.chdir(files["data"].parent)
    command("train", data="data.npz", val_split=0.2, augment="flip", epochs=1, seed=3, out=out)
    config = tomllib.loads((out / "config.toml").read_text())
    assert {"net", "lr", "schedule", "batch_size"} <= config.keys() and "out" not in config
    monkeypatch.chdir(tmp_path)
    assert command("train", out / "config.toml", out="again").returncode == 0
    assert_same_run(out, tmp_path / "again")


def test_flags_win_over_a_config_and_a_length_replaces_its_length(files, command, out, tmp_path):
    config = tmp_path / "config.toml"
    data = os.path.relpath(files["data"], tmp_path)
    config.write_text(f'data = "{data}"\nnet = "dense:3"\noptimizer = "sgd"\nlr = 0.5\nepochs = 1')
    assert command("train", config, lr=0.25, blocks=3, out=out).returncode == 0
    assert column(out, "lr")[1:] == [0.25] * 3


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"epoch": 1}, "--epoch"),
        ({"lr": "nan"}, "--lr"),
        ({"workers": 0}, "--workers"),
        ({"workers": 999}, "--workers"),
        ({"cpus": "99999"}, "--cpus"),
        ({"max_time": "soon"}, "--max-time"),
        ({"data": "nowhere.npz"}, "nowhere.npz"),
        ({"init_from": "nowhere"}, "nowhere"),
        ({"net": "dense:4"}, "3 classes"),
        ({"net": "dense:3:lr_scale=0"}, "no layer of the network can learn"),
        ({"net": "dense:5000000 dense:200 " * 40 + "dense:3"}, "too big for memory"),
        ({"test_crops": 10}, "crops"),
        ({"devices": 2}, "--devices needs --engine xla"),
        ({"engine": "xla", "devices": 99}, "--devices is 99"),
        ({"engine": "xla", "profile": True}, "--profile needs --engine cpu"),
        ({"sync_every": 2}, "need --mpi"),
        ({"wire": "half"}, "need --mpi"),
        ({"mpi": True, "skip_below": 0.1}, "needs --sync-every"),
        ({"mpi": True, "engine": "xla"}, "needs --sync-every"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_gets_one_line_and_loses_nothing(wrong, words, base, command, out):
    out.mkdir()
    model = (ROOT / "tests/stored/run-1/best.safetensors").read_bytes()
    (out / "best.safetensors").write_bytes(model)
    done = command("train", **base | {"workers": 1} | wrong, out=out, overwrite=True, quiet=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr
    assert contents(out) == {"best.safetensors": model}


def test_a_missing_extra_names_its_install_command(base, command, out, monkeypatch):
    for extra, module, flag in (("xla", "jax", "--engine=xla"), ("mpi", "mpi4py.MPI", "--mpi")):
        monkeypatch.setitem(sys.modules, module, None)
        done = command("train", flag, **base, out=out)
        assert done.returncode == 2 and f"pip install '.[{extra}]'" in done.stderr


def test_a_run_is_replaced_only_on_request_and_other_files_stay(base, command, out):
    run(data=base["data"], task="autoencode", net="conv:3:3", epochs=2, out=out)
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    refused = command("train", **base, out=out)
    assert refused.returncode == 2 and "--resume or --overwrite" in refused.stderr
    assert contents(out) == before
    assert command("train", **base, epochs=1, out=out, overwrite=True).returncode == 0
    assert before.keys() - contents(out).keys() == {"preview.0.tga", "preview.1.tga", "preview.png"}
    assert len(rows(out)) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_before_training_ends_the_command_and_replaces_nothing(
    number, base, command, out, monkeypatch
):
    run(**base, epochs=0, out=out)
    before = contents(out)
    monkeypatch.setattr("mptrain.training.trainer.Recorder", lambda *_: signal.raise_signal(number))
    done = command("train", **base, workers=1, quiet=True, out=out, overwrite=True)
    assert (done.returncode, done.stdout, done.stderr) == (128 + number, "", "")
    assert contents(out) == before


def test_divergence_exits_with_1(base, command, out):
    done = command("train", **base | {"optimizer": "sgd", "lr": 1e30}, out=out, print_json=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith("mptrain: training diverged")


def test_profile_lists_each_op_and_changes_no_bit(base, command, out, tmp_path):
    done = command("train", **base, epochs=1, workers=2, profile=True, out=out)
    shares = dict(re.findall(r"^(.+?) +[\d.]+ s +([\d.]+)%$", done.stderr, re.M))
    assert sum(map(float, shares.values())) == pytest.approx(100, abs=1)
    assert all(any(word in op for op in shares) for word in ("dense1", "dense2", "barrier"))
    run(**base, epochs=1, out=tmp_path / "plain")
    assert_same_run(out, tmp_path / "plain")


@pytest.mark.slow
@pytest.mark.parametrize("preset", presets())
def test_every_preset_trains(preset, out, tmp_path):
    labels = np.arange(40) % 10
    colours = np.random.default_rng(0).integers(256, size=(10, 1, 1, 3))
    images = np.broadcast_to(colours[labels], (40, 32, 32, 3)).astype(np.uint8)
    samples = images[:, 0] if preset == "signals" else images
    np.savez(data := tmp_path / "colours.npz", x=samples, y=labels)
    pairs = {"data": data, "val": data, "test": data}
    run(preset=preset, **pairs, batch_size=10, epochs=6, out=out)
    losses = column(out, "train_loss")
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.slow
def test_the_demo_learns_and_says_where_to_look(command, out):
    done = command("demo", out=out)
    assert done.returncode == 0 and str(out / "preview.png") in done.stdout
    true, made = (np.asarray(Image.open(out / f"preview.{n}.tga"), float) for n in (0, 1))
    assert true.shape == (32, 32, 3)
    assert np.sqrt(((true - made) ** 2).mean()) < true.std() / 3
    assert column(out, "val_error")[-1] < 0.05


def test_the_demo_never_replaces_a_real_run(base, command, out):
    run(**base, epochs=0, out=out)
    before = contents(out)
    assert command("demo", out=out).returncode == 2 and contents(out) == before


def test_info_describes_a_model_or_the_machine(base, command, out):
    run(**base, epochs=0, out=out)
    facts = json.loads(command("info", out, print_json=True).stdout)
    assert (facts["parameters"], facts["classes"], facts["input"]) == (3139, [0, 1, 2], "8x8x3")
    assert facts["resumable"]
    assert re.search(r"resumable +False", command("info", out / "best.safetensors").stdout)
    assert re.search(
        r"resumable +True.*dense2", command("info", out / "last.safetensors").stdout, re.S
    )
    assert json.loads(command("info", print_json=True).stdout)["presets"] == presets()
    assert "cifar-26" in command("info").stdout
    assert command("info", out / "metrics.csv").returncode == 2


def test_gradcheck_passes_true_gradients_even_those_that_are_zero(files, command):
    done = command("gradcheck", data=files["data"], net=CONVNET)
    assert done.returncode == 0, done.stdout
    assert done.stdout.count(" ok ") == 6 and done.stdout.endswith("0 failures in 6 tensors\n")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda gradient: gradient * 1.1,
        lambda gradient: gradient * 0,
        lambda gradient: gradient * np.nan,
        lambda gradient: gradient.swapaxes(2, 3),
        lambda gradient: np.concatenate([gradient[:-1], gradient[-1:] * 0]),
    ],
    ids=["scaled", "absent", "nan", "transposed", "last filter missed"],
)
def test_gradcheck_catches_a_wrong_gradient(spoil, files, command, monkeypatch):
    def faulty(*arguments):
        engine = factory.make_engine(*arguments)
        true = engine.gradients

        def gradients(samples):
            loss, values = true(samples)
            return loss, values | {"conv1.weight": spoil(values["conv1.weight"])}

        engine.gradients = gradients
        return engine

    monkeypatch.setattr("mptrain.cli.gradcheck.make_engine", faulty)
    done = command("gradcheck", data=files["data"], net=CONVNET, print_json=True)
    result = json.loads(done.stdout)
    assert (done.returncode, result["failures"], result["passed"]["conv1.weight"]) == (1, 1, False)
