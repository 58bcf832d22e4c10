"""Vectors of eight features, which have the same width on every CPU."""

from typing import Any

from llvmlite import ir
from numba import types

from mptrain.runtime.jit import instruction

GROUP = 8
FLOAT = ir.FloatType()
INT = ir.IntType(32)
FLOATS = ir.VectorType(FLOAT, GROUP)
INTS = ir.VectorType(INT, GROUP)


def load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def _store(builder: Any, pointer: Any, group: Any) -> None:
    builder.store(group, builder.bitcast(pointer, group.type.as_pointer()), align=4)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(list(lanes)))


def splat(builder: Any, value: Any) -> Any:
    group = builder.insert_element(ir.VectorType(value.type, GROUP)(None), value, INT(0))
    return shuffle(builder, group, group, [0] * GROUP)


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
        _store(builder, builder.gep(keys, [target]), new_keys)
        _store(builder, builder.gep(values, [target]), new_values)

    return types.void(keys, values, types.int64, types.int64, types.int32, types.float32), generate
