"""A run that is being replaced stays whole until the new one has shown that it works."""

import os
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest

from mptrain.net.model import read_model
from mptrain.runs.folder import SCRATCH, RunFolder
from mptrain.training.loop import Loop

TRAIN = "train --data x.npy --net conv:3:1 --out run"
DIVERGES = "--optimizer sgd --lr 1e30 --batch-size 2"


def files(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture
def old(command):
    np.save("x.npy", np.random.default_rng(0).integers(0, 256, (16, 4, 4, 3), np.uint8))
    command.run(f"{TRAIN} --epochs 2")
    return files()


def in_block(monkeypatch, number, action):
    train_block = Loop.train_block

    def watched(loop):
        if loop.progress.block == number:
            action(loop)
        return train_block(loop)

    monkeypatch.setattr(Loop, "train_block", watched)


@pytest.mark.parametrize("more", ["", "--init-from run"])
def test_divergence_keeps_the_old_run(more, old, command):
    command.run(f"{TRAIN} --overwrite {DIVERGES} {more}", status=1)
    assert "The earlier run in run is kept" in command.log.replace(f"{os.getcwd()}/", "")
    assert files() == old and not Path("run", SCRATCH).exists()


def test_divergence_in_a_new_folder_promises_no_good_model(old, command):
    command.run(f"{TRAIN} --out other {DIVERGES}", status=1)
    assert "Only the starting weights are kept" in command.log


def test_ctrl_c_keeps_the_old_run(old, command, monkeypatch):
    in_block(monkeypatch, 1, lambda loop: signal.raise_signal(signal.SIGINT))
    command.run(f"{TRAIN} --overwrite --seed 5", status=130)
    assert "is as it was" in command.log and files() == old
    command.run(f"{TRAIN} --out other", status=130)
    assert "--resume continues" in command.log


def test_what_a_kill_leaves_resumes_as_the_old_run(old, command, monkeypatch):
    with monkeypatch.context() as patch:
        in_block(patch, 1, lambda loop: shutil.copytree("run", "killed"))
        command.run(f"{TRAIN} --overwrite --seed 5 --epochs 1")
    assert files("killed") == old and Path("killed", SCRATCH).exists()
    assert command.json("train --out killed --resume --epochs 3")["blocks"] == 3
    assert not Path("killed", SCRATCH).exists()


def test_a_kill_while_the_files_change_places(old, command, monkeypatch):
    replace = os.replace
    copies = []

    def watched(source, target):
        if SCRATCH in str(source) and SCRATCH not in str(target):
            copies.append(shutil.copytree("run", f"killed{len(copies)}"))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", watched)
        command.run(f"{TRAIN} --overwrite --seed 5 --epochs 2")
    assert len(copies) > 3
    for copy in copies:
        read_model(copy)
        command.run(f"{TRAIN} --out {copy} --resume --seed 5 --epochs 2")
        assert files(copy)["best.safetensors"] == files()["best.safetensors"]


def test_the_first_good_block_replaces_it(old, command, monkeypatch):
    seen = []
    in_block(monkeypatch, 2, lambda loop: seen.append(files()))
    command.run(f"{TRAIN} --overwrite --seed 5 --epochs 2 --save-every 100")
    assert "result.json" not in seen[0] and b"seed = 5" in seen[0]["config.toml"]
    assert all(seen[0][name] != old[name] for name in ("best.safetensors", "last.safetensors"))


@pytest.mark.parametrize("epochs", [0, 1])
def test_a_run_that_ends_well_replaces_it_and_keeps_modes(epochs, old, command):
    for name in old:
        os.chmod(f"run/{name}", 0o600)
    command.run(f"{TRAIN} --overwrite --seed 5 --epochs {epochs}")
    command.run(f"{TRAIN} --out fresh --seed 5 --epochs {epochs}")
    assert sorted(os.listdir("run")) == sorted(os.listdir("fresh"))
    assert files()["best.safetensors"] == files("fresh")["best.safetensors"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("run").iterdir()} == {0o600}


def test_folds_write_nothing_outside_the_run_folder(command, monkeypatch):
    rows = "".join(f"{n % 7 + 0.5},{n * 0.37}\n" for n in range(40))
    Path("t.csv").write_text(f"a,y\n{rows}")
    used = []
    begin = RunFolder.begin
    monkeypatch.setattr(RunFolder, "begin", lambda *own: used.append(own[0].path) or begin(*own))
    monkeypatch.setattr(tempfile, "tempdir", "/nonexistent")
    command.run("train --data t.csv --target y --net dense:1 --epochs 1 --folds 2 --out run")
    assert used == [Path.cwd() / "run"]
    assert not Path("run", SCRATCH).exists()
