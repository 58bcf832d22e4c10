"""Gates. The members lie along the last axis."""

from jax import Array

from mptrain.engines.xla.layers.base import LayerCall
from mptrain.net.layers.gate import Gate


def _gate(layer: Gate, call: LayerCall) -> Array:
    return call.inputs[0] * call.tensors["weight"].T[:, None] ** 2


IMPLEMENTATIONS = {"gate": _gate}
