"""The default rule's accumulators and rates, for eight slots at once.

It gives the bits of the scalar loop in `weights`. Its sums keep their order too, which is Vowpal
Wabbit's: a low-rank model can magnify the rounding of another order a hundredfold.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from mptrain.online.kernels.expand import TINY
from mptrain.online.kernels.groups import FLOAT, FLOATS, GROUP, INT, INTS, load, shuffle, splat
from mptrain.online.layout import SLOT_FLOATS
from mptrain.runtime.jit import call_llvm, instruction

PAIR = ir.VectorType(FLOAT, 2)
SLOT = ir.VectorType(FLOAT, SLOT_FLOATS)
LIMITS = np.finfo(np.float32)


def _any(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(GROUP))
    return builder.icmp_signed("!=", bits, bits.type(0))


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose the two 4 x 4 squares that the halves of four vectors form."""

    def mix(first: Any, second: Any, lanes: tuple[int, ...]) -> Any:
        return shuffle(builder, first, second, [*lanes, *(lane + 4 for lane in lanes)])

    return [
        mix(mix(rows[0], rows[1], singles), mix(rows[2], rows[3], singles), pairs)
        for singles in ((0, 8, 1, 9), (2, 10, 3, 11))
        for pairs in ((0, 1, 8, 9), (2, 3, 10, 11))
    ]


def _added_in_order(builder: Any, sums: list[Any], first: Any, second: Any) -> list[Any]:
    """Return each of two sums plus a vector's lanes. One addition serves both."""
    both = PAIR(None)
    for lane, total in enumerate(sums):
        both = builder.insert_element(both, total, INT(lane))
    for lane in range(GROUP):
        both = builder.fadd(both, shuffle(builder, first, second, [lane, GROUP + lane]))
    return [builder.extract_element(both, INT(lane)) for lane in range(len(sums))]


@instruction
def all_differ(context: Any, slots: Any) -> Any:
    """Return whether a group's slots all differ. A repeated slot needs its updates in turn."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        group = load(builder, values[0], INTS)
        equal = ir.VectorType(ir.IntType(1), GROUP)(None)
        for turn in range(1, GROUP // 2 + 1):
            turned = shuffle(builder, group, group, np.roll(range(GROUP), turn).tolist())
            equal = builder.or_(equal, builder.icmp_signed("==", group, turned))
        return builder.not_(_any(builder, equal))

    return types.boolean(slots), generate


@instruction
def adapt_group(context: Any, table: Any, slots: Any, values: Any, slope: Any, sums: Any) -> Any:
    """Update a group by the squared `slope`, and add its x²·rate and (x/scale)² to the sums."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, slots, values, slope, sums = arguments

        def choose(sign: str, first: Any, second: Any) -> Any:
            return builder.select(builder.fcmp_ordered(sign, first, second), first, second)

        places = []
        for lane in range(GROUP):
            # A plain load would become a slower extraction from the vector in `all_differ`.
            slot = builder.load_atomic(builder.gep(slots, [INT(lane)]), "monotonic", align=4)
            slot = builder.sext(slot, cgutils.intp_t)
            places.append(builder.gep(builder.bitcast(table, SLOT.as_pointer()), [slot]))
        loaded = [builder.load(place, align=4) for place in places]
        rows = [shuffle(builder, loaded[n], loaded[n + 4], range(GROUP)) for n in range(4)]
        weight, gradients, old_scale, _ = _transposed(builder, rows)

        one = FLOATS(1.0)
        size = call_llvm(builder, "llvm.fabs.v8f32", FLOATS, load(builder, values, FLOATS))
        size = choose(">", size, FLOATS(float(TINY)))
        square = builder.fmul(size, size)
        gradients = builder.fadd(gradients, builder.fmul(splat(builder, slope), square))
        gradients = choose(">", gradients, FLOATS(float(LIMITS.tiny)))
        gradients = choose("<", gradients, FLOATS(float(LIMITS.max)))
        rate = builder.fdiv(one, call_llvm(builder, "llvm.sqrt.v8f32", FLOATS, gradients))
        scale = choose(">", size, old_scale)
        # A scale that has not grown leaves the weight as it is, and so does a first one.
        shrinks = builder.fcmp_ordered(">", size, old_scale)
        shrinks = builder.and_(shrinks, builder.fcmp_ordered(">", old_scale, FLOATS(0.0)))
        weights = cgutils.alloca_once_value(builder, weight)
        with builder.if_then(_any(builder, shrinks), likely=False):
            factor = builder.select(shrinks, builder.fdiv(old_scale, scale), one)
            builder.store(builder.fmul(weight, factor), weights)
        weight = builder.load(weights)
        inverse = builder.fdiv(one, scale)
        rate = builder.fmul(rate, inverse)
        share = builder.fmul(size, inverse)

        for n, row in enumerate(_transposed(builder, [weight, gradients, scale, rate])):
            for half in (0, 4):
                slot = shuffle(builder, row, row, range(half, half + 4))
                builder.store(slot, places[n + half], align=4)
        terms = builder.fmul(square, rate), builder.fmul(share, share)
        totals = _added_in_order(builder, cgutils.unpack_tuple(builder, sums), *terms)
        return context.make_tuple(builder, signature.return_type, totals)

    return sums(table, slots, values, types.float32, sums), generate
