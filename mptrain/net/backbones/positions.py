"""Brings a transformer's grid of position embeddings to another count of patches."""

import numpy as np

# PyTorch's constant of cubic convolution. Pillow's is -0.5, and would give other features.
CUBIC = -0.75


def resized_positions(grid: np.ndarray, height: int, width: int) -> np.ndarray:
    """H×W×C as `F.interpolate` resizes it: bicubically, without `align_corners` or antialiasing."""
    if grid.shape[:2] == (height, width):
        return grid
    return _resized(_resized(grid, height).swapaxes(0, 1), width).swapaxes(0, 1)


def _resized(values: np.ndarray, count: int) -> np.ndarray:
    """The values with so many places along the first axis. The edges repeat outwards."""
    centres = (np.arange(count) + 0.5) * len(values) / count - 0.5
    result = np.zeros((count, *values.shape[1:]), np.float32)
    for offset in (-1, 0, 1, 2):
        places = np.floor(centres).astype(int) + offset
        weights = _cubic(abs(places - centres)).astype(np.float32)
        result += weights[:, None, None] * values[places.clip(0, len(values) - 1)]
    return result


def _cubic(distances: np.ndarray) -> np.ndarray:
    """The weights of neighbours at those distances, which are at most 2."""
    near = ((CUBIC + 2) * distances - (CUBIC + 3)) * distances**2 + 1
    far = CUBIC * (((distances - 5) * distances + 8) * distances - 4)
    return np.where(distances <= 1, near, far)
