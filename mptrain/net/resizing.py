"""The same network for images of another size, if none of its layers is tied to one."""

import math
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from mptrain.net.graph import Graph
from mptrain.net.layers.activations import Activation
from mptrain.net.layers.base import Layer
from mptrain.net.layers.data import Data
from mptrain.net.layers.join import Add, Concat, Max
from mptrain.net.layers.losses import SquaredError
from mptrain.net.layers.normalize import BatchNorm, Dropout, Lrn, Softmax
from mptrain.net.layers.spatial import Pool, Resize
from mptrain.net.layers.weighted import Conv, Deconv

POINTWISE = (Activation, Add, BatchNorm, Concat, Dropout, Max, Softmax)


class Geometry(NamedTuple):
    """In pixels of the input."""

    steps: dict[str, Fraction]  # From one pixel of each layer to the next.
    reach: int  # An output pixel depends on nothing farther away than this.
    period: int  # The network treats pixels alike that are this far apart.


def geometry_of(graph: Graph) -> Geometry | None:
    """Of the layers that the output needs. None if they work at one size only."""
    steps: dict[str, Fraction] = {}
    reaches: dict[str, Fraction] = {}
    for name in graph.needed_for([graph.output]):
        layer = graph.layers[name]
        if isinstance(layer, Data):
            if steps or layer.normalize == "mean" or layer.array != "x":
                return None
            steps[name], reaches[name] = Fraction(1), Fraction(0)
            continue
        move, step = _movement(graph, name), steps[layer.inputs[0]]
        if move is None or any(steps[source] != step for source in layer.inputs):
            return None
        steps[name] = step * move[0]
        reaches[name] = max(reaches[source] for source in layer.inputs) + step * move[1]
    period = math.lcm(*(step.numerator for step in steps.values()))
    return Geometry(steps, math.ceil(reaches[graph.output]), period)


def _movement(graph: Graph, name: str) -> tuple[Fraction, int] | None:
    """The layer's stride, and how many of its input's pixels it looks beyond its own."""
    layer = graph.layers[name]
    if isinstance(layer, POINTWISE):
        return Fraction(1), 0
    if isinstance(layer, Lrn):
        return Fraction(1), layer.size // 2 * (layer.mode == "within")
    if isinstance(layer, Deconv):
        return Fraction(1, layer.stride), math.ceil(layer.size / layer.stride)
    if isinstance(layer, Resize):
        before, after = graph.input_shapes(name)[0], graph.shapes[name]
        scale = after.height // before.height
        whole = after[:2] == (scale * before.height, scale * before.width)
        return (Fraction(1, scale), 1) if whole else None
    if isinstance(layer, Conv):
        size, stride, pad, spare = layer.size, layer.stride, layer.padding, 0
    elif isinstance(layer, Pool) and layer.size:
        size, stride, pad = layer.size, layer.stride or layer.size, layer.pad
        spare = (stride - 1) * layer.ceil
    else:
        return None
    # It must turn a side of n strides into n pixels.
    exact = 0 <= 2 * pad - size + stride + spare < stride
    return (Fraction(stride), max(pad, size - stride - pad)) if exact else None


def resized(graph: Graph, geometry: Geometry, height: int, width: int) -> Graph:
    """For inference of the output. Both sides are multiples of the period."""
    layers: dict[str, Layer] = {}
    for name, step in geometry.steps.items():
        layers[name] = layer = graph.layers[name]
        if isinstance(layer, Data):
            shape = (height, width, layer.source.channels)
            layers[name] = Data(shape=shape, normalize=layer.normalize)
        elif isinstance(layer, Resize):
            layers[name] = replace(layer, height=int(height / step), width=int(width / step))
        elif getattr(layer, "share", None):  # Its owner may not be among these layers.
            layers[name] = replace(layer, share=None)
    return Graph(layers | {next(iter(graph.loss_layers)): SquaredError(inputs=(graph.output,) * 2)})
