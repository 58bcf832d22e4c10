"""One update of every tensor that learns, with PyTorch's formulas."""

import math

import jax.numpy as jnp
from jax import Array

from mptrain.engines.xla.layers.base import EXACT, Arrays
from mptrain.net import optimizer as constants
from mptrain.net.graph import Graph
from mptrain.net.layers.tensors import TensorSpec
from mptrain.net.optimizer import Optimizer


def _direction(
    optimizer: Optimizer, gradient: Array, slots: list[Array], momentum: Array | float, step: Array
) -> tuple[Array, list[Array]]:
    """The direction that the rate multiplies, and the new slots."""
    method = optimizer.method
    if method == "sgd":
        velocity = [momentum * slot + gradient for slot in slots]
        return velocity[0] if velocity else gradient, velocity
    if method == "adagrad":
        total = slots[0] + gradient * gradient
        return gradient / (jnp.sqrt(total) + constants.ADAGRAD_EPS), [total]
    mean = slots[0] + (1 - momentum) * (gradient - slots[0])
    square = optimizer.beta2 * slots[1] + (1 - optimizer.beta2) * gradient * gradient
    # In float32, 1 − 0.999^step would lose four of its digits.
    settled = -jnp.expm1(step * math.log(optimizer.beta2))
    deviation = jnp.sqrt(square) / jnp.sqrt(settled) + constants.ADAM_EPS
    return mean / (1 - momentum**step) / deviation, [mean, square]


def _rprop(gradient: Array, slots: list[Array], rate: Array) -> tuple[Array, list[Array]]:
    """The move, and the new slots."""
    agreement = gradient * slots[0]
    growth = jnp.where(agreement > 0, constants.RPROP_GROW, 1.0)
    factor = jnp.where(agreement < 0, constants.RPROP_SHRINK, growth)
    size = jnp.where(slots[1] == 0, rate, slots[1]) * factor
    size = size.clip(constants.RPROP_MIN_STEP, constants.RPROP_MAX_STEP)
    gradient = jnp.where(agreement < 0, 0, gradient)
    return jnp.sign(gradient) * size, [gradient, size]


def squared_norm(gradients: Arrays) -> Array:
    return sum(jnp.square(gradient).sum() for gradient in gradients.values())


def _muon(
    tensor: TensorSpec, gradient: Array, slots: list[Array], momentum: Array | float
) -> tuple[Array, list[Array]]:
    """Muon's direction, which the rate multiplies, and the new slots."""
    assert tensor.matrix_shape
    stack, units, _, _ = tensor.matrix_shape
    share = (1 - momentum) * gradient
    mean = momentum * slots[0] + share
    x = (momentum * mean + share).reshape(stack, units, -1)
    x /= jnp.maximum(jnp.linalg.norm(x, axis=(1, 2), keepdims=True), constants.MUON_EPS)
    tall = units > tensor.matrix_shape.depth
    x = x.mT if tall else x
    a, b, c = constants.MUON_COEFFICIENTS
    for _ in range(constants.MUON_STEPS):
        gram = jnp.matmul(x, x.mT, precision=EXACT)
        factor = b * gram + c * jnp.matmul(gram, gram, precision=EXACT)
        x = a * x + jnp.matmul(factor, x, precision=EXACT)
    x = x.mT if tall else x
    return constants.muon_scale(tensor) * x.reshape(tensor.shape), [mean]


def update(
    graph: Graph,
    optimizer: Optimizer,
    stored: Arrays,
    gradients: Arrays,
    rate: Array,
    momentum: Array,
    step: Array,
    squares: Array | None = None,
) -> Arrays:
    """The new values of those stored tensors and slots that change. `step` counts from 1.
    `squares` is the squared norm of the whole gradient, if `gradients` are only a part of it."""
    if optimizer.clip:
        norm = jnp.sqrt(squared_norm(gradients) if squares is None else squares)
        scale = jnp.minimum(optimizer.clip / (norm + constants.CLIP_EPS), 1)
        gradients = {name: gradient * scale for name, gradient in gradients.items()}
    changed: Arrays = {}
    for name, gradient in gradients.items():
        tensor = graph.tensors[name]
        value = stored[name]
        names = [f"{name}.{slot}" for slot in optimizer.slots(tensor)]
        slots = [stored[slot] for slot in names]
        own_rate = rate * tensor.lr_scale
        decay = optimizer.decay_of(tensor)
        if optimizer.method == "rprop":
            move, slots = _rprop(gradient, slots, own_rate)
        else:
            if optimizer.method in ("adamw", "muon"):
                value *= 1 - own_rate * decay
            elif decay:
                gradient += decay * value
            own_momentum = momentum if tensor.momentum is None else tensor.momentum
            if optimizer.method_of(tensor) == "muon":
                direction, slots = _muon(tensor, gradient, slots, own_momentum)
            else:
                direction, slots = _direction(optimizer, gradient, slots, own_momentum, step)
            move = own_rate * direction
        value -= move
        if tensor.max_norm:
            norms = jnp.sqrt(jnp.square(value).sum(tensor.fan_in_axes, keepdims=True))
            value *= jnp.minimum(tensor.max_norm / norms, 1)
        new = {name: value, **dict(zip(names, slots, strict=True))}
        if tensor.role == "embedding":
            unused = gradients[name] == 0
            new = {key: jnp.where(unused, stored[key], values) for key, values in new.items()}
        changed |= new
    return changed
