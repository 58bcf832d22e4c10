"""Pretrained ResNets: their features, transfer, fine-tuning, and all that is refused."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file
from safetensors.torch import load_file as load_torch

import mptrain
from mptrain.api.settings import graph_of
from mptrain.data.preprocessing import Preprocessing
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.engine import Samples, State
from mptrain.net.backbones.families import open_backbone
from mptrain.net.backbones.hub import HubUnreachable
from mptrain.runtime.pool import WorkerPool
from mptrain.settings.settings import Settings
from mptrain.training.backbone import pretrained_tensors
from tests.data.images.making import resnet_tensors, write_classes, write_resnet
from tests.processes import run_python
from tests.training import runs
from tools.benchmarks.resnet_peer import ResNet

SHAPE = "--shape 32x32x3"


def assert_same_features(backbone, photos, inside=slice(None), **more):
    settings = Settings(backbone=str(backbone), net="avgpool dense:2", **more)
    shapes = {"x": photos.shape[1:], "y": (1, 1, 2)}
    graph = graph_of(settings, Preprocessing(task="classify", shapes=shapes))
    engine = CpuEngine(graph, None, WorkerPool())
    engine.set_state(State(graph.initial_tensors(0) | pretrained_tensors(graph, settings.network)))
    samples = Samples({"x": photos}, np.arange(len(photos)))
    ours = engine.infer(samples, ["layer4"], scored=False).outputs["layer4"]
    peer = ResNet(load_torch(open_backbone(str(backbone)).checkpoint.path), fold=False)
    theirs = peer(photos if photos.shape[3] == 3 else photos.repeat(3, 3))
    assert abs(ours - theirs)[:, inside, inside].max() < 1e-4 * abs(theirs).max()


def random_photos(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("bottleneck", [False, True])
def test_features_are_those_of_pytorch(tmp_path, bottleneck, finetune):
    path = write_resnet(tmp_path / "r.safetensors", blocks=(2, 1, 3, 1), bottleneck=bottleneck)
    assert_same_features(path, random_photos(2, 45, 70, 3), finetune=finetune)


def test_a_grey_photo_is_three_equal_channels(backbone):
    # Only the zeros of the first padding stand for another colour.
    assert_same_features(backbone, random_photos(1, 320, 320, 1), inside=slice(4, 6))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_published_weights(name, real_data):
    from PIL import Image

    try:
        backbone = open_backbone(name)
    except HubUnreachable as error:
        pytest.skip(str(error))
    assert backbone.origin.licence == "apache-2.0"
    photo = Image.open(real_data / "photos/astronaut.png").convert("RGB").resize((192, 192))
    assert_same_features(name, np.array(photo)[np.newaxis])


def test_transfer_gives_one_file_that_needs_no_backbone(command, backbone):
    write_classes("set/train")
    write_classes("set/test", 2, seed=50)
    os.mkdir("tiny")
    shutil.copy(backbone, "tiny/model.safetensors")
    Path("tiny/README.md").write_text("---\nlicense: mit\n---\n")
    result = command.json(f"train --data set --backbone tiny {SHAPE} --out run")
    assert result["test_error"] == 0 and "features of 24 images" in command.log
    shutil.rmtree("tiny")
    facts = command.json("eval run --data set/test")
    assert facts["loss"] == pytest.approx(result["test_loss"], rel=1e-3)
    facts = command.json("info run")
    assert (facts["backbone"], facts["backbone_licence"]) == ("tiny", "mit")
    assert not any("_norm" in name for name in facts["layers"])

    command.run("export run --out run.onnx")
    session = onnxruntime.InferenceSession("run.onnx")
    photos = random_photos(3, 32, 32, 3)
    (exported,) = session.run(None, {"x": photos})
    np.testing.assert_allclose(exported, mptrain.load("run").predict(photos), atol=1e-4)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["mptrain"])
    assert metadata["backbone"] == {"name": "tiny", "licence": "mit"}


@pytest.mark.parametrize("more", [{}, {"finetune": True}], ids=["frozen", "finetune"])
def test_a_run_resumes_exactly_on_other_workers(command, backbone, more):
    write_classes("photos")
    settings = {"data": "photos", "backbone": backbone, "shape": "32x32x3", "val_split": 0.2}
    settings |= {"epochs": 3, "batch_size": 4, **more}
    runs.run(out="whole", **settings)
    stop = {"on_block": lambda block: "pruned" if block.block == 1 else None}
    runs.run(stop, out="parts", **settings)
    command.run("train --out parts --resume --workers 2")
    runs.assert_same_run(Path("whole"), Path("parts"))


def test_finetuning_changes_only_the_later_stages(command, backbone):
    write_classes("photos")
    flags = f"--data photos --backbone {backbone} {SHAPE} --finetune --val-split 0"
    command.run(f"train {flags} --epochs 0 --out before")
    assert command.json(f"train {flags} --batch-size 6 --out after")["train_error"] == 0
    before, after = (load_file(f"{run}/last.safetensors") for run in ("before", "after"))
    changed = {name[:6] for name in before if (before[name] != after[name]).any()}
    assert changed == {"layer3", "layer4", "dense1"}


def test_a_head_of_ones_own_reads_any_stage(command, backbone):
    write_classes("photos")
    head = "avgpool:inputs=layer2 dropout:0.1 dense:3"
    command.run(f"train --data photos --backbone {backbone} {SHAPE} --net '{head}' --out run")
    layers = command.json("info run")["layers"]
    assert "layer2" in layers and "layer3" not in layers


def test_a_small_folder_gets_a_hint_and_no_download(command, monkeypatch):
    monkeypatch.setattr("mptrain.net.backbones.hub.download", None)
    write_classes("photos", 2)
    command.run("train --data photos --shape 48x48x3 --net dense:3 --epochs 0 --out run")
    assert "try --backbone facebook/dinov2-small" in command.log


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer1.0.se.fc1.weight": np.ones(3, np.float32)}, "has a tensor 'layer1.0.se"),
        ({"layer2.0.conv2.weight": np.ones((16, 4, 3, 3), np.float32)}, "no layer2.0.conv2.weight"),
        ({"bn1.running_var": np.full(8, np.nan, np.float32)}, "NaN or infinite"),
        ({"bn1.bias": np.ones(8, np.int8)}, "holds I8 values"),
    ],
)
def test_foreign_weights_are_refused(command, change, cause):
    write_classes("photos", 1)
    save_file(resnet_tensors() | change, "other.safetensors")
    command.refuses(f"train --data photos {SHAPE} --backbone other.safetensors --out run", cause)
    assert not os.path.exists("run")


def test_refusals(command, backbone):
    write_classes("photos", 1)
    Path("old.pth").write_bytes(b"\x80\x02")
    Path("page.safetensors").write_text("<html>")
    os.mkdir("vit")
    shutil.copy(backbone, "vit/model.safetensors")
    Path("vit/config.json").write_text('{"architecture": "vit_base_patch16_224"}')
    for flags, cause in {
        "--backbone old.pth": "is a pickle, which is never read",
        "--backbone page.safetensors": "damaged or not a safetensors file",
        "--backbone resnet18": "neither a file nor a name such as timm/resnet18",
        "--backbone vit": "is a 'vit_base_patch16_224'",
        "--finetune": "--finetune needs --backbone",
        f"--backbone {backbone} --normalize mean": "--normalize does not apply",
        f"--backbone {backbone} --shape 32x32x4": "needs grey or RGB",
    }.items():
        command.refuses(f"train --data photos {SHAPE} {flags} --out run", cause)


def test_the_hub_cache_works_offline_and_a_failed_download_is_one_line(
    tmp_path, backbone, monkeypatch
):
    repository = tmp_path / "hub/models--someone--tiny"
    snapshot = repository / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    shutil.copy(backbone, snapshot / "model.safetensors")
    (snapshot / "config.json").write_text('{"architecture": "resnet18"}')
    write_classes(tmp_path / "photos", 1)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    train = ["-m", "mptrain", "train", "--data", tmp_path / "photos", *SHAPE.split(), "--quiet"]
    train += ["--epochs", "0", "--workers", "1", "--out", tmp_path / "run", "--overwrite"]
    done = run_python(*map(str, train), "--backbone", "someone/tiny")
    assert done.returncode == 0, done.stderr
    done = run_python(*map(str, train), "--backbone", "someone/absent")
    assert done.returncode == 2 and done.stderr.count("\n") == 1
    assert "cannot download someone/absent" in done.stderr
