"""Augmentation of photos, the upscaler, and windows of sensor data."""

import numpy as np
import pytest

import mptrain
from mptrain.data.arrays.access import take
from mptrain.data.dataset import Dataset
from mptrain.data.images.augment import Augmentation, augmented
from mptrain.data.images.masks import OneHot
from mptrain.data.preprocessing import Preprocessing
from tests.data.images.making import with_boxes
from tools.benchmarks.photos import lanczos_psnr


def test_a_mask_follows_its_photo_and_each_epoch_is_new():
    photo, numbers = (each[np.newaxis, :56, :56] for each in with_boxes(0))
    arrays = {"x": photo, "y": OneHot(numbers[..., np.newaxis], 2)}
    plain = Dataset(arrays, Preprocessing(task="segment", shapes={}))
    data = augmented(plain, Augmentation(0.4, 0.2, True), seed=0)
    photos, masks = (take(data.arrays[name], np.arange(12)).astype(int) for name in "xy")
    red = photos[..., 0] - photos[..., 1] > 60
    assert (red != (masks[..., 1] == 255)).mean() < 0.02
    assert len({mask.tobytes() for mask in masks}) == 12
    assert np.array_equal(take(data.arrays["x"], np.array([5]))[0], photos[5])
    assert data.fingerprint == plain.fingerprint


@pytest.mark.slow
def test_a_short_run_of_the_upscaler_beats_lanczos(command, real_data):
    command.run(f"train --data {real_data}/photos --degrade downscale:2 --epochs 2 --out run")
    pattern = "flowers/test/daisy/1[01]*"
    psnr = command.json(f"eval run --data '{real_data}/{pattern}'")["psnr"]
    assert psnr > lanczos_psnr(sorted(real_data.glob(pattern))) + 0.1


def windows(count, seed):
    """Three sensors, of which one swings at the class's own frequency and at any phase."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    signals = random.normal(size=(count, 60, 3)) * (1, 50, 0.5)
    phases = random.uniform(0, 7, (count, 1))
    signals[:, :, 2] += np.sin(np.arange(60) * (0.3 + 0.3 * labels[:, None]) + phases)
    return signals.astype(np.float32), labels


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)], ids=["steps first", "channels first"])
def test_the_preset_classifies_windows(tmp_path, axes):
    (x, y), (new_x, new_y) = windows(150, 0), windows(60, 1)
    mptrain.train(data=(x.transpose(axes), y), preset="signals", epochs=15, workers=1, out=tmp_path)
    model = mptrain.load(tmp_path)
    chances = model.predict(new_x.transpose(axes))
    assert (chances.argmax(1) == new_y).mean() > 0.9
    assert np.array_equal(chances, model.predict(new_x[:, np.newaxis]))
