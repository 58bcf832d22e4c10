"""However a run is cut up, spread out or fed, it has the same bits."""

import json
import shutil

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import mptrain
from mptrain.data import prefetcher
from mptrain.errors import InputError
from mptrain.net.model import KEY, read_model
from tests.training.runs import (
    CONVNET,
    SAMPLES,
    after_polls,
    assert_close_runs,
    assert_same_run,
    blobs,
    contents,
    run,
    tensors,
    untimed,
)


@pytest.fixture
def rich(base, files):
    return (
        base
        | files
        | {"net": CONVNET, "augment": "shift:1,flip", "normalize": "standard"}
        | {"schedule": "cosine", "warmup": 5, "epochs": 2, "block_size": 200}
    )


@pytest.mark.parametrize(
    "more", [{}, {"batch_size": 1, "optimizer": "sgd"}, {"accumulate": 2, "clip": 1.0}], ids=str
)
def test_a_run_interrupted_again_and_again_equals_an_unbroken_one(
    more, rich, out, tmp_path, monkeypatch
):
    whole = run(**rich | more, out=tmp_path / "whole")
    # The hook is polled after each load, however quick the engine.
    monkeypatch.setattr(prefetcher, "MAX_SAMPLES", 64)
    inside = 0
    for sitting in range(100):
        result = run(after_polls(1 + sitting), **rich | more, resume=True, out=out)
        if result["stopped"] != "signal":
            break
        progress = read_model(out / "last.safetensors").checkpoint["progress"]
        if progress["tally"]["count"] > 0:
            inside += 1
    assert inside and untimed(result) == untimed(whole)
    assert_same_run(out, tmp_path / "whole")


def test_1_2_and_5_workers_give_the_same_bits(rich, command, tmp_path):
    run(**rich, out=tmp_path / "thread")
    for workers in (1, 2, 5):
        folder = tmp_path / str(workers)
        assert command("train", **rich, workers=workers, out=folder).returncode == 0
        assert_same_run(folder, tmp_path / "thread")


def test_a_streamed_raw_file_gives_the_bits_of_a_resident_one(command, out, tmp_path, monkeypatch):
    blobs(SAMPLES, 1)["x"].tofile(raw := tmp_path / "images.raw")
    settings = {"data": raw, "shape": "8x8x3", "net": "conv:4:3 relu conv:3:3", "val_split": 0.2}
    settings |= {"epochs": 3, "block_size": 500, "batch_size": 7}
    run(**settings, out=tmp_path / "resident")
    monkeypatch.setattr(prefetcher, "WORKING_SET_BYTES", 50 * 192)
    assert "streamed" in command("train", **settings, stream=True, workers=2, out=out).stderr
    assert_same_run(out, tmp_path / "resident")
    assert contents(out)["preview.png"] == contents(tmp_path / "resident")["preview.png"]


def test_blocks_that_came_after_the_last_save_are_done_again(rich, out, tmp_path):
    settings = rich | {"block_size": 48, "save_every": 4}
    with pytest.raises(ZeroDivisionError):
        run({"on_block": lambda block: 1 / (block.block - 7) and None}, **settings, out=out)
    with open(out / "metrics.csv", "a") as file:
        file.write("8,38")
    (out / ".last.safetensors.123.tmp").write_bytes(b"half")
    run(resume=True, out=out)
    run(**settings, out=tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")
    assert contents(out).keys() == contents(tmp_path / "whole").keys()


def test_a_finished_run_is_reprinted_and_can_be_made_longer(base, files, out, tmp_path):
    first = run(**base, epochs=1, resume=True, out=out)
    before = contents(out)
    assert run(**base, epochs=1, resume=True, out=out) == first
    assert contents(out) == before
    tested = run(test=files["test"], resume=True, out=out)
    assert tested["test_error"] is not None and tested["samples"] == first["samples"]
    moved = shutil.copy(base["data"], tmp_path / "moved.npz")
    run(data=moved, epochs=3, resume=True, out=out)
    run(**base, epochs=3, out=tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")


def test_a_finished_run_is_tested_on_arrays_that_it_has_not_seen(base, out):
    run(**base, epochs=1, out=out)
    assert mptrain.train(test=blobs(9, 5), workers=1, resume=True, out=out)["test_loss"] > 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"lr": 0.1}, "--lr was 0.005, not 0.1"),
        ({"seed": 1}, "--seed was 0, not 1"),
        ({"net": "dense:3"}, "--net was"),
        ({"greedy": True}, "--greedy was False"),
        ({"val_split": 0.1}, "--val-split was"),
        ({"overwrite": True}, "cannot go together"),
    ],
)
def test_other_changes_are_refused_and_lose_nothing(change, words, base, out):
    run(**base, epochs=1, out=out)
    before = contents(out)
    with pytest.raises(InputError, match=words):
        run(**base | change, epochs=2, resume=True, out=out)
    assert contents(out) == before


@pytest.mark.parametrize("part", ["data", "val"])
def test_data_that_changed_by_one_byte_is_refused(part, base, files, out, tmp_path):
    paths = {key: shutil.copy(files[key], tmp_path) for key in ("data", "val")}
    run(**base | paths, epochs=1, out=out)
    before = contents(out)
    arrays = dict(np.load(paths[part]))
    arrays["x"][50, 3, 3, 1] ^= 1
    np.savez(paths[part], **arrays)
    with pytest.raises(InputError, match=f"--{part} has changed"):
        run(epochs=2, resume=True, out=out)
    assert contents(out) == before


def test_a_finished_run_without_its_checkpoint_is_not_started_afresh(base, out):
    run(**base, epochs=1, out=out)
    (out / "last.safetensors").unlink()
    before = contents(out)
    with pytest.raises(InputError, match=r"lost its last\.safetensors"):
        run(**base, resume=True, out=out)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda record, values: record.update(format=2), "format 2.*upgrade"),
        (lambda record, values: record["progress"].update(step=-1), "damaged"),
        (lambda record, values: record.update(updates_before=3), "lacks before/"),
        (lambda record, values: values.update({"dense1.bias.exp_avg": np.ones(2, "f")}), "not fit"),
    ],
)
def test_a_damaged_checkpoint_is_refused(damage, words, base, out):
    run(**base, epochs=1, out=out)
    with safe_open(out / "last.safetensors", "np") as stored:
        header = json.loads(stored.metadata()[KEY])
        values = tensors(out)
    damage(header["checkpoint"], values)
    save_file(values, out / "last.safetensors", {KEY: json.dumps(header)})
    with pytest.raises(InputError, match=words):
        run(epochs=2, resume=True, out=out)


def test_a_run_goes_from_one_engine_to_the_other_and_back(base, command, out, tmp_path):
    run(**base, epochs=3, out=tmp_path / "cpu")
    run(**base, epochs=1, out=out)
    on_xla = command("train", engine="xla", epochs=2, resume=True, out=out)
    assert "XLA runs on 1 × " in on_xla.stderr and "resuming after 300 samples" in on_xla.stderr
    run(engine="cpu", epochs=3, resume=True, out=out)
    assert_close_runs(out, tmp_path / "cpu")
