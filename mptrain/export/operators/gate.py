"""Gates. The members lie along the last axis."""

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site
from mptrain.net.layers.gate import Gate


def _gate(add: Nodes, layer: Gate, site: Site) -> str:
    roots = add("Unsqueeze", add("Transpose", site.own["weight"]), [1])
    return add("Mul", site.inputs[0], add("Mul", roots, roots))


IMPLEMENTATIONS = {"gate": _gate}
