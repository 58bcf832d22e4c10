"""Records in shared memory, and the bundle of them that the learner's kernels pass around."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import config, from_dtype, types
from numba.core import cgutils

from mptrain.online import layout
from mptrain.runtime.jit import (
    Bytes,
    Doubles,
    Floats,
    Ints,
    Longs,
    call_llvm,
    cast_pointer,
    inline,
    instruction,
    view,
)

# Casts. To the type checker their results pass for Python's numbers, as they do to numba.
f32: Any = np.float32
f64: Any = np.float64
i64: Any = np.int64


def reader(dtype: np.dtype) -> Callable[..., Any]:
    """Return an instruction that sees the memory at a pointer as a record of this type."""
    record = from_dtype(dtype)

    def as_record(context: Any, pointer: Any) -> Any:
        return record(pointer), lambda c, b, s, v: b.bitcast(v[0], c.get_value_type(record))

    return instruction(as_record)


as_batch = reader(layout.BATCH)
as_chunk = reader(layout.CHUNK)
as_scratch = reader(layout.SCRATCH)
as_event = reader(layout.EVENT)
as_example = reader(layout.EXAMPLE)
as_pair = reader(layout.PAIR)
as_pending = reader(layout.PENDING)
as_settings = reader(layout.SETTINGS)
as_state = reader(layout.STATE)
as_syntax = reader(layout.SYNTAX)
as_totals = reader(layout.TOTALS)
as_window = reader(layout.WINDOW)


class LearnerState(NamedTuple):
    """The memory that learning reads and writes.

    `normalizers` has each class's sum of norms and sum of weights. `scratch` is per worker.
    """

    settings: Any
    state: Any
    table: Floats
    normalizers: Doubles
    interactions: Ints
    queue: Ints
    signals: Longs
    scratch: Ints


class Variant(NamedTuple):
    """The learner's rule, which is compiled apart: beside the pipeline, and only if it is used.

    `entry` is the address of its kernel, and `memory` is an array of its own.
    """

    entry: Bytes
    bases: Longs
    memory: Ints


@inline
def _unchecked(pointer: Any, size: int) -> Any:
    return pointer


# An array's negative indices cost time, so it stands in for the pointer only to check bounds.
bounded = view if config.BOUNDSCHECK else _unchecked


@inline
def floats(words: Ints) -> Floats:
    return cast_pointer(words, np.float32)


@inline
def run_header(size: int, namespace_index: int) -> int:
    """Return the first word of a run of `size` features."""
    return size << 8 | namespace_index


@inline
def run_size(header: int) -> int:
    return header >> 8


@inline
def run_namespace(header: int) -> int:
    return header & 255


@inline
def in_mask(mask: int, code: int) -> bool:
    """Return whether an event is in a set from `layout.event_mask`."""
    return (mask >> i64(code)) & 1 != 0


@inline
def words_for(length: int) -> int:
    """Return the number of 32-bit words that hold this many bytes."""
    return (length + 3) // 4


@inline
def scores_of(scratch: Ints) -> Floats:
    return floats(scratch + layout.SCRATCH_WORDS)


@inline
def feature_list(settings: Any, scratch: Ints, number: int) -> Ints:
    """Return a list of slots; their values follow `settings.capacity` words later."""
    return scratch + (settings.scratch_words - 2 * (number + 1) * settings.capacity)


@instruction
def copy_bytes(context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        ends = [builder.bitcast(value, cgutils.voidptr_t) for value in values[:2]]
        name = "llvm.memcpy.p0.p0.i64"
        call_llvm(builder, name, ir.VoidType(), *ends, values[2], cgutils.false_bit)

    return types.void(target, source, types.int64), generate


def _flattened(builder: Any, kind: Any, value: Any) -> list[Any]:
    if not isinstance(kind, types.BaseTuple):
        return [value]
    parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
    return [leaf for inner, part in parts for leaf in _flattened(builder, inner, part)]


@instruction
def call_kernel(context: Any, entry: Any, bases: Any, arguments: Any) -> Any:
    """Call a kernel that was compiled apart, on the integers and pointers in nested tuples."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = cgutils.intp_t
        leaves = _flattened(builder, arguments, values[2])
        words = cgutils.alloca_once(builder, word, size=len(leaves))
        for index, value in enumerate(leaves):
            as_word = value if value.type == word else builder.ptrtoint(value, word)
            builder.store(as_word, builder.gep(words, [word(index)]))
        function = ir.FunctionType(word, [words.type, values[1].type])
        return builder.call(builder.bitcast(values[0], function.as_pointer()), [words, values[1]])

    return types.int64(entry, bases, arguments), generate
