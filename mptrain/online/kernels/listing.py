"""The steps of `expand` that write a group of features at once.

A value is *extreme* if its size is outside [TINY, HUGE), or NaN. A step that returns anything
returns whether it has met one.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from mptrain.online.kernels.groups import (
    FLOATS,
    GROUP,
    INTS,
    any_lane,
    first_lanes,
    load,
    shuffle,
    splat,
    store,
)
from mptrain.runtime.jit import instruction

# Between these, a value's square is a normal float32.
TINY = np.float32(1.084202e-19)
HUGE = np.float32(1.8e19)


def _has_extreme(builder: Any, bits: Any, size: Any) -> Any:
    """Without their signs, floats are in the order of their bits, with NaN last."""
    least, limit = (int(bound.view(np.int32)) for bound in (TINY, HUGE))
    excess = builder.sub(builder.and_(bits, INTS(2**31 - 1)), INTS(least))
    outside = builder.icmp_unsigned(">=", excess, INTS(limit - least))
    return any_lane(builder, builder.and_(outside, first_lanes(builder, size)))


@instruction
def unzip_group(
    context: Any, pairs: Any, size: Any, slots: Any, values: Any, shift: Any, mask: Any
) -> Any:
    """Turn up to `size` pairs of a hash and a value into slots and values. A whole group is
    read and written, whatever the size."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs, size, slots, values, shift, mask = arguments
        low, high = (load(builder, builder.gep(pairs, [size.type(at)]), INTS) for at in (0, GROUP))
        keys, bits = (shuffle(builder, low, high, range(start, 2 * GROUP, 2)) for start in (0, 1))
        shifted = builder.shl(keys, splat(builder, shift))
        store(builder, slots, builder.and_(shifted, splat(builder, mask)))
        store(builder, values, bits)
        return _has_extreme(builder, bits, size)

    return types.boolean(pairs, types.int64, slots, values, types.int32, types.int32), generate


@instruction
def mask_group(context: Any, slots: Any, values: Any, mask: Any) -> Any:
    """Bring a whole group of slots into the table."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slots, values, mask = arguments
        store(builder, slots, builder.and_(load(builder, slots, INTS), splat(builder, mask)))
        return _has_extreme(builder, load(builder, values, INTS), cgutils.intp_t(GROUP))

    return types.boolean(slots, values, types.int32), generate


@instruction
def cross_group(
    context: Any, keys: Any, values: Any, source: Any, target: Any, key: Any, value: Any
) -> Any:
    """Write at `target` the products of one feature with the group at `source`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        keys, values, source, target, key, value = arguments
        old_keys = load(builder, builder.gep(keys, [source]), INTS)
        old_values = load(builder, builder.gep(values, [source]), FLOATS)
        new_keys = builder.xor(splat(builder, key), old_keys)
        new_values = builder.fmul(splat(builder, value), old_values)
        store(builder, builder.gep(keys, [target]), new_keys)
        store(builder, builder.gep(values, [target]), new_values)

    return types.void(keys, values, types.int64, types.int64, types.int32, types.float32), generate
