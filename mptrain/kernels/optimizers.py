"""The optimisers' update rules. Sizes are whole vectors; padding stays zero."""

import math
from collections.abc import Callable

from mptrain.kernels.contract import (
    MOMENTUM,
    RATE,
    SCALE,
    SKIPPED,
    UPDATE,
)
from mptrain.kernels.functions import at_least, at_most, sign
from mptrain.kernels.update import sum_parts
from mptrain.kernels.vector import (
    Vector,
    count_true,
    fma,
    load,
    nonzero,
    splat,
    sqrt,
    store,
    where,
)
from mptrain.runtime.jit import Doubles, Floats, Ints, given, inline, kernel
from mptrain.runtime.target import LANES


def _optimizer(
    rule: Callable[..., Vector], prepare: Callable[..., tuple[float, ...]]
) -> Callable[..., None]:
    """An optimiser's kernel: `prepare` gives one update's numbers, and `rule` updates a vector."""

    @kernel
    def run(
        weights: Floats,
        first: Floats,
        second: Floats,
        gradient: Floats,
        parts: int,
        part_stride: int,
        size: int,
        step: Doubles,
        lr_scale: float,
        momentum: float,
        decay: float,
        constants: Doubles,
    ) -> None:
        """Update `size` weights and their slots, `first` and `second`.

        A negative `momentum` means the step's.
        """
        momentum = step[MOMENTUM] if momentum < 0 else momentum
        count = step[UPDATE] - step[SKIPPED]
        numbers = prepare(step[RATE] * lr_scale, momentum, decay, count, constants)
        scale = splat(step[SCALE])
        for at in range(0, size, LANES):
            slope = sum_parts(gradient + at, parts, part_stride) * scale
            store(weights + at, rule(load(weights + at), slope, first, second, at, numbers))

    return run


def _sparse_optimizer(
    rule: Callable[..., Vector], prepare: Callable[..., tuple[float, ...]]
) -> Callable[..., None]:
    """The same kernel for an embedding, in which a value whose gradient is zero keeps its state."""

    @inline
    def update_vector(
        weights: Floats, first: Floats, second: Floats, slope: Vector, at: int, numbers: tuple
    ) -> None:
        used = nonzero(slope)
        if count_true(used):
            old = load(weights + at)
            old_first = load(first + at) if given(first) else old
            old_second = load(second + at) if given(second) else old
            store(weights + at, where(used, rule(old, slope, first, second, at, numbers), old))
            if given(first):
                store(first + at, where(used, load(first + at), old_first))
            if given(second):
                store(second + at, where(used, load(second + at), old_second))

    @kernel
    def run(
        weights: Floats,
        first: Floats,
        second: Floats,
        gradient: Floats,
        parts: int,
        part_stride: int,
        size: int,
        rows: Ints,
        step: Doubles,
        lr_scale: float,
        momentum: float,
        decay: float,
        constants: Doubles,
    ) -> None:
        """Update the values whose gradient is not zero.

        With `rows`, a count and then that many row numbers, only those rows of `size` values are
        updated, and their gradient is set back to zero.
        """
        momentum = step[MOMENTUM] if momentum < 0 else momentum
        count = step[UPDATE] - step[SKIPPED]
        numbers = prepare(step[RATE] * lr_scale, momentum, decay, count, constants)
        scale = splat(step[SCALE])
        for n in range(rows[0] if given(rows) else 1):
            start = rows[n + 1] * size if given(rows) else 0
            for at in range(start, start + size, LANES):
                slope = sum_parts(gradient + at, parts, part_stride) * scale
                update_vector(weights, first, second, slope, at, numbers)
                if given(rows):
                    store(gradient + at, 0.0)

    return run


@inline
def _plain_numbers(
    rate: float, momentum: float, decay: float, count: float, constants: Doubles
) -> tuple[float, ...]:
    return rate, momentum, decay, constants[0], constants[1], constants[2], constants[3]


@inline
def _sgd(w: Vector, g: Vector, velocity: Floats, _: Floats, at: int, numbers: tuple) -> Vector:
    rate, momentum, decay = numbers[:3]
    g = fma(w, decay, g)
    if given(velocity):
        g = fma(load(velocity + at), momentum, g)
        store(velocity + at, g)
    return fma(-rate, g, w)


@inline
def _adam_numbers(
    rate: float, beta1: float, decay: float, count: float, constants: Doubles
) -> tuple[float, ...]:
    beta2 = constants[0]
    eps = constants[1]
    decoupled = constants[2]
    # Dividing out the second correction beforehand saves a multiplication for each weight.
    root = math.sqrt(1.0 - beta2**count)
    size = rate * root / (1.0 - beta1**count)
    scaled_eps = eps * root
    gradient_decay = decay * (1 - decoupled)
    shrink = 1 - rate * decay * decoupled
    return size, beta1, beta2, scaled_eps, gradient_decay, shrink


@inline
def _adam(w: Vector, g: Vector, means: Floats, squares: Floats, at: int, numbers: tuple) -> Vector:
    size, beta1, beta2, eps, decay, shrink = numbers
    g = fma(w, decay, g)
    mean = fma(load(means + at), beta1, g * (1.0 - beta1))
    square = fma(load(squares + at), beta2, g * (1.0 - beta2) * g)
    store(means + at, mean)
    store(squares + at, square)
    return fma(mean / (sqrt(square) + eps), -size, w * shrink)


@inline
def _adagrad(w: Vector, g: Vector, sums: Floats, _: Floats, at: int, numbers: tuple) -> Vector:
    rate, _momentum, decay, eps = numbers[:4]
    g = fma(w, decay, g)
    squares = fma(g, g, load(sums + at))
    store(sums + at, squares)
    return fma(g / (sqrt(squares) + eps), -rate, w)


@inline
def _rprop(w: Vector, g: Vector, last: Floats, sizes: Floats, at: int, numbers: tuple) -> Vector:
    rate, _momentum, _decay, shrink, grow, least, most = numbers
    agreement = sign(g) * sign(load(last + at))
    size = where(load(sizes + at) == 0.0, rate, load(sizes + at))
    size *= where(agreement > 0.0, grow, where(agreement < 0.0, shrink, 1.0))
    size = at_most(at_least(size, least), most)
    g = where(agreement < 0.0, 0.0, g)
    store(sizes + at, size)
    store(last + at, g)
    return fma(sign(g), -size, w)


sgd = _optimizer(_sgd, _plain_numbers)
adam = _optimizer(_adam, _adam_numbers)
adagrad = _optimizer(_adagrad, _plain_numbers)
rprop = _optimizer(_rprop, _plain_numbers)
sparse_sgd = _sparse_optimizer(_sgd, _plain_numbers)
sparse_adam = _sparse_optimizer(_adam, _adam_numbers)
sparse_adagrad = _sparse_optimizer(_adagrad, _plain_numbers)
sparse_rprop = _sparse_optimizer(_rprop, _plain_numbers)
