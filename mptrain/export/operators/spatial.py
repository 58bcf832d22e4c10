"""Layers that move and merge pixels."""

import functools
from typing import Any

import numpy as np

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site
from mptrain.net.layers.spatial import Crop, Pool, Resize


def _pool(add: Nodes, layer: Pool, site: Site, largest: bool) -> str:
    """Pooling, with the overhang written as padding, since runtimes disagree on `ceil_mode`."""
    sides = site.shapes[0][:2]
    windows = [layer.spans(axis, side) for axis, side in enumerate(sides)]
    axes = [layer.window(axis, side) for axis, side in enumerate(sides)]
    sizes = [axis.size for axis in axes]
    ends = [max(0, w[-1].start + k - s) for w, k, s in zip(windows, sizes, sides, strict=True)]
    geometry: dict[str, Any] = {
        "kernel_shape": sizes,
        "strides": [axis.stride for axis in axes],
        "pads": [axis.pad for axis in axes] + ends,
    }
    if largest:
        return add("MaxPool", *site.inputs, **geometry)
    means = add("AveragePool", *site.inputs, count_include_pad=1, **geometry)
    down, across = (list(map(len, each)) for each in windows)
    factors = np.prod(sizes) / np.outer(down, across)
    return means if (factors == 1).all() else add("Mul", means, factors.astype(np.float32))


def _resize(add: Nodes, layer: Resize, site: Site) -> str:
    x = site.inputs[0]
    if layer.mode == "bilinear":
        sides = [site.shape.channels, *site.shape[:2]]
        sizes = add("Concat", add("Shape", x, end=1), sides, axis=0)
        return add("Resize", x, "", "", sizes, mode="linear")
    # Which pixel is nearest hangs on float32's rounding, which differs between runtimes.
    for axis, old, new in zip((2, 3), site.shapes[0], site.shape, strict=False):
        places = np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))
        x = add("Gather", x, places.astype(np.int64).clip(0, old - 1), axis=axis)
    return x


def _crop(add: Nodes, layer: Crop, site: Site) -> str:
    return add.window(site.inputs[0], *layer.corner(site.shapes[0]), *site.shape[:2])


def _reshape(add: Nodes, layer: object, site: Site) -> str:
    return add("Reshape", *site.inputs, [0, site.shape.channels, *site.shape[:2]])


IMPLEMENTATIONS = {
    "maxpool": functools.partial(_pool, largest=True),
    "avgpool": functools.partial(_pool, largest=False),
    "resize": _resize,
    "crop": _crop,
    "reshape": _reshape,
}
