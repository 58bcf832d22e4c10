"""Each kind of layer, as it is in evaluation, in ONNX's operators on N×C×H×W values."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mptrain.export.nodes import Nodes
from mptrain.net.layers.base import Shape
from mptrain.net.layers.data import Data
from mptrain.net.layers.join import Add
from mptrain.net.layers.normalize import BatchNorm, Lrn
from mptrain.net.layers.spatial import Crop, Pool, Resize
from mptrain.net.layers.weighted import Conv, Deconv, Dense, Local, Weighted, weight_name
from mptrain.net.rng import CENTRE


class Site(NamedTuple):
    """Where a layer stands in its graph."""

    inputs: list[str]
    shapes: list[Shape]  # Of the inputs.
    shape: Shape
    own: dict[str, str]  # Its tensors, by the part of the name that follows the layer's.


def _data(add: Nodes, layer: Data, site: Site) -> str:
    x = site.inputs[0]
    for part, operator in (("mean", "Sub"), ("deviation", "Div")):
        x = add(operator, x, site.own[part]) if part in site.own else x
    if not layer.crop:
        return x
    top, left, _ = CENTRE.place(layer)
    return add.window(x, top, left, layer.crop, layer.crop)


def _dense(add: Nodes, layer: Dense, shape: Shape, x: str, *tensors: str) -> str:
    return add("Unsqueeze", add("Gemm", add("Flatten", x), *tensors, transB=1), [2, 3])


def _conv(add: Nodes, layer: Conv, shape: Shape, x: str, *tensors: str) -> str:
    geometry = {"kernel_shape": [layer.size] * 2, "strides": [layer.stride] * 2}
    return add("Conv", x, *tensors, group=layer.groups, pads=[layer.padding] * 4, **geometry)


def _deconv(add: Nodes, layer: Deconv, shape: Shape, x: str, *tensors: str) -> str:
    spare = layer.size - layer.stride - layer.padding
    return add(
        "ConvTranspose",
        x,
        *tensors,
        kernel_shape=[layer.size] * 2,
        strides=[layer.stride] * 2,
        pads=[layer.padding] * 2 + [max(spare, 0)] * 2,
        output_padding=[max(-spare, 0)] * 2,
    )


def _local(add: Nodes, layer: Local, shape: Shape, x: str, weight: str, bias: str = "") -> str:
    """ONNX has no such operator: each position's patch is gathered, and multiplied on its own."""
    height, width, filters = layer.shape_from(shape)
    padded = shape.channels, *(side + 2 * layer.padding for side in shape[:2])
    places = np.arange(np.prod(padded), dtype=np.int32).reshape(padded)
    windows = sliding_window_view(places, (layer.size,) * 2, (1, 2))
    places = windows[:, :: layer.stride, :: layer.stride].transpose(1, 2, 0, 3, 4)
    flat = add("Flatten", add("Pad", x, [0, 0, layer.padding, layer.padding] * 2))
    patches = add("Gather", flat, places.reshape(height * width, -1), axis=1)
    matrices = add("Reshape", weight, [height * width, filters, -1])
    products = add("MatMul", matrices, add("Transpose", patches, perm=[1, 2, 0]))
    y = add("Reshape", add("Transpose", products, perm=[2, 1, 0]), [0, filters, height, width])
    return add("Add", y, add("Unsqueeze", bias, [1, 2])) if bias else y


_PRODUCTS: dict[str, Callable[..., str]] = {
    "dense": _dense,
    "conv": _conv,
    "deconv": _deconv,
    "local": _local,
}


def _total(add: Nodes, terms: list[str]) -> str:
    return functools.reduce(functools.partial(add, "Add"), terms)


def _weighted(add: Nodes, layer: Weighted, site: Site) -> str:
    terms = []
    for index, (x, shape) in enumerate(zip(site.inputs, site.shapes, strict=True)):
        bias = [site.own["bias"]] if layer.bias and not index else []
        weight = site.own[weight_name(index)]
        terms.append(_PRODUCTS[layer.kind](add, layer, shape, x, weight, *bias))
    return _total(add, terms)


def _pool(add: Nodes, layer: Pool, site: Site) -> str:
    """Runtimes disagree on `ceil_mode`, so the overhang is written as padding."""
    sides = site.shapes[0][:2]
    windows, sizes = [layer.windows(side) for side in sides], [layer.size or s for s in sides]
    ends = [max(0, w[-1].start + k - s) for w, k, s in zip(windows, sizes, sides, strict=True)]
    geometry: dict[str, Any] = {
        "kernel_shape": sizes,
        "strides": [layer.stride or size for size in sizes],
        "pads": [layer.pad, layer.pad, *ends],
    }
    if layer.kind == "maxpool":
        return add("MaxPool", *site.inputs, **geometry)
    means = add("AveragePool", *site.inputs, count_include_pad=1, **geometry)
    down, across = (list(map(len, each)) for each in windows)
    factors = np.prod(sizes) / np.outer(down, across)
    return means if (factors == 1).all() else add("Mul", means, factors.astype(np.float32))


def _lrn(add: Nodes, layer: Lrn, site: Site) -> str:
    """ONNX's own LRN takes only odd sizes, and only across channels."""
    x, (height, width, channels) = site.inputs[0], site.shape
    squares, sizes = add("Mul", x, x), [layer.size, layer.size]
    if layer.mode == "across":
        squares, sizes[1] = add("Reshape", squares, [0, 1, channels, height * width]), 1
    pads = [size // 2 for size in sizes] + [(size - 1) // 2 for size in sizes]
    means = add("AveragePool", squares, kernel_shape=sizes, pads=pads, count_include_pad=1)
    means = add("Reshape", means, [0, channels, height, width])
    base = add("Add", add("Mul", means, float(layer.alpha)), float(layer.k))
    return add("Mul", x, add("Pow", base, -float(layer.beta)))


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


def _batchnorm(add: Nodes, layer: BatchNorm, site: Site) -> str:
    parts = [site.own[part] for part in ("weight", "bias", "running_mean", "running_var")]
    return add("BatchNormalization", *site.inputs, *parts, epsilon=float(layer.eps))


def _add(add: Nodes, layer: Add, site: Site) -> str:
    terms = zip(site.inputs, layer.factors, strict=True)
    return _total(add, [x if factor == 1 else add("Mul", x, float(factor)) for x, factor in terms])


def _gelu(add: Nodes, layer: object, site: Site) -> str:
    x = site.inputs[0]
    return add("Mul", add("Mul", x, add("Add", add("Erf", add("Div", x, 2**0.5)), 1.0)), 0.5)


def _plain(operator: str, *constants: float, **attributes: int) -> Callable[..., str]:
    return lambda add, layer, site: add(operator, *site.inputs, *constants, **attributes)


# Each adds a layer's nodes, and returns the name of its values.
OPERATORS: dict[str, Callable[[Nodes, Any, Site], str]] = {
    "data": _data,
    **dict.fromkeys(_PRODUCTS, _weighted),
    "maxpool": _pool,
    "avgpool": _pool,
    "lrn": _lrn,
    "resize": _resize,
    "crop": _crop,
    "batchnorm": _batchnorm,
    "reshape": lambda add, layer, site: add(
        "Reshape", *site.inputs, [0, site.shape.channels, *site.shape[:2]]
    ),
    "dropout": lambda add, layer, site: site.inputs[0],
    "linear": lambda add, layer, site: site.inputs[0],
    "softmax": _plain("Softmax", axis=1),
    "concat": _plain("Concat", axis=1),
    "add": _add,
    "max": _plain("Max"),
    "relu": _plain("Relu"),
    "leaky_relu": lambda add, layer, site: add("LeakyRelu", *site.inputs, alpha=float(layer.slope)),
    "relu6": _plain("Clip", 0.0, 6.0),
    "sigmoid": _plain("Sigmoid"),
    "tanh": _plain("Tanh"),
    "softplus": _plain("Softplus"),
    "gelu": _gelu,
    "abs": _plain("Abs"),
    "square": lambda add, layer, site: add("Mul", *site.inputs * 2),
    "sqrt": _plain("Sqrt"),
}
