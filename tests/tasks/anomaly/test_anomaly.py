"""PatchCore, from good photos to verdicts, heat maps and AUROC."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from sklearn.metrics import pairwise_distances, roc_auc_score

import mptrain
from mptrain.cli.main import main
from mptrain.net.model import read_model
from mptrain.tasks.anomaly.coreset import Coreset
from tests.data.images.making import noisy, save, with_boxes


@pytest.fixture(scope="module")
def parts(tmp_path_factory, backbone):
    """A data set in MVTec's layout, with a run beside its folders."""
    root = tmp_path_factory.mktemp("parts")
    for n in range(24):
        save(root / f"{'train' if n < 20 else 'test'}/good/{n}.png", noisy(128, (60 + n, 64), n))
    for n in range(4):
        photo, numbers = with_boxes(n)
        save(root / f"test/stain/{n}.png", photo)
        save(root / f"ground_truth/stain/{n}_mask.png", numbers * 255)
    train = f"train --task anomaly --data {root} --backbone {backbone} --out {root}/run"
    assert main([*train.split(), "--workers", "1", "--quiet"]) == 0
    return root


def test_the_coreset_leaves_no_cluster_out():
    random = np.random.default_rng(0)
    centres = random.normal(0, 10, (12, 5))
    coreset = Coreset(24, 5, seed=0)
    for count in (12, 24):
        owners = np.r_[np.zeros(2000, int), 1:12]
        coreset.grow((centres[owners] + random.normal(0, 0.1, (2011, 5))).astype("f4"), count)
    assert pairwise_distances(centres, coreset.points).min(1).max() < 1


def test_the_network_measures_the_distance_to_the_nearest_patch(parts):
    model = mptrain.load(parts / "run")
    patches = model.predict(parts / "test/stain", layer="projected")
    bank = read_model(parts / "run").tensors["bank.weight"][:, :, 0, 0] / 2
    expected = pairwise_distances(patches.reshape(-1, bank.shape[1]).astype(float), bank).min(1)
    found = model.predict(parts / "test/stain", layer="sqrt1")
    np.testing.assert_allclose(found.ravel(), expected, rtol=1e-3, atol=1e-2)


def test_verdicts_and_heat_maps(command, parts):
    rows = command.rows(f"predict {parts}/run --data {parts}/test --error-maps maps")
    assert list(rows[0]) == ["file", "score", "prediction"]
    threshold = command.json(f"info {parts}/run")["threshold"]
    for row in rows:
        assert (row["prediction"] == "anomaly") == (float(row["score"]) > threshold)
        assert row["prediction"] == "anomaly" or row["file"].startswith("good")
    photo, numbers = with_boxes(0)
    drawn = np.asarray(Image.open("maps/stain/0.png"), int)
    redness = drawn[:, :, 0] - drawn[:, :, 1]
    assert drawn.shape == photo.shape and redness[numbers == 1].mean() > 180
    rows = command.rows(f"predict {parts}/run --data {parts}/test --threshold 1e9")
    assert {row["prediction"] for row in rows} == {"good"}


def test_aurocs_are_those_of_scikit_learn(command, parts):
    facts = command.json(f"eval {parts}/run --data {parts}")
    paths = sorted(parts.glob("test/*/*"))
    maps = mptrain.load(parts / "run").predict(parts / "test", layer="heat_map")
    truths = []
    scores = []
    for path, heats in zip(paths, maps, strict=True):
        size = Image.open(path).size
        scores.append(np.ravel(Image.fromarray(heats[:, :, 0]).resize(size, Image.BILINEAR)))
        stained = path.parent.name == "stain"
        truths.append(with_boxes(int(path.stem))[1].ravel() if stained else 0 * scores[-1])
    expected = roc_auc_score(np.concatenate(truths), np.concatenate(scores))
    assert facts["pixel_auc"] == pytest.approx(expected, abs=1e-4) and expected > 0.9
    assert facts["auc"] == roc_auc_score([own.any() for own in truths], maps.max((1, 2, 3))) == 1
    assert facts["per_class"]["stain"] == {"called_anomaly": 1, "samples": 4}


def test_workers_and_resuming_change_nothing(command, parts, backbone):
    train = f"train --task anomaly --data {parts} --backbone {backbone} --out run --workers 2"
    first = command.json(train)
    assert first["test_auc"] == 1 and "5% false alarms, by 20 good photos" in command.log
    assert command.json(f"{train} --resume")["threshold"] == first["threshold"]
    assert (
        Path("run/best.safetensors").read_bytes() == (parts / "run/best.safetensors").read_bytes()
    )


def test_onnx_gives_the_score(command, parts):
    command.run(f"export {parts}/run --out model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    photos = noisy(90, session.get_inputs()[0].shape[1:3], 0)[np.newaxis]
    expected = mptrain.load(parts / "run").predict(photos)
    np.testing.assert_allclose(session.run(None, {"x": photos})[0], expected, rtol=1e-3)


def test_refusals(command, parts, backbone):
    train = "train --task anomaly --out run"
    command.refuses(f"{train} --data {parts}/train", "needs --backbone")
    train += f" --backbone {backbone}"
    command.refuses(f"{train} --data {parts}/train --epochs 3", "trains no weights")
    command.refuses(f"{train} --data {parts}/train --patch 32x32", "takes whole images")
    assert not os.path.exists("run")
    command.refuses(f"eval {parts}/run --data {parts}/test/stain", "which photos are defective")
    command.refuses(f"eval {parts}/run --data {parts} --top-k 1", "--top-k does not apply")
    command.refuses(f"predict {parts}/run --data {parts}/test --error-maps {parts}/test/m", "among")
