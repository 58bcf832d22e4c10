"""Activations, joins and softmax."""

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site, plain, total
from mptrain.net.layers.activations import Hardswish
from mptrain.net.layers.join import Add


def _add(add: Nodes, layer: Add, site: Site) -> str:
    terms = zip(site.inputs, layer.factors, strict=True)
    return total(add, [x if factor == 1 else add("Mul", x, float(factor)) for x, factor in terms])


def _gelu(add: Nodes, layer: object, site: Site) -> str:
    x = site.inputs[0]
    return add("Mul", add("Mul", x, add("Add", add("Erf", add("Div", x, 2**0.5)), 1.0)), 0.5)


def _hardswish(add: Nodes, layer: Hardswish, site: Site) -> str:
    return add("Mul", *site.inputs, add("HardSigmoid", *site.inputs, alpha=layer.slope, beta=0.5))


IMPLEMENTATIONS = {
    "linear": lambda add, layer, site: site.inputs[0],
    "softmax": plain("Softmax", axis=1),
    "concat": plain("Concat", axis=1),
    "add": _add,
    "max": plain("Max"),
    "relu": plain("Relu"),
    "leaky_relu": lambda add, layer, site: add("LeakyRelu", *site.inputs, alpha=float(layer.slope)),
    "relu6": plain("Clip", 0.0, 6.0),
    "sigmoid": plain("Sigmoid"),
    "tanh": plain("Tanh"),
    "softplus": plain("Softplus"),
    "gelu": _gelu,
    "silu": lambda add, layer, site: add("Mul", *site.inputs, add("Sigmoid", *site.inputs)),
    "hardswish": _hardswish,
    "slice": lambda add, layer, site: add("Slice", *site.inputs, [layer.start], [layer.stop], [1]),
    "exp": plain("Exp"),
    "abs": plain("Abs"),
    "square": lambda add, layer, site: add("Mul", site.inputs[0], site.inputs[0]),
    "sqrt": plain("Sqrt"),
}
