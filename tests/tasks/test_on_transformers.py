"""Every task on photos, and every command on its model, with a tiny DINOv2 as the backbone."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

import mptrain
from mptrain.inference import feature_cache, features
from tests.data.images.making import noisy, save, with_boxes, write_classes
from tests.net.backbones.examples import dinov2
from tests.training import runs


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return dinov2.write(tmp_path_factory.mktemp("dinov2"))


def assert_export_agrees(command):
    command.run("export run --out run.onnx")
    model = mptrain.load("run")
    session = onnxruntime.InferenceSession("run.onnx")
    sides = session.get_inputs()[0].shape[1:]
    photos = np.random.default_rng(0).integers(256, size=(2, *sides), dtype=np.uint8)
    ours = model.predict(photos)
    np.testing.assert_allclose(session.run(None, {"x": photos})[0], ours, atol=2e-4)


@pytest.mark.parametrize(
    ("labels", "task", "most"),
    [(("a;b", "b", "c"), "multilabel", 0.01), ((0.5, 2.25, 4.5), "regress", 0.3)],
)
def test_several_labels_and_numbers(command, tiny, labels, task, most):
    write_classes("photos", 4)
    of_class = dict(zip(("red", "green", "blue"), labels, strict=True))
    rows = [f"{path.name},{of_class[path.parent.name]}\n" for path in Path("photos").glob("*/*")]
    Path("labels.csv").write_text(f"file,target\n{''.join(rows)}")
    data = "--data photos --labels labels.csv"
    command.run(f"train {data} --backbone {tiny} --val-split 0 --out run")
    assert command.json("info run")["task"] == task
    assert command.json(f"eval run {data}")["error"] < most
    assert_export_agrees(command)


def test_defects(command, tiny):
    for number in range(12):
        part = "train" if number < 9 else "test"
        save(f"set/{part}/good/{number}.png", noisy((128, 128, 128), (64, 64), number))
    for number in range(3):
        save(f"set/test/box/{number}.png", with_boxes(number)[0])
    command.run(f"train --task anomaly --data set/train --backbone {tiny} --shape 64x64 --out run")
    assert "photos get 70x70" in command.log
    assert command.json("eval run --data set")["auc"] == 1
    command.run("predict run --data set/test/box --error-maps maps")
    assert len(list(Path("maps").iterdir())) == 3
    assert_export_agrees(command)


@pytest.mark.slow
def test_masks(command, tiny):
    for number in range(8):
        photo, mask = with_boxes(number)
        save(f"photos/{number}.png", photo)
        save(f"masks/{number}.png", mask)
    data = "--data photos --targets masks"
    quick = "--epochs 30 --lr 0.02 --augment none --val-split 0"
    command.run(f"train --task segment {data} --backbone {tiny} {quick} --out run")
    assert command.json(f"eval run {data}")["iou"] > 0.7
    assert_export_agrees(command)


def test_finetuning_changes_the_last_blocks_and_resumes_exactly(command, tiny):
    write_classes("photos", 2)
    settings = {"data": "photos", "backbone": tiny, "finetune": True, "val_split": 0}
    runs.run(out="before", epochs=0, **settings)
    settings |= {"epochs": 3, "batch_size": 3}
    runs.run(out="whole", **settings)
    before, after = (load_file(f"{run}/last.safetensors") for run in ("before", "whole"))
    changed = {name.partition(".")[0] for name in before if (before[name] != after[name]).any()}
    assert changed == {"block2", "block3", "tokens", "dense1"}
    stop = {"on_block": lambda block: "pruned" if block.block == 1 else None}
    runs.run(stop, out="parts", **settings)
    command.run("train --out parts --resume --workers 2")
    runs.assert_same_run(Path("whole"), Path("parts"))


def test_a_head_of_ones_own_reads_any_blocks_map_of_a_crop(command, tiny):
    write_classes("photos", 2)
    head = "--net 'avgpool:inputs=grid2 dense:3' --augment crop:42"
    command.run(f"train --data photos --backbone {tiny} {head} --epochs 1 --out run")
    layers = command.json("info run")["layers"]
    assert "block2" in layers and "block3" not in layers


def test_a_second_run_an_audit_and_a_report_encode_nothing(command, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "MIN_WORK", 0)
    monkeypatch.setattr(feature_cache, "private_cache_folder", lambda name: tmp_path)
    write_classes("photos", 9)
    Path("photos/red/red0.png").rename("photos/blue/red0.png")
    train = f"train --data photos --backbone {tiny} --epochs 20 --split random"
    first = command.json(f"{train} --out run")
    monkeypatch.setattr(features, "_values", lambda *given: pytest.fail("a photo was encoded"))
    assert command.json(f"{train} --out again")["val_loss"] == first["val_loss"]
    assert "blue/red0.png" in command.run("audit run")
    command.run("report run --out page.html")
    assert "red0.png" in Path("page.html").read_text()
