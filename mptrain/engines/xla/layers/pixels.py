"""Layers that judge each pixel."""

import jax
import jax.numpy as jnp
from jax import Array

from mptrain.engines.xla.layers.base import LayerCall, of_inputs
from mptrain.net.layers.pixels import DICE_SMOOTHING, DiceCrossEntropy, Maxout

PIXELS = (2, 3)


def _maxout(layer: Maxout, x: Array) -> Array:
    first = jnp.arange(x.shape[1])[:, None, None] == x.argmax(1, keepdims=True)
    return jnp.where(first, x, 0).sum(1, keepdims=True)


def _dice_cross_entropy(layer: DiceCrossEntropy, call: LayerCall) -> Array:
    logits, target = call.inputs
    weights = target.sum(1, keepdims=True)
    chances = jax.nn.softmax(logits, 1)
    surprise = -(target * jax.nn.log_softmax(logits, 1)).mean(PIXELS).sum(1)
    overlaps = (chances * target).sum(PIXELS)
    masses = (chances * weights + target).sum(PIXELS)
    scores = (2 * overlaps + DICE_SMOOTHING) / (masses + DICE_SMOOTHING)
    wrong = (logits.argmax(1) != target.argmax(1)) & (weights[:, 0] > 0)
    call.errors = wrong.mean((1, 2), jnp.float32)
    losses = surprise + layer.dice * (1 - scores[:, 1:].mean(1))
    return losses[:, None, None, None]


IMPLEMENTATIONS = {"maxout": of_inputs(_maxout), "dice_cross_entropy": _dice_cross_entropy}
