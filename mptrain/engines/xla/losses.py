"""Each kind of loss as a function of a prediction and a target: a loss and an error per sample."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mptrain.net.layers.losses import BinaryCrossEntropy, CrossEntropy, SquaredError

SAMPLE = (1, 2, 3)


def _cross_entropy(loss_layer: CrossEntropy, logits: Array, target: Array) -> tuple[Array, Array]:
    logits, target = logits[:, :, 0, 0], target[:, :, 0, 0]
    classes = logits.shape[1]
    shares = target * (1 - loss_layer.smoothing) + loss_layer.smoothing / classes
    shares *= np.array(loss_layer.class_weights or 1, np.float32)
    places, true = jnp.arange(classes), target.argmax(1, keepdims=True)
    own = jnp.where(places == true, logits, 0).sum(1, keepdims=True)
    ahead = jnp.where(places < true, logits >= own, logits > own).sum(1)
    return -(shares * jax.nn.log_softmax(logits)).sum(1), (ahead >= loss_layer.top_k).astype(
        jnp.float32
    )


def _binary(loss_layer: BinaryCrossEntropy, logits: Array, target: Array) -> tuple[Array, Array]:
    losses = jax.nn.softplus(logits) - logits * target
    return losses.mean(SAMPLE), ((logits > 0) != (target > 0.5)).mean(SAMPLE, jnp.float32)


def _squared(loss_layer: SquaredError, guess: Array, target: Array) -> tuple[Array, Array]:
    inside = slice(loss_layer.border, -loss_layer.border or None)
    losses = jnp.square(guess - target)[:, :, inside, inside].mean(SAMPLE)
    return losses, losses


LOSSES: dict[str, Callable[..., tuple[Array, Array]]] = {
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary,
    "squared_error": _squared,
}
