import numpy as np
import pytest
from PIL import Image

import mptrain


def test_eval_at_the_networks_size_gives_the_engines_scores(tmp_path):
    random = np.random.default_rng(0)
    for part in ("photos", "masks"):
        (tmp_path / part).mkdir()
    for number in range(12):
        pixels = random.integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"photos/{number}.png")
        mask = (pixels[..., 0] > 150 + 5 * number).astype(np.uint8)
        Image.fromarray(mask).save(tmp_path / f"masks/{number}.png")
    photos, masks = tmp_path / "photos", tmp_path / "masks"
    scored = {"test": photos, "test_targets": masks, "split": "random"}
    training = {"net": "conv:2:1", "epochs": 30, "lr": 0.3, "augment": "none", "workers": 1}
    result = mptrain.train(
        data=photos, targets=masks, task="segment", out=tmp_path / "run", **scored, **training
    )
    facts = mptrain.load(tmp_path / "run").evaluate(photos, targets=masks)
    for name in ("error", "loss", "trivial_error", "trivial_loss", "loss_high"):
        assert facts[name] == pytest.approx(result[f"test_{name}"], 1e-3)
    assert facts["iou_low"] < facts["iou"] < facts["iou_high"]
    assert facts["beats_trivial"] and result["beats_trivial"]
