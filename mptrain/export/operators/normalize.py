"""Layers that rescale values and keep the shape."""

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site
from mptrain.net.layers.normalize import BatchNorm, Lrn


def _lrn(add: Nodes, layer: Lrn, site: Site) -> str:
    """Local response normalisation by pooling: ONNX's LRN takes only odd sizes across channels."""
    x = site.inputs[0]
    height, width, channels = site.shape
    squares = add("Mul", x, x)
    sizes = [layer.size, layer.size]
    if layer.mode == "across":
        squares = add("Reshape", squares, [0, 1, channels, height * width])
        sizes[1] = 1
    pads = [size // 2 for size in sizes] + [(size - 1) // 2 for size in sizes]
    means = add("AveragePool", squares, kernel_shape=sizes, pads=pads, count_include_pad=1)
    means = add("Reshape", means, [0, channels, height, width])
    base = add("Add", add("Mul", means, float(layer.alpha)), float(layer.k))
    return add("Mul", x, add("Pow", base, -float(layer.beta)))


def _batchnorm(add: Nodes, layer: BatchNorm, site: Site) -> str:
    parts = [site.own[part] for part in ("weight", "bias", "running_mean", "running_var")]
    return add("BatchNormalization", *site.inputs, *parts, epsilon=float(layer.eps))


IMPLEMENTATIONS = {
    "lrn": _lrn,
    "batchnorm": _batchnorm,
    "dropout": lambda add, layer, site: site.inputs[0],
}
