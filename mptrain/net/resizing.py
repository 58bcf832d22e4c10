"""The same network for images of another size, if none of its layers is tied to one."""

import math
from fractions import Fraction
from typing import NamedTuple

from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer
from mptrain.net.layers.losses import SquaredError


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
        field = layer.receptive_field(graph.input_shapes(name))
        if field is None or (steps and not layer.inputs):
            return None
        input_steps = {steps[source] for source in layer.inputs} or {Fraction(1)}
        if len(input_steps) > 1:
            return None
        (step,) = input_steps
        reach = max((reaches[source] for source in layer.inputs), default=Fraction(0))
        steps[name] = step * field.stride
        reaches[name] = reach + step * field.reach
    period = math.lcm(*(step.numerator for step in steps.values()))
    return Geometry(steps, math.ceil(reaches[graph.output]), period)


def resized(graph: Graph, geometry: Geometry, height: int, width: int) -> Graph:
    """For inference of the output. Both sides are multiples of the period."""
    layers: dict[str, Layer] = {}
    for name, step in geometry.steps.items():
        layers[name] = graph.layers[name].resized(int(height / step), int(width / step))
    # A graph must have a loss layer, though inference never runs it.
    loss = SquaredError(inputs=(graph.output, graph.output))
    return Graph(layers | {next(iter(graph.loss_layers)): loss})
