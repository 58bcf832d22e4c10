"""What a layer's function is given, and helpers that several of them use."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from mptrain.export.nodes import Nodes
from mptrain.net.layers.base import Shape


class Site(NamedTuple):
    """Where a layer stands in its graph."""

    inputs: list[str]
    shapes: list[Shape]  # The inputs' shapes.
    shape: Shape
    own: dict[str, str]  # Its tensors, by the part of the name that follows the layer's.


def total(add: Nodes, terms: list[str]) -> str:
    return functools.reduce(functools.partial(add, "Add"), terms)


def plain(operator: str, *constants: float, **attributes: int) -> Callable[..., str]:
    return lambda add, layer, site: add(operator, *site.inputs, *constants, **attributes)
