"""Each kind of cost as a function of a prediction and a target: a loss and an error per sample."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mptrain.net.layers.costs import BinaryCrossEntropy, CrossEntropy, SquaredError

SAMPLE = (1, 2, 3)


def _cross_entropy(cost: CrossEntropy, logits: Array, target: Array) -> tuple[Array, Array]:
    logits, target = logits[:, :, 0, 0], target[:, :, 0, 0]
    classes = logits.shape[1]
    shares = target * (1 - cost.smoothing) + cost.smoothing / classes
    shares *= np.array(cost.class_weights or 1, np.float32)
    places, true = jnp.arange(classes), target.argmax(1, keepdims=True)
    own = jnp.where(places == true, logits, 0).sum(1, keepdims=True)
    ahead = jnp.where(places < true, logits >= own, logits > own).sum(1)
    return -(shares * jax.nn.log_softmax(logits)).sum(1), (ahead >= cost.top_k).astype(jnp.float32)


def _binary(cost: BinaryCrossEntropy, logits: Array, target: Array) -> tuple[Array, Array]:
    losses = jax.nn.softplus(logits) - logits * target
    return losses.mean(SAMPLE), ((logits > 0) != (target > 0.5)).mean(SAMPLE, jnp.float32)


def _squared(cost: SquaredError, guess: Array, target: Array) -> tuple[Array, Array]:
    inside = slice(cost.border, -cost.border or None)
    losses = jnp.square(guess - target)[:, :, inside, inside].mean(SAMPLE)
    return losses, losses


COSTS: dict[str, Callable[..., tuple[Array, Array]]] = {
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary,
    "squared_error": _squared,
}
