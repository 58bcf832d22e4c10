"""Small square versions of photos, as N×C×side×side floats."""

import functools
from collections.abc import Iterator

import numpy as np

from mptrain.data.arrays.access import Array, pieces
from mptrain.data.arrays.copies import digests
from mptrain.data.images.patches import Patches

# Of a longer side, only every second, third, ... pixel is looked at.
MAX_READ_SIDE = 512


class Thumbnails:
    """The photos of an array. Patches stand for the whole photos that they are cut from."""

    def __init__(self, array: Array) -> None:
        self.array = array
        if isinstance(array, Patches):
            self.owners = array.owners  # The photo of each of the array's rows.
            self.shortest = min(min(image.shape[:2]) for image in array.images)
        else:
            self.owners = np.arange(len(array))
            self.shortest = min(array.shape[1:3])

    def survey(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Return every photo's digest, and its thumbnail in bytes."""
        keys = []
        small = []
        for part in self._parts(None):
            keys.append(digests(part))
            small.append(np.rint(_shrunk(part, side)).astype(np.uint8))
        return np.concatenate(keys), np.concatenate(small)

    def of(self, photos: np.ndarray, side: int) -> np.ndarray:
        """Return those photos, in that order, each stretched to a square."""
        rising, places = np.unique(photos, return_inverse=True)
        return np.concatenate([_shrunk(part, side) for part in self._parts(rising)])[places]

    def _parts(self, photos: np.ndarray | None) -> Iterator[np.ndarray]:
        if not isinstance(self.array, Patches):
            return pieces(self.array, photos)
        images = self.array.images
        return (images[n][None] for n in (range(len(images)) if photos is None else photos))


def _shrunk(images: np.ndarray, side: int) -> np.ndarray:
    down, across = (max(1, length // MAX_READ_SIDE) for length in images.shape[1:3])
    colours = 3 if images.shape[3] >= 3 else 1
    images = images[:, down // 2 :: down, across // 2 :: across, :colours]
    count, height, width, _ = images.shape
    rows = _weights(height, side) @ images.reshape(count, height, -1).astype(np.float32)
    planes = np.ascontiguousarray(rows.reshape(count, side, width, colours).transpose(0, 3, 1, 2))
    return (planes.reshape(-1, width) @ _weights(width, side).T).reshape(count, colours, side, side)


def blurred(planes: np.ndarray, side: int, reach: float = 1.0) -> np.ndarray:
    """Return square planes at another size, each value a mean over `reach` pixels to each side."""
    weights = _weights(planes.shape[-1], side, reach)
    return weights @ planes @ weights.T


@functools.lru_cache(64)
def _weights(old: int, new: int, reach: float = 1.0) -> np.ndarray:
    """Return the new × old matrix of a triangular filter."""
    centres = (np.arange(new) + 0.5) * old / new
    distances = abs(np.arange(old) + 0.5 - centres[:, None]) / (reach * max(1, old / new))
    weights = (1 - distances).clip(0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
