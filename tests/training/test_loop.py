"""The block loop: what it computes, when it stops, and which model it keeps."""

import math

import numpy as np
import pytest
import torch

import mptrain
from mptrain.errors import InputError, RunError
from mptrain.net.model import read_model
from mptrain.runs import folder as folders
from tests.training.runs import SAMPLES, bits, blobs, column, rows, run, tensors


def test_a_whole_run_follows_a_pytorch_loop(base, out, tmp_path):
    settings = base | {"no_shuffle": True, "schedule": "cosine", "block_size": 100}
    run(**settings, epochs=0, out=tmp_path / "start")
    run(**settings, epochs=2, out=out)
    layers = {"dense1": torch.nn.Linear(192, 16), "dense2": torch.nn.Linear(16, 3)}
    net = torch.nn.ModuleDict(layers)
    net.load_state_dict(
        {k: torch.tensor(v) for k, v in tensors(tmp_path / "start", "best").items()}
    )
    data = np.load(base["data"])
    x = torch.tensor(data["x"]).permute(0, 3, 1, 2).flatten(1) / 255
    y = torch.tensor(data["y"])
    batches = list(zip(x.split(16), y.split(16), strict=True)) * 2
    optimizer = torch.optim.Adam(net.parameters(), 0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    losses = []
    for inputs, labels in batches:
        logits = net.dense2(net.dense1(inputs).relu())
        each = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        losses.append(each.detach())
        optimizer.zero_grad()
        each.mean().backward()
        optimizer.step()
        schedule.step()
    for name, values in net.state_dict().items():
        np.testing.assert_allclose(tensors(out)[name], values, atol=2e-4)
    # Blocks are rounded up to 7 whole updates; the third holds an epoch's short last batch.
    assert column(out, "samples") == [0, 112, 224, 332, 444, 556, 600]
    means = [torch.cat(losses[at : at + 7]).mean() for at in range(0, len(losses), 7)]
    np.testing.assert_allclose(column(out, "train_loss")[1:], means, rtol=1e-4)


def test_block_0_changes_nothing_and_counts_toward_no_limit(base, out):
    result = run(**base, blocks=0, out=out)
    drawn = read_model(out).graph.initial_tensors(0)
    assert bits(out, "best") == {name: values.tobytes() for name, values in drawn.items()}
    assert (result["blocks"], result["samples"], result["best_block"]) == (0, 0, 0)
    measured = mptrain.load(out).evaluate(base["data"])
    assert result["train_loss"] == pytest.approx(measured["loss"])
    result = run(**base, blocks=5, stop_error=1, max_time=1e-3, out=out, overwrite=True)
    assert result["blocks"] == 1 and result["samples"] > 0


@pytest.mark.parametrize(
    ("length", "samples"),
    [
        ({"epochs": 2}, [300, 600]),
        ({"epochs": 1.5}, [300, 460]),
        ({"blocks": 3, "block_size": 40}, [48, 96, 144]),
        ({"blocks": 2, "block_size": 700}, [712, 1424]),
        ({"blocks": 9, "epochs": 1}, [300]),
        ({"blocks": 2, "block_size": 1, "accumulate": 3}, [48, 96]),
        ({"epochs": 1, "batch_size": 5000}, [300]),
    ],
)
def test_lengths(length, samples, base, out):
    result = run(**base | length, out=out)
    assert column(out, "samples") == [0, *samples]
    assert (result["stopped"], result["blocks"]) == ("length", len(samples))


def test_blocks_grow_from_the_first_and_change_no_weight(base, out, tmp_path):
    run(**base | {"batch_size": 10}, epochs=2, first_block=20, block_size=150, out=out)
    assert column(out, "samples") == [0, 20, 40, 60, 80, 120, 180, 260, 380, 530, 600]
    run(**base | {"batch_size": 10}, epochs=2, out=tmp_path / "even")
    assert bits(out, "last") == bits(tmp_path / "even", "last")


def test_stop_error_stops_at_the_first_block_that_is_good_enough(base, files, out):
    result = run(**base, val=files["val"], block_size=32, epochs=math.inf, stop_error=0.2, out=out)
    *before, last = column(out, "val_error")
    assert result["stopped"] == "error" and last <= 0.2 < min(before) and len(before) > 1


def test_patience_counts_from_the_best_block(base, files, out):
    result = run(**base | {"lr": 0.05}, val=files["val"], block_size=16, patience=3, out=out)
    assert result["stopped"] == "patience"
    assert column(out, "best")[-4:] == [1, 0, 0, 0]
    assert result["blocks"] == result["best_block"] + 3


def test_max_time_ends_a_block_that_would_never_end(base, out):
    result = run(**base, block_size=2**40, max_time="0.2s", out=out)
    assert (result["stopped"], result["blocks"]) == ("time", 1)
    assert result["samples"] > 0 and column(out, "samples")[-1] == result["samples"]


@pytest.mark.parametrize("metric", ["error", "loss"])
def test_the_best_block_is_kept_between_saves_and_is_what_gets_tested(metric, base, files, out):
    settings = base | files | {"lr": 0.03, "block_size": 16, "blocks": 40, "metric": metric}
    result = run(**settings, save_every=1000, out=out)
    best = min(rows(out), key=lambda row: (row[f"val_{metric}"], row["val_loss"]))
    assert 0 < best["block"] == result["best_block"] < 40
    assert column(out, "saved") == [1, *[0] * 39, 1]
    assert column(out, "best_loss") == list(np.minimum.accumulate(column(out, "val_loss")))
    for key in ("train_error", "train_loss", "val_error", "val_loss"):
        assert result[key] == best[key]
    for part in ("val", "test"):
        scored = mptrain.load(out).evaluate(files[part])
        assert scored["loss"] == pytest.approx(result[f"{part}_loss"])
        assert scored["error"] == pytest.approx(result[f"{part}_error"])


def test_saves_come_when_they_are_due(base, out, monkeypatch):
    saved = []
    write = folders.write_model
    monkeypatch.setattr(
        folders,
        "write_model",
        lambda path, model: (
            saved.append(model.checkpoint["progress"]["last"]),
            write(path, model),
        ),
    )
    run(**base, blocks=7, block_size=16, save_every=3, out=out)
    assert [block["block"] for block in saved] == [0, 3, 6, 7]


def test_a_hook_sees_each_block_on_the_disk_and_can_end_the_run(base, out):
    def on_block(block):
        assert len(rows(out)) == block.block + 1
        return "pruned" if block.block == 2 else None

    result = run({"on_block": on_block}, **base, epochs=9, save_every=5, out=out)
    assert (result["stopped"], result["blocks"]) == ("pruned", 2)
    assert read_model(out / "last.safetensors").checkpoint["progress"]["last"]["block"] == 2


def test_a_nan_loss_stops_at_once_and_keeps_the_last_good_model(out, tmp_path):
    x = np.random.default_rng(0).normal(size=(640, 4)).astype(np.float32)
    y = x.sum(1, keepdims=True)
    x[400] = 1e25
    np.savez(tmp_path / "spike.npz", x=x, y=y)
    settings = {"data": tmp_path / "spike.npz", "net": "dense:1", "optimizer": "sgd", "lr": 0.05}
    settings |= {"batch_size": 16, "block_size": 128, "no_shuffle": True, "save_every": 100}
    with pytest.raises(RunError, match=r"NaN or infinite in block 4.*lower --lr"):
        run(**settings, epochs=math.inf, out=out)
    run(**settings, blocks=3, out=tmp_path / "good")
    assert bits(out, "best") == bits(tmp_path / "good", "best")
    assert len(rows(out)) == 4 and not (out / "result.json").exists()


def test_weights_that_overflow_in_a_blocks_last_update_are_not_saved(base, out):
    with pytest.raises(RunError, match="weights are NaN or infinite in block 1"):
        steps = {"net": "dense:3", "optimizer": "sgd", "lr": 1e25, "weight_decay": 1}
        run(**base | steps, block_size=2 * base["batch_size"], out=out)
    assert all(np.isfinite(values).all() for values in tensors(out).values())


def test_a_continued_run_never_replaces_a_better_model(base, files, out):
    run(**base, val=files["val"], epochs=5, out=out)
    good = bits(out, "best")
    worse = base | {"lr": 3.0, "val": files["val"], "epochs": 1}
    result = run(**worse, init_from=out / "best.safetensors", out=out, overwrite=True)
    assert result["best_block"] == 0 and bits(out, "best") == good != bits(out)


def test_a_run_from_its_own_folders_model_keeps_it_through_block_0(base, out, monkeypatch):
    run(**base, epochs=1, out=out)
    good = bits(out, "best")
    monkeypatch.setattr("mptrain.training.loop.Loop.run", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(**base, init_from=out, out=out, overwrite=True)
    assert bits(out, "best") == good


def test_an_autoencoder_grows_a_stage_at_a_time(files, out, tmp_path, caplog):
    common = {"data": files["data"], "task": "autoencode", "epochs": 5, "lr": 0.02}
    run(**common, net="dense:12:name=outer tanh dense:192:name=back", out=out)
    layers = {
        "image": {"kind": "data"},
        "outer": {"kind": "dense", "units": 12, "lr_scale": 0},
        "code": {"kind": "tanh"},
        "inner": {"kind": "dense", "units": 4},
        "back": {"kind": "dense", "units": 12},
        "cost": {"kind": "squared_error", "inputs": ["back", "code"]},
    }
    with caplog.at_level("INFO", "mptrain"):
        result = run(**common, layers=layers, init_from=out, out=tmp_path / "second")
    assert "took outer from" in caplog.text and "inner, back start afresh" in caplog.text
    assert bits(tmp_path / "second")["outer.weight"] == bits(out, "best")["outer.weight"]
    assert result["train_error"] < column(tmp_path / "second", "train_error")[0] / 2
    with pytest.raises(InputError, match="no layer of"):
        run(**common, net="dense:192", init_from=out, out=tmp_path / "third")


def test_four_minibatches_of_8_make_the_update_of_one_of_32(base, out, tmp_path):
    settings = base | {"optimizer": "sgd", "lr": 0.05, "epochs": 1}
    run(**settings | {"batch_size": 8, "accumulate": 4}, out=out)
    run(**settings | {"batch_size": 32}, out=tmp_path / "whole")
    for name, values in tensors(tmp_path / "whole").items():
        np.testing.assert_allclose(tensors(out)[name], values, atol=1e-6)


@pytest.mark.parametrize("optimizer", [None, "adagrad", "rprop"])
def test_a_run_with_no_more_than_data_learns(optimizer, files, out):
    net = optimizer and "dense:3"
    result = run(data=files["data"], test=files["test"], optimizer=optimizer, net=net, out=out)
    assert result["test_error"] < 0.15


def test_the_seed_alone_decides_the_run(base, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run(**base, epochs=1, seed=seed, out=tmp_path / name)
    assert bits(tmp_path / "a") == bits(tmp_path / "b") != bits(tmp_path / "c")


def test_the_rmse_is_of_the_pixels_inside_the_border(out, tmp_path):
    images = blobs(SAMPLES, 1)["x"]
    np.save(path := tmp_path / "images.npy", images)
    np.save(known := tmp_path / "known.npy", blobs(SAMPLES, 2)["x"])
    result = run(data=known, val=path, net="conv:3:3", loss_border=2, epochs=1, out=out)
    misses = (mptrain.load(out).predict(images) - images / 255)[:, 2:-2, 2:-2]
    assert result["val_error"] == pytest.approx(np.sqrt((misses**2).mean()), rel=1e-5)
