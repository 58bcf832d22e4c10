"""Short ways to write a test network."""

from typing import NamedTuple

from mptrain.net.graph import Graph, decode_layers
from mptrain.net.layers import KINDS


def table(word):
    """`conv:7:3:pad=1:inputs=a,b` as a layer's table; `x` joins the sides of a shape."""
    kind, *parts = word.split(":")
    fields = {"kind": kind}
    for index, part in enumerate(parts):
        key, value = part.split("=") if "=" in part else (KINDS[kind].positional[index], part)
        if key in ("shape", "inputs", "coefficients", "class_weights", "channel_weights"):
            value = value.split("x" if key == "shape" else ",")
        elif key in ("size", "stride", "pad") and "x" in value:
            value = value.split("x")
        fields[key] = value
    return fields


def network(**words):
    return Graph(decode_layers({name: table(word) for name, word in words.items()}))


def chain(shape, words, loss="squared_error"):
    """Layers named by kind and place, as `conv0` or `relu1`, and a target `y` that fits them."""
    named = {f"{word.split(':')[0]}{index}": word for index, word in enumerate(words.split())}
    last = list(named)[-1]
    layers = {"x": f"data:shape={shape}", **named}
    output = network(**layers, cost=f"squared_error:inputs={last},{last}").shapes[last]
    target = "data:array=y:shape={}x{}x{}".format(*output)
    return network(**layers, y=target, cost=f"{loss}:inputs={last},y")


class Case(NamedTuple):
    graph: Graph
    batch_size: int = 5
    floats: bool = False  # Whether x holds floats; otherwise bytes.
    # Whether it has so many relus or maximums that rounding will tip one over.
    kinked: bool = False
    rate: float = 0.05


def simple(shape, words, loss="squared_error", **settings):
    return Case(chain(shape, words, loss), **settings)


def classifier(shape, words, **settings):
    return simple(shape, words, "cross_entropy", **settings)
