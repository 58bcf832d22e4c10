"""A few numbers for each photo, which cropping and brightening change little."""

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.images.copies.alignment import grid, sampled
from mptrain.data.images.copies.thumbnails import blurred

SIZE = 32
LAYOUT_SIDE = 6
QUANTILES = 8
# So many altered photos show what alterations do.
TRIALS = 1024
MAX_CROP = 0.1  # Of a side, at each of its ends.
MAX_GAIN = 1.4
# This share of the mean variance is added in every direction, for alterations that were not tried.
SHRINKAGE = 0.03
PHOTOS_AT_ONCE = 2048
# Brightness, red against green, and blue against yellow.
OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [-0.5, -0.5, 1]], np.float32)


class Signatures:
    """The directions in which these photos differ most, measured by how a photo and its copy do."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        some = np.resize(spread(len(thumbnails), TRIALS), TRIALS)
        photos = thumbnails[some].astype(np.float32)
        features = _features(photos).astype(np.float64)
        changes = _features(_altered(photos)) - features
        noise = changes.T @ changes / TRIALS
        noise += (SHRINKAGE * noise.diagonal().mean() + 1e-9) * np.eye(len(noise))
        whitening = np.linalg.inv(np.linalg.cholesky(noise)).T
        self.centre = features.mean(0)
        whitened = (features - self.centre) @ whitening
        _, directions = np.linalg.eigh(whitened.T @ whitened)
        self.projection = whitening @ directions[:, -SIZE:]

    def of(self, thumbnails: np.ndarray) -> np.ndarray:
        starts = range(0, len(thumbnails), PHOTOS_AT_ONCE)
        parts = (thumbnails[start : start + PHOTOS_AT_ONCE].astype(np.float32) for start in starts)
        found = [(_features(part) - self.centre) @ self.projection for part in parts]
        return np.concatenate(found, dtype=np.float32)


def _features(photos: np.ndarray) -> np.ndarray:
    """Return where each photo has which colours, and how much of each, whatever its exposure."""
    count, colours, side, _ = photos.shape
    values = photos.reshape(count, colours, -1)
    values = values - values.mean((1, 2), keepdims=True)
    values /= values.std((1, 2), keepdims=True) + 1
    if colours == 3:
        values = OPPONENTS @ values
    layout = blurred(values.reshape(photos.shape), LAYOUT_SIDE)
    step = side**2 // QUANTILES
    quantiles = np.sort(values)[:, :, step // 2 :: step]
    return np.concatenate([layout.reshape(count, -1), quantiles.reshape(count, -1)], 1)


def _altered(photos: np.ndarray) -> np.ndarray:
    """Return the photos cropped and brightened at random."""
    random = np.random.default_rng(0)
    before, after = random.uniform(0, 2 * MAX_CROP, (2, len(photos), 2, 1)).astype(np.float32)
    points = grid(photos.shape[-1])[:2] * (1 - (before + after) / 2) + (before - after) / 2
    gains = MAX_GAIN ** random.uniform(-1, 1, (len(photos), 1, 1)).astype(np.float32)
    return (gains * sampled(photos, points)).clip(0, 255).reshape(photos.shape)
