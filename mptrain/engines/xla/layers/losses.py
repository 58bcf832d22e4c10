"""Loss layers, as functions of a prediction and a target: a loss and an error per sample."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mptrain.engines.xla.layers.base import LayerCall, Training
from mptrain.net.layers.losses import BinaryCrossEntropy, CrossEntropy, Loss, SquaredError

SAMPLE = (1, 2, 3)


def _cross_entropy(layer: CrossEntropy, logits: Array, target: Array) -> tuple[Array, Array]:
    logits = logits[:, :, 0, 0]
    target = target[:, :, 0, 0]
    classes = logits.shape[1]
    shares = target * (1 - layer.smoothing) + layer.smoothing / classes
    shares *= np.array(layer.class_weights or 1, np.float32)
    places = jnp.arange(classes)
    true = target.argmax(1, keepdims=True)
    own = jnp.where(places == true, logits, 0).sum(1, keepdims=True)
    ahead = jnp.where(places < true, logits >= own, logits > own).sum(1)
    return -(shares * jax.nn.log_softmax(logits)).sum(1), (ahead >= layer.top_k).astype(jnp.float32)


def _binary(layer: BinaryCrossEntropy, logits: Array, target: Array) -> tuple[Array, Array]:
    losses = jax.nn.softplus(logits) - logits * target
    return losses.mean(SAMPLE), ((logits > 0) != (target > 0.5)).mean(SAMPLE, jnp.float32)


def _squared(layer: SquaredError, guess: Array, target: Array) -> tuple[Array, Array]:
    inside = slice(layer.border, -layer.border if layer.border else None)
    losses = jnp.square(guess - target)[:, :, inside, inside].mean(SAMPLE)
    return losses, losses


def _score(scores: Callable[..., tuple[Array, Array]], layer: Loss, call: LayerCall) -> Array:
    scored = layer.scored(training=isinstance(call.mode, Training))
    guess, target = call.inputs[scored], call.inputs[1]
    if scored:
        losses, errors = jax.vmap(lambda own: scores(layer, own[..., None], target), 3)(guess)
        losses, call.errors = losses.mean(0), errors[0]
    else:
        losses, call.errors = scores(layer, guess, target)
    return losses[:, None, None, None]


IMPLEMENTATIONS = {
    "cross_entropy": functools.partial(_score, _cross_entropy),
    "binary_cross_entropy": functools.partial(_score, _binary),
    "squared_error": functools.partial(_score, _squared),
}
