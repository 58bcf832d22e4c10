"""The loops of `--ftrl` and `--coin` over an example's slots.

FTRL-Proximal is from McMahan and others (2013), and coin betting from Orabona and Tommasi (2017).
`slope` is the loss's derivative times the importance. An update returns whether it overflowed in
some slot, which then stays as it was.
"""

import math
from typing import Any

from mptrain.online.kernels.memory import f32, floats
from mptrain.online.kernels.weights import LARGEST, ONE, ZERO
from mptrain.online.layout import (
    ABSOLUTE_SUM,
    COIN_FLOATS,
    DUAL,
    LARGEST_SLOPE,
    LARGEST_VALUE,
    REWARD,
    SIGNED_SUM,
    SLOT_FLOATS,
    SQUARES,
    WEIGHT,
)
from mptrain.runtime.jit import Floats, Ints, inline, prefetch


@inline
def ftrl_update(
    settings: Any, table: Floats, slots: Ints, count: int, ahead: Ints, slope: Any
) -> bool:
    values = floats(slots + settings.capacity)
    per_alpha = f32(1 / settings.alpha)
    damping = f32(settings.l2 + settings.beta / settings.alpha)
    l1 = f32(settings.l1)
    overflow = False
    for index in range(count):
        prefetch(table + SLOT_FLOATS * ahead[index], 2)
        slot = table + SLOT_FLOATS * slots[index]
        gradient = slope * values[index]
        squares = slot[SQUARES] + gradient * gradient
        root = f32(math.sqrt(squares))
        growth = (root - f32(math.sqrt(slot[SQUARES]))) * per_alpha
        dual = slot[DUAL] + (gradient - growth * slot[WEIGHT])
        weight = f32(math.copysign(abs(dual) - l1, -dual)) / (damping + root * per_alpha)
        weight = weight if abs(dual) > l1 else ZERO
        if abs(weight) + abs(dual) + squares <= LARGEST:
            slot[WEIGHT] = weight
            slot[DUAL] = dual
            slot[SQUARES] = squares
        else:
            overflow = True
    return overflow


@inline
def _bet(slot: Floats, alpha: Any, bound: Any) -> Any:
    """Return a slot's bet. `bound` is the largest gradient that it can have had."""
    bet = (alpha + slot[REWARD]) / (bound * (bound + slot[ABSOLUTE_SUM])) * slot[SIGNED_SUM]
    return bet if bound * bound > 0 else ZERO


@inline
def coin_predict(settings: Any, table: Floats, slots: Ints, count: int) -> Any:
    values = floats(slots + settings.capacity)
    total = ZERO
    for index in range(count):
        total += values[index] * table[COIN_FLOATS * slots[index] + WEIGHT]
    return total


@inline
def coin_bets(
    settings: Any, table: Floats, slots: Ints, count: int, ahead: Ints
) -> tuple[Any, Any]:
    """Return the sums of bet·x and (x/scale)², with scales that already cover this example."""
    values = floats(slots + settings.capacity)
    alpha = f32(settings.alpha)
    total = ZERO
    norm = ZERO
    for index in range(count):
        prefetch(table + COIN_FLOATS * ahead[index], 2)
        slot = table + COIN_FLOATS * slots[index]
        value = values[index]
        scale = max(slot[LARGEST_VALUE], abs(value))
        total += value * _bet(slot, alpha, slot[LARGEST_SLOPE] * scale)
        share = value / scale if scale > 0 else ZERO
        norm += share * share
    return total, norm


@inline
def coin_update(
    settings: Any, table: Floats, slots: Ints, count: int, slope: Any, mean_norm: Any
) -> bool:
    values = floats(slots + settings.capacity)
    alpha = f32(settings.alpha)
    steepness = abs(slope)
    raised = max(steepness, f32(settings.beta))
    per_norm = ONE / mean_norm
    overflow = False
    for index in range(count):
        slot = table + COIN_FLOATS * slots[index]
        gradient = slope * values[index]
        scale = max(slot[LARGEST_VALUE], abs(values[index]))
        steepest = raised if steepness > slot[LARGEST_SLOPE] else slot[LARGEST_SLOPE]
        bet = _bet(slot, alpha, steepest * scale)
        weight = bet * per_norm
        absolute_sum = slot[ABSOLUTE_SUM] + abs(gradient)
        reward = slot[REWARD] - gradient * bet
        if abs(weight) + abs(reward) + absolute_sum <= LARGEST:
            slot[WEIGHT] = weight
            slot[SIGNED_SUM] -= gradient
            slot[ABSOLUTE_SUM] = absolute_sum
            slot[LARGEST_VALUE] = scale
            slot[REWARD] = reward
            slot[LARGEST_SLOPE] = steepest
        else:
            overflow = True
    return overflow
