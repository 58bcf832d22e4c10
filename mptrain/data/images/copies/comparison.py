"""Measures how two photos differ, once they are aligned and equally bright."""

from typing import NamedTuple

import numpy as np

from mptrain.data.images.copies.alignment import IDENTITY, aligned, grid, sampled
from mptrain.data.images.copies.thumbnails import blurred

# Pairs that fit worse than this after the first steps of aligning will never fit.
HOPELESS_MISFIT = 0.3
# The most by which an entry of a copy's warp differs from the identity's, and its most shear.
MAX_DISTORTION = 0.35
MAX_SHEAR = 0.06
# Resampling and compression change a pixel by some levels, a share of the photo's contrast, and
# a share of the change to the next pixel.
NOISE_LEVELS = 2.0
NOISE_SHARE = 0.1
SLOPE_SHARE = 0.5
# Detail is what a blur of this reach removes, if that is more than these levels and this share.
DETAIL_REACH = 3
DETAIL_LEVELS = 0.3
DETAIL_SHARE = 0.01
# Texture is detail that fills a patch of this reach, which an outline does not.
TEXTURE_REACH = 12


class Likeness(NamedTuple):
    """How the photos of some pairs compare."""

    # What is left at the worst spot, in units of what copying explains. A thing that only one of
    # them has shows here, however small a part of the photo it is.
    difference: np.ndarray
    shared: np.ndarray  # The share of the area where both have the same detail.
    detailed: np.ndarray  # The share where either has any.
    texture: np.ndarray  # That first share in the part where it is highest. Outlines give little.
    moved: np.ndarray  # How far the warp takes any point, as a share of the side.
    gain: np.ndarray  # How many times as much contrast one of them has.


def roughly_aligned(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the warps between pairs of small thumbnails, and their misfits from 0 to 1."""
    greys = [photos.mean(1, np.float32, keepdims=True) for photos in (first, second)]
    first, second = (blurred(grey, grey.shape[-1], 1.5) for grey in greys)
    warps, misfits = aligned(first, second, np.tile(IDENTITY, (len(first), 1, 1)), 2)
    some = np.flatnonzero(misfits < HOPELESS_MISFIT)
    if len(some):
        warps[some], misfits[some] = aligned(first[some], second[some], warps[some], 4)
    return warps, misfits


def are_slight(warps: np.ndarray) -> np.ndarray:
    """Return whether a slight crop, shift or turn could give each warp."""
    shears = abs(warps[:, 0, 1] + warps[:, 1, 0])
    return (abs(warps - IDENTITY).max((1, 2)) < MAX_DISTORTION) & (shears < MAX_SHEAR)


def likeness(first: np.ndarray, second: np.ndarray, warps: np.ndarray | None) -> Likeness:
    """Compare pairs of larger thumbnails, whose warps are roughly known, or else as they lie."""
    side = first.shape[-1]
    first, second = (blurred(photos, side, 1.5) for photos in (first, second))
    if warps is None:
        warps = np.tile(IDENTITY, (len(first), 1, 1))
    else:
        greys = [_grey(first), _grey(second)]
        warps, _ = aligned(blurred(greys[0], side // 2), blurred(greys[1], side // 2), warps, 2)
        warps, _ = aligned(greys[0], greys[1], warps, 1)
    points = warps[:, :2] @ grid(side)
    second = sampled(second, points).reshape(first.shape)
    edge = 1 - 3 / side
    is_inside = (abs(points) < edge).all(1) & (abs(grid(side)[:2]) < edge).all(0)
    inside = is_inside.reshape(-1, 1, side, side).astype(np.float32)

    # Highlights that the brighter one has lost can be taken from the darker one, but not put back.
    swaps = _mean(first, inside) > _mean(second, inside)
    dark = np.where(swaps, second, first)
    bright = np.where(swaps, first, second)
    contrast = _contrast(bright, inside)
    gain = contrast / _contrast(dark, inside)
    toned = _toned(dark, bright, inside)

    slopes = np.maximum(_slopes(bright), _slopes(toned))
    allowed = NOISE_LEVELS + NOISE_SHARE * contrast + SLOPE_SHARE * slopes
    excess = abs(bright - toned).max(1, keepdims=True) / allowed * inside

    details = [grey - blurred(grey, side, DETAIL_REACH) for grey in map(_grey, (bright, toned))]
    strength = np.maximum(abs(details[0]), abs(details[1]))
    is_detailed = strength > DETAIL_LEVELS + DETAIL_SHARE * contrast
    is_shared = is_detailed & (abs(details[0] - details[1]) < strength / 2)
    return Likeness(
        difference=blurred(excess, side, 2).max((1, 2, 3)),
        shared=_mean(is_shared, inside).ravel(),
        detailed=_mean(is_detailed, inside).ravel(),
        texture=blurred(is_shared * inside, side, TEXTURE_REACH).max((1, 2, 3)),
        moved=abs(warps - IDENTITY).sum(2).max(1) / 2,
        gain=np.maximum(gain, 1 / gain).ravel(),
    )


def _grey(photos: np.ndarray) -> np.ndarray:
    return photos.mean(1, np.float32, keepdims=True)


def _mean(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return each photo's mean over the part that both of its pair have, as N×1×1×1."""
    total = (_grey(values) * inside).sum((2, 3), keepdims=True)
    return total / inside.sum((2, 3), keepdims=True).clip(1)


def _contrast(photos: np.ndarray, inside: np.ndarray) -> np.ndarray:
    return np.sqrt(_mean(np.square(photos - _mean(photos, inside)), inside)) + 1


def _toned(dark: np.ndarray, bright: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return the dark photos through the one cubic tone curve that best gives the bright ones."""
    count = len(dark)
    values = dark.reshape(count, 1, -1)
    values = values - values.mean(2, keepdims=True)
    values /= abs(values).max(2, keepdims=True) + 1
    squares = values * values
    powers = np.concatenate([np.ones_like(values), values, squares, squares * values], 1)
    weighted = powers * np.broadcast_to(inside, dark.shape).reshape(count, 1, -1)
    # The ridge is for photos of two or three levels, which many curves fit.
    products = weighted @ powers.transpose(0, 2, 1) + 0.01 * np.eye(4)
    curve = np.linalg.solve(products, weighted @ bright.reshape(count, -1, 1)).astype(np.float32)
    return (curve.transpose(0, 2, 1) @ powers).reshape(dark.shape).clip(0, 255)


def _slopes(photos: np.ndarray) -> np.ndarray:
    """Return by how much each pixel differs from the next, in the colour where that is most."""
    down, across = np.gradient(photos, axis=(2, 3))
    return (abs(down) + abs(across)).max(1, keepdims=True)
