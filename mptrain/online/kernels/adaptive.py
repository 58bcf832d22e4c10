"""The default rule's accumulators and rates, for eight slots at once.

The sums keep the features' order, as Vowpal Wabbit's do: a low-rank model can magnify the rounding
of another order a hundredfold.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from mptrain.online.kernels.groups import FLOAT, GROUP, INT, Features, shuffle, store
from mptrain.online.kernels.listing import TINY
from mptrain.runtime.jit import instruction

PAIR = ir.VectorType(FLOAT, 2)
LIMITS = np.finfo(np.float32)
# Two sums, and then a pair of terms for each feature that has yet to be added to them.
SUMS = ir.ArrayType(PAIR, 1 + GROUP)


def _totals(builder: Any, sums: Any) -> Any:
    """Return the two sums with the waiting terms added. One addition serves both."""
    pairs = builder.bitcast(sums, PAIR.as_pointer())
    totals, *terms = (
        builder.load(builder.gep(pairs, [INT(place)]), align=4) for place in range(SUMS.count)
    )
    return functools.reduce(builder.fadd, terms, totals)


@instruction
def new_sums(context: Any) -> Any:
    """Return zeroed room on the stack for `adapt_group`'s sums."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, SUMS(None)), FLOAT.as_pointer())

    return types.CPointer(types.float32)(), generate


@instruction
def totals_of(context: Any, sums: Any) -> Any:
    """Return the sums of x²·rate and of (x/scale)²."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        both = _totals(builder, arguments[0])
        totals = [builder.extract_element(both, INT(lane)) for lane in range(PAIR.count)]
        return context.make_tuple(builder, signature.return_type, totals)

    return types.UniTuple(types.float32, 2)(sums), generate


@instruction
def adapt_group(
    context: Any, table: Any, slots: Any, values: Any, count: Any, slope: Any, sums: Any
) -> Any:
    """Update a group by the squared `slope`, and give its terms to `new_sums`' sums.

    They are added with the next group, so that no addition waits for a root and a division.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *listed, slope, sums = arguments
        store(builder, sums, _totals(builder, sums))
        features = Features(builder, *listed)
        weight, gradients, old_scale, _ = features.gather()
        size = abs(features.values).at_least(TINY)
        square = size * size
        gradients = (gradients + square * slope).at_least(LIMITS.tiny).at_most(LIMITS.max)
        rate = gradients.sqrt().reciprocal()
        scale = size.at_least(old_scale)
        inverse = scale.reciprocal()
        rate *= inverse
        # A first scale leaves the weight as it is. A branch on growth would often be mispredicted.
        weight *= (old_scale / scale).where(old_scale > 0, 1)
        features.scatter(weight, gradients, scale, rate)
        share = size * inverse
        moves = (square * rate).where(features.real, 0).value
        norms = (share * share).where(features.real, 0).value
        pairs = [lane + side for lane in range(GROUP) for side in (0, GROUP)]
        store(builder, builder.gep(sums, [INT(PAIR.count)]), shuffle(builder, moves, norms, pairs))

    return types.void(table, slots, values, types.int64, types.float32, sums), generate
