"""What surrounds an update: summing and clipping gradients, capping norms, skipping steps."""

import math

from mptrain.kernels.contract import (
    CLOSES,
    FIRST,
    LIVE,
    OPENS,
    SCALE,
    SKIP_BELOW,
    SKIPPED,
    UPDATE_FIRST,
)
from mptrain.kernels.vector import (
    Vector,
    fma,
    load,
    splat,
    sqrt,
    store,
    total,
    where,
)
from mptrain.runtime.jit import Doubles, Floats, Ints, inline, kernel
from mptrain.runtime.target import LANES


@inline
def sum_parts(gradient: Floats, parts: int, part_stride: int) -> Vector:
    value = load(gradient)
    for part in range(1, parts):
        value += load(gradient + part * part_stride)
    return value


@kernel
def collect(
    gradient: Floats, parts: int, part_stride: int, sums: Floats, size: int, step: Doubles
) -> None:
    """Add a minibatch's gradient to the update's."""
    for at in range(0, size, LANES):
        value = sum_parts(gradient + at, parts, part_stride)
        store(sums + at, value if step[OPENS] else value + load(sums + at))


@kernel
def square_sums(values: Floats, size: int, piece: int, out: Floats) -> None:
    """Write the sum of squares of each `piece` values."""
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
