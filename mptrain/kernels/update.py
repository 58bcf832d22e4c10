"""From gradients to new weights. Sizes are whole vectors; padding stays zero."""

import math
from collections.abc import Callable

from mptrain.kernels.contract import (
    CLOSES,
    FIRST,
    LIVE,
    MOMENTUM,
    OPENS,
    RATE,
    SCALE,
    SKIP_BELOW,
    SKIPPED,
    UPDATE,
    UPDATE_FIRST,
)
from mptrain.kernels.functions import at_least, at_most, sign
from mptrain.kernels.vector import Vector, fma, load, splat, sqrt, store, total, where
from mptrain.runtime.jit import Doubles, Floats, Ints, given, inline, kernel
from mptrain.runtime.target import LANES


@inline
def _sum_parts(gradient: Floats, parts: int, part_stride: int) -> Vector:
    value = load(gradient)
    for part in range(1, parts):
        value += load(gradient + part * part_stride)
    return value


def _optimizer(
    rule: Callable[..., Vector], prepare: Callable[..., tuple[float, ...]]
) -> Callable[..., None]:
    """`prepare` works out the numbers of one update; `rule` applies them to one vector."""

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
        """`first` and `second` are the slots. A negative `momentum` means the step's."""
        momentum = step[MOMENTUM] if momentum < 0 else momentum
        count = step[UPDATE] - step[SKIPPED]
        numbers = prepare(step[RATE] * lr_scale, momentum, decay, count, constants)
        scale = splat(step[SCALE])
        for at in range(0, size, LANES):
            slope = _sum_parts(gradient + at, parts, part_stride) * scale
            store(weights + at, rule(load(weights + at), slope, first, second, at, numbers))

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
    return size, beta1, beta2, eps * root, decay * (1 - decoupled), 1 - rate * decay * decoupled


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


@kernel
def collect(
    gradient: Floats, parts: int, part_stride: int, sums: Floats, size: int, step: Doubles
) -> None:
    """Add a minibatch's gradient to the update's."""
    for at in range(0, size, LANES):
        value = _sum_parts(gradient + at, parts, part_stride)
        store(sums + at, value if step[OPENS] else value + load(sums + at))


@kernel
def square_sums(values: Floats, size: int, piece: int, out: Floats) -> None:
    """The sum of squares of each `piece` values."""
    for start in range(0, size, piece):
        sums = splat(0.0)
        for at in range(start, min(start + piece, size), LANES):
            sums = fma(load(values + at), load(values + at), sums)
        out[start // piece] = total(sums)


@kernel
def clip(squares: Floats, count: int, limit: float, eps: float, step: Doubles) -> None:
    norm = 0.0
    for n in range(count):
        norm += squares[n]
    step[SCALE] = min(limit / (math.sqrt(norm) + eps), 1.0)


@kernel
def cap_norms(
    weights: Floats, unit_at: Ints, units: int, part_at: Ints, parts: int, across: int, limit: float
) -> None:
    """Shorten each unit's weights to `limit`: the vectors at `unit_at` plus each `part_at`.

    Every lane is a unit of its own, unless `across`.
    """
    for unit in range(units):
        base = weights + unit_at[unit]
        sums = splat(0.0)
        for part in range(parts):
            sums = fma(load(base + part_at[part]), load(base + part_at[part]), sums)
        norm = sqrt(splat(total(sums)) if across else sums)
        factor = where(norm > limit, limit / norm, 1.0)
        for part in range(parts):
            store(base + part_at[part], load(base + part_at[part]) * factor)


@kernel
def leave_if_open(step: Doubles) -> int:
    """End the step here unless it is its update's last."""
    return int(step[CLOSES] == 0)


@kernel
def leave_if_learned(step: Doubles, losses: Floats) -> int:
    """End the step here if every sample of the update is good enough to skip."""
    for place in range(int(step[UPDATE_FIRST]), int(step[FIRST] + step[LIVE])):
        if not losses[place] < step[SKIP_BELOW]:
            return 0
    step[SKIPPED] += 1
    return 1
