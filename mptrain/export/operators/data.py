"""The layer through which samples enter."""

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site
from mptrain.net.layers.data import Data
from mptrain.net.rng import CENTRE


def _data(add: Nodes, layer: Data, site: Site) -> str:
    x = site.inputs[0]
    for part, operator in (("mean", "Sub"), ("deviation", "Div")):
        if part in site.own:
            x = add(operator, x, site.own[part])
    if not layer.crop:
        return x
    top, left, _ = CENTRE.place(layer)
    return add.window(x, top, left, layer.crop, layer.crop)


IMPLEMENTATIONS = {"data": _data}
