"""Finds how one photo is shifted, scaled and turned against another, by Lucas and Kanade's method.

A warp is a 3×3 matrix. It takes a point (x, y, 1) of the first photo, whose sides run from -1 to 1,
to the same point of the second.
"""

import functools

import numpy as np

# The middle of a photo, which a slightly cropped copy has too, reaches so far.
MIDDLE = 0.75
IDENTITY = np.eye(3, dtype=np.float32)
# A plain photo says nothing of its warp, and this keeps that where it is.
DAMPING = 1e-3
MAX_STEP = 0.15


@functools.cache
def grid(side: int, margin: int = 0) -> np.ndarray:
    """Return x, y and 1 for the centre of each pixel, row after row."""
    centres = ((np.arange(side) + 0.5) * 2 / side - 1)[margin : side - margin]
    x, y = np.meshgrid(centres, centres)
    return np.stack([x.ravel(), y.ravel(), np.ones(x.size)]).astype(np.float32)


def sampled(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return N×C×M values of N×C×side×side planes, at N×2×M points. The edges go on outside."""
    count, colours, side, _ = planes.shape
    places = (points * np.float32(side / 2) + np.float32(side / 2 - 0.5)).clip(0, side - 1.001)
    corners = np.floor(places)
    right, down = (places - corners).transpose(1, 0, 2)[:, :, None]
    starts = np.arange(count * colours).reshape(count, colours, 1) * side**2
    at = (corners[:, 1:] * side + corners[:, :1]).astype(np.intp) + starts
    flat = planes.ravel()
    upper = flat.take(at)
    upper += right * (flat[1:].take(at) - upper)
    lower = flat[side:].take(at)
    lower += right * (flat[side + 1 :].take(at) - lower)
    return upper + down * (lower - upper)


def aligned(
    first: np.ndarray, second: np.ndarray, warps: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return better warps for pairs of grey N×1×side×side planes, and each pair's misfit.

    That is the share of the middle's variance which the last step's linear fit leaves.
    """
    count, _, side, _ = first.shape
    margin = round(side * (1 - MIDDLE) / 2)
    points = grid(side, margin)

    def middle(down: int, right: int) -> np.ndarray:
        rows = slice(margin + down, side - margin + down)
        return first[:, :, rows, margin + right : side - margin + right].reshape(count, 1, -1)

    values = _centred(middle(0, 0))
    lengths = _lengths(values)
    across = (middle(0, 1) - middle(0, -1)) * (side / 4)
    down = (middle(1, 0) - middle(-1, 0)) * (side / 4)
    basis = _centred(np.concatenate([values, across * points, down * points], 1) / lengths)
    products = basis @ basis.transpose(0, 2, 1) + DAMPING * np.eye(7, dtype=np.float32)
    inverses = np.linalg.inv(products)
    misfits = np.ones(count, np.float32)
    for _ in range(steps):
        seen = _centred(sampled(second, warps[:, :2] @ points))
        matches = basis @ (seen / _lengths(seen)).transpose(0, 2, 1)
        fit = inverses @ matches
        misfits = 1 - (fit * matches).sum((1, 2))
        moves = (fit[:, 1:] / fit[:, :1].clip(0.3)).clip(-MAX_STEP, MAX_STEP).reshape(count, 2, 3)
        warps = warps - warps[:, :, :2] @ moves
    return warps, misfits


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(-1, keepdims=True)


def _lengths(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(values).sum(-1, keepdims=True) + 1)
