"""The parts of Muon that are no matrix products. Sizes are whole vectors; padding stays zero."""

import math

from mptrain.kernels.contract import MOMENTUM, RATE, SCALE
from mptrain.kernels.update import sum_parts
from mptrain.kernels.vector import fma, load, splat, store
from mptrain.runtime.jit import Doubles, Floats, Ints, kernel
from mptrain.runtime.target import LANES


@kernel
def nesterov(
    weights: Floats,
    average: Floats,
    direction: Floats,
    gradient: Floats,
    parts: int,
    part_stride: int,
    size: int,
    step: Doubles,
    lr_scale: float,
    momentum: float,
    decay: float,
) -> None:
    """Decay the weights, move the gradient's `average`, and write Nesterov's `direction`.

    A negative `momentum` means the step's.
    """
    momentum = step[MOMENTUM] if momentum < 0 else momentum
    shrink = splat(1 - step[RATE] * lr_scale * decay)
    scale = splat(step[SCALE] * (1 - momentum))
    for at in range(0, size, LANES):
        share = sum_parts(gradient + at, parts, part_stride) * scale
        mean = fma(load(average + at), momentum, share)
        store(average + at, mean)
        store(direction + at, fma(mean, momentum, share))
        store(weights + at, load(weights + at) * shrink)


@kernel
def normalize(values: Floats, size: int, squares: Floats, count: int, eps: float) -> None:
    """Divide by a norm of at least `eps`, whose square is the sum of `count` `squares`."""
    total = 0.0
    for n in range(count):
        total += squares[n]
    factor = splat(1 / max(math.sqrt(total), eps))
    for at in range(0, size, LANES):
        store(values + at, load(values + at) * factor)


@kernel
def add_at(values: Floats, places: Ints, count: int, addend: float) -> None:
    for n in range(count):
        values[places[n]] += addend
