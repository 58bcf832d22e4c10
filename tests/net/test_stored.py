"""Model files of every released format must go on giving these predictions."""

from pathlib import Path

import numpy as np
import pytest

import mptrain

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
