"""Layers that judge each pixel."""

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site


def _maxout(add: Nodes, layer: object, site: Site) -> str:
    return add("ReduceMax", *site.inputs, [1])


IMPLEMENTATIONS = {"maxout": _maxout}
