"""Layers that multiply by weights."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site, total
from mptrain.net.layers.base import Shape
from mptrain.net.layers.weighted import Conv, Deconv, Dense, Local, Weighted, weight_name


def _dense(add: Nodes, layer: Dense, shape: Shape, x: str, *tensors: str) -> str:
    return add("Unsqueeze", add("Gemm", add("Flatten", x), *tensors, transB=1), [2, 3])


def _conv(add: Nodes, layer: Conv, shape: Shape, x: str, *tensors: str) -> str:
    return add(
        "Conv",
        x,
        *tensors,
        group=layer.groups,
        kernel_shape=layer.sizes,
        strides=layer.strides,
        pads=layer.paddings * 2,
    )


def _deconv(add: Nodes, layer: Deconv, shape: Shape, x: str, *tensors: str) -> str:
    spares = [axis.size - axis.stride - axis.pad for axis in layer.axes]
    return add(
        "ConvTranspose",
        x,
        *tensors,
        kernel_shape=layer.sizes,
        strides=layer.strides,
        pads=[*layer.paddings, *(max(spare, 0) for spare in spares)],
        output_padding=[max(-spare, 0) for spare in spares],
    )


def _local(add: Nodes, layer: Local, shape: Shape, x: str, weight: str, bias: str = "") -> str:
    """A locally connected layer: each position's patch is gathered, and multiplied on its own."""
    height, width, filters = layer.shape_from(shape)
    down, across = layer.axes
    padded = shape.channels, shape.height + 2 * down.pad, shape.width + 2 * across.pad
    places = np.arange(np.prod(padded), dtype=np.int32).reshape(padded)
    windows = sliding_window_view(places, layer.sizes, (1, 2))
    places = windows[:, :: down.stride, :: across.stride].transpose(1, 2, 0, 3, 4)
    flat = add("Flatten", add("Pad", x, [0, 0, down.pad, across.pad] * 2))
    patches = add("Gather", flat, places.reshape(height * width, -1), axis=1)
    matrices = add("Reshape", weight, [height * width, filters, -1])
    products = add("MatMul", matrices, add("Transpose", patches, perm=[1, 2, 0]))
    y = add("Reshape", add("Transpose", products, perm=[2, 1, 0]), [0, filters, height, width])
    return add("Add", y, add("Unsqueeze", bias, [1, 2])) if bias else y


def _weighted(product: Callable[..., str], add: Nodes, layer: Weighted, site: Site) -> str:
    terms = []
    for index, (x, shape) in enumerate(zip(site.inputs, site.shapes, strict=True)):
        bias = [site.own["bias"]] if layer.bias and not index else []
        weight = site.own[weight_name(index)]
        terms.append(product(add, layer, shape, x, weight, *bias))
    return total(add, terms)


IMPLEMENTATIONS = {
    "dense": functools.partial(_weighted, _dense),
    "conv": functools.partial(_weighted, _conv),
    "deconv": functools.partial(_weighted, _deconv),
    "local": functools.partial(_weighted, _local),
}
