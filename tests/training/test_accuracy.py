"""Floors on real data. Each comment gives what PyTorch reaches with the same network."""

import json

import numpy as np
import pytest
from PIL import Image


@pytest.mark.slow
def test_an_mlp_on_fashion_mnist_with_default_settings(real_data, command, out):
    data, test = (
        real_data / "fashion-mnist" / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")
    )
    net = "dense:256 relu dense:10"
    done = command("train", data=data, test=test, net=net, epochs=5, out=out, print_json=True)
    assert json.loads(done.stdout)["test_error"] <= 0.125  # 0.117


@pytest.mark.slow
def test_an_autoencoder_on_cifar_10_packed_to_raw(real_data, command, out, tmp_path):
    raw = {part: tmp_path / f"{part}.raw" for part in ("train", "test")}
    for path, photos in zip(raw.values(), ("test", "train/cat"), strict=True):
        command("pack", real_data / "cifar10" / photos, shape="32x32x3", out=path)
    settings = {"data": raw["train"], "test": raw["test"], "shape": "32x32x3", "epochs": 5}
    settings |= {"net": "conv:16:4:2 relu conv:32:4:2 relu deconv:16:4:2 relu deconv:3:4:2"}
    settings |= {"batch_size": 32, "optimizer": "adam", "lr": 0.003, "schedule": "cosine"}
    done = command("train", **settings, out=out, print_json=True)
    assert json.loads(done.stdout)["test_error"] <= 0.05
    true, made = (np.asarray(Image.open(out / f"preview.{n}.tga")) for n in (0, 1))
    assert true.tobytes() == np.fromfile(raw["train"], np.uint8, true.size).tobytes()
    assert np.corrcoef(true.ravel(), made.ravel())[0, 1] > 0.9
    for path in raw.values():
        path.unlink()
