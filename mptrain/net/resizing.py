"""The same network for images of another size, if none of its layers is tied to one."""

import math
from fractions import Fraction
from typing import NamedTuple

from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer


class Geometry(NamedTuple):
    """How a network maps its input's pixels to its output's, in pixels of the input."""

    steps: dict[str, Fraction]  # From one pixel of each layer to the next.
    reach: int  # An output pixel depends on nothing farther away than this.
    period: int  # The network treats pixels alike that are this far apart.


def geometry_of(graph: Graph) -> Geometry | None:
    """The geometry of the layers that the output needs, or None if they work at one size only."""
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
    """The network without its losses, for images whose sides are multiples of the period."""
    layers: dict[str, Layer] = {}
    for name, step in geometry.steps.items():
        layers[name] = graph.layers[name].resized(int(height / step), int(width / step))
    return Graph(layers)
