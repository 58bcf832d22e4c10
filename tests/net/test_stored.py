"""Model files of every released format must go on giving these predictions."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import mptrain
from mptrain.cli.main import main

STORED = Path(__file__).parents[1] / "stored" / "model-1"


@pytest.mark.parametrize(
    ("name", "data", "classes"),
    [
        ("classes", "rows.csv", ("cheap", "dear")),
        ("amounts", "rows.csv", ()),
        ("images", "images.npy", (1, 2, 3)),
        ("upscaler", "images.npy", ()),
    ],
)
def test_format_1(name, data, classes):
    model = mptrain.load(STORED / f"{name}.safetensors")
    expected = STORED / f"{name}.expected.npy"
    np.testing.assert_allclose(model.predict(STORED / data), np.load(expected), 1e-5, 1e-5)
    assert model.classes == classes


@pytest.mark.parametrize("task", ["anomaly", "segment"])
def test_format_1_of_photo_tasks(task):
    stored = STORED.with_name("photo-models-1")
    made = mptrain.load(stored / f"{task}.safetensors").predict(stored / "photo.png")
    np.testing.assert_allclose(made, np.load(stored / f"{task}.expected.npy"), 1e-4, 1e-5)


def test_format_2_of_onnx_metadata(tmp_path):
    stored = STORED.with_name("onnx-2")
    out = tmp_path / "raw.onnx"
    assert not main(["export", f"{stored}/model.safetensors", "--raw-columns", f"--out={out}"])
    [metadata] = onnx.load(out).metadata_props
    expected = json.loads((stored / "metadata.json").read_text())
    assert json.loads(metadata.value).items() >= expected.items()
