"""Loss layers, as functions of a prediction and a target: a loss and an error per sample."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mptrain.engines.xla.layers.base import LayerCall, Training
from mptrain.net.layers.losses import (
    AbsoluteError,
    BinaryCrossEntropy,
    CrossEntropy,
    Loss,
    Poisson,
    Quantile,
    RegressionLoss,
    SquaredError,
)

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
    losses = -(shares * jax.nn.log_softmax(logits)).sum(1)
    return losses, (ahead >= layer.top_k).astype(jnp.float32)


def _binary(layer: BinaryCrossEntropy, logits: Array, target: Array) -> tuple[Array, Array]:
    losses = jax.nn.softplus(logits) - logits * target
    return losses.mean(SAMPLE), ((logits > 0) != (target > 0.5)).mean(SAMPLE, jnp.float32)


def _squared(layer: SquaredError, guess: Array, target: Array) -> tuple[Array, Array]:
    inside = slice(layer.border, -layer.border if layer.border else None)
    misses = (guess - target)[:, :, inside, inside]
    return _means(layer, jnp.square(misses), misses)


def _relative(layer: SquaredError, guess: Array, target: Array) -> tuple[Array, Array]:
    ratios = jnp.maximum(target, 1e-6 * layer.relative) / guess
    return _means(layer, 2 * layer.relative**2 * (ratios - 1 - jnp.log(ratios)), guess - target)


def _squared_or_relative(layer: SquaredError, call: LayerCall) -> Array:
    is_relative = layer.relative and isinstance(call.mode, Training)
    return _score(_relative if is_relative else _squared, layer, call)


def _absolute(layer: AbsoluteError, guess: Array, target: Array) -> tuple[Array, Array]:
    misses = guess - target
    if layer.gaps:
        misses = jnp.where(jnp.isnan(target), 0, misses)
    return _means(layer, jnp.sign(misses) * misses, misses)


def _quantile(layer: Quantile, guess: Array, target: Array) -> tuple[Array, Array]:
    misses = guess - target
    return _means(layer, jnp.where(misses > 0, 1 - layer.level, -layer.level) * misses, misses)


def _poisson(layer: Poisson, logarithm: Array, target: Array) -> tuple[Array, Array]:
    misses = jnp.exp(logarithm) - target
    log_count = jnp.log(jnp.where(target > 1e-30, target, 1))
    return _means(layer, misses + target * (log_count - logarithm), misses)


def _means(layer: RegressionLoss, losses: Array, misses: Array) -> tuple[Array, Array]:
    if layer.channel_weights:
        losses *= np.array(layer.channel_weights, np.float32)[:, None, None]
    return losses.mean(SAMPLE), jnp.square(misses).mean(SAMPLE)


def _score(scores: Callable[..., tuple[Array, Array]], layer: Loss, call: LayerCall) -> Array:
    scored = layer.scored(training=isinstance(call.mode, Training))
    guess = call.inputs[scored]
    target = call.inputs[1]
    if scored:
        losses, errors = jax.vmap(lambda own: scores(layer, own[..., None], target), 3)(guess)
        losses = losses.mean(0)
        call.errors = errors[0]
    else:
        losses, call.errors = scores(layer, guess, target)
    return losses[:, None, None, None]


IMPLEMENTATIONS = {
    "cross_entropy": functools.partial(_score, _cross_entropy),
    "binary_cross_entropy": functools.partial(_score, _binary),
    "squared_error": _squared_or_relative,
    "absolute_error": functools.partial(_score, _absolute),
    "quantile": functools.partial(_score, _quantile),
    "poisson": functools.partial(_score, _poisson),
}
