"""A float32 vector of the target's width, for use in kernels.

Arithmetic and comparisons work lane by lane, and a number stands for a vector full of it.
Nothing is reordered or contracted, so a formula gives the same bits wherever it is used.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

from mptrain.runtime.jit import call_llvm
from mptrain.runtime.target import AVX2, LANES

Vector: TypeAlias = Any

INT = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(INT, LANES)
BITS = ir.VectorType(ir.IntType(1), LANES)
SUFFIX = f"v{LANES}f32"


class VectorType(types.Type):
    def __init__(self, name: str, llvm: ir.Type) -> None:
        super().__init__(name)
        self.llvm = llvm

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if self.llvm == FLOATS and isinstance(other, types.Number) else None


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


VECTOR = VectorType("vector", FLOATS)
MASK = VectorType("mask", BITS)
POINTER = types.CPointer(types.float32)


def emit_splat(builder: Any, scalar: Any) -> Any:
    vector = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(vector, scalar, INT(0)), vector, INTS(0))


@lower_cast(types.Number, VectorType)
def _spread_number(context: Any, builder: Any, number: Any, vector: Any, value: Any) -> Any:
    return emit_splat(builder, context.cast(builder, value, number, types.float32))


def _define(function: Any, signature: Any, emit: Any, operands: bool = False) -> None:
    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            fits = len(arguments) == len(signature.args) and (VECTOR in arguments or not operands)
            return signature if fits else None

    infer_global(function, types.Function(type("Typing", (Template,), {"key": function})))
    lower_builtin(function, *signature.args)(lambda c, builder, s, values: emit(builder, *values))


def primitive(signature: Any) -> Callable[[Any], Callable[..., Any]]:
    """Make a function for kernels from one that takes an LLVM builder and the arguments."""

    def define(emit: Any) -> Callable[..., Any]:
        _define(emit, signature, emit)
        return emit

    return define


for _name in ("add", "sub", "mul", "truediv"):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _emit = getattr(ir.IRBuilder, "f" + _name.removeprefix("true"))
        _define(_function, VECTOR(VECTOR, VECTOR), _emit, True)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _emit = lambda builder, a, b, sign=_sign: builder.fcmp_ordered(sign, a, b)  # noqa: E731
    _define(getattr(operator, _name), MASK(VECTOR, VECTOR), _emit, True)
_define(operator.neg, VECTOR(VECTOR), ir.IRBuilder.fneg, True)


def _llvm_function(name: str, count: int) -> Callable[..., Any]:
    return primitive(VECTOR(*[VECTOR] * count))(
        lambda builder, *values: call_llvm(builder, f"llvm.{name}.{SUFFIX}", FLOATS, *values)
    )


fma = _llvm_function("fmuladd", 3)
sqrt = _llvm_function("sqrt", 1)
magnitude = _llvm_function("fabs", 1)
nearest = _llvm_function("rint", 1)
with_sign = _llvm_function("copysign", 2)
splat = primitive(VECTOR(VECTOR))(lambda builder, value: value)
where = primitive(VECTOR(MASK, VECTOR, VECTOR))(lambda builder, *values: builder.select(*values))


@primitive(MASK(types.int64))
def first_lanes(builder: Any, count: Any) -> Any:
    """A mask of the lanes below `count`, which may be more than there are."""
    lanes = INTS(list(range(LANES)))
    return builder.icmp_signed("<", lanes, emit_splat(builder, builder.trunc(count, INT)))


@primitive(VECTOR(POINTER))
def load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, FLOATS.as_pointer()), align=4)


@primitive(VECTOR(types.CPointer(types.uint8)))
def load_bytes(builder: Any, pointer: Any) -> Any:
    address = builder.bitcast(pointer, ir.VectorType(ir.IntType(8), LANES).as_pointer())
    return builder.sitofp(builder.zext(builder.load(address, align=1), INTS), FLOATS)


@primitive(VECTOR(POINTER, types.CPointer(types.int32), types.int64))
def load_picked(builder: Any, pointer: Any, table: Any, count: Any) -> Any:
    """`pointer[table[lane]]` in the first lanes; zero in the rest, and for a negative entry."""
    offsets = builder.load(builder.bitcast(table, INTS.as_pointer()), align=4)
    mask = builder.and_(first_lanes(builder, count), builder.icmp_signed(">=", offsets, INTS(0)))
    # llvmlite cannot type an offset that is a vector, so it is given one afterwards.
    addresses = builder.gep(pointer, [INT(0)])
    addresses.indices = [offsets]
    addresses.type = ir.VectorType(pointer.type, LANES)
    name = f"llvm.masked.gather.{SUFFIX}.v{LANES}p0"
    return call_llvm(builder, name, FLOATS, addresses, INT(4), mask, FLOATS(0.0))


@primitive(types.boolean(types.CPointer(types.int32), types.int64))
def is_run(builder: Any, table: Any, count: Any) -> Any:
    """Whether a table's first entries, up to a vector of them, count up by one."""
    entries = builder.load(builder.bitcast(table, INTS.as_pointer()), align=4)
    run = builder.add(emit_splat(builder, builder.load(table)), INTS(list(range(LANES))))
    gaps = builder.and_(builder.icmp_signed("!=", entries, run), first_lanes(builder, count))
    return builder.icmp_signed("==", count_true(builder, gaps), cgutils.intp_t(0))


@primitive(types.void(POINTER, VECTOR))
def store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, FLOATS.as_pointer()), align=4)


def _emit_in_pieces(builder: Any, stores: list[tuple[Any, Any]], count: Any) -> None:
    """Emit a store for each bit of a `count` below LANES. Each halves the lanes that are left."""
    width = LANES
    while width := width // 2:
        wanted = builder.trunc(builder.udiv(count, count.type(width)), ir.IntType(1))
        low, high = list(range(width)), list(range(width, 2 * width))
        with builder.if_then(wanted):
            for pointer, value in stores:
                piece = shuffle(builder, value, value, low)
                builder.store(piece, builder.bitcast(pointer, piece.type.as_pointer()), align=4)
        stored = builder.and_(count, count.type(width))
        stores = [
            (
                builder.gep(pointer, [stored]),
                builder.select(wanted, *(shuffle(builder, value, value, n) for n in (high, low))),
            )
            for pointer, value in stores
        ]


def emit_partial_stores(builder: Any, stores: list[tuple[Any, Any]], count: Any) -> None:
    """Store no more than `count` lanes of each value, at its pointer."""
    if LANES == 16:
        mask = first_lanes(builder, count)
        for pointer, value in stores:
            name = f"llvm.masked.store.{SUFFIX}.p0"
            call_llvm(builder, name, ir.VoidType(), value, pointer, INT(4), mask)
        return
    # Before AVX-512 a masked store is slow: on AMD's Zen, it takes over ten cycles.
    whole = builder.icmp_signed(">=", count, count.type(LANES))
    with builder.if_else(whole, likely=True) as (plain, partial):
        with plain:
            for pointer, value in stores:
                store(builder, pointer, value)
        with partial, builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            _emit_in_pieces(builder, stores, count)


@primitive(types.void(POINTER, VECTOR, types.int64))
def store_first(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    """Store no more than `count` lanes."""
    emit_partial_stores(builder, [(pointer, value)], count)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(lanes))


def _fold(builder: Any, value: Any, combine: Any) -> Any:
    width = LANES
    while width := width // 2:
        halves = (list(range(start, start + width)) for start in (0, width))
        value = combine(*(shuffle(builder, value, value, half) for half in halves))
    return builder.extract_element(value, INT(0))


@primitive(types.float32(VECTOR))
def total(builder: Any, value: Any) -> Any:
    return _fold(builder, value, builder.fadd)


@primitive(types.float32(VECTOR))
def largest(builder: Any, value: Any) -> Any:
    return _fold(builder, value, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@primitive(MASK(VECTOR))
def nonzero(builder: Any, value: Any) -> Any:
    """A mask of the lanes that are not zero. It includes NaN, so that skipping never hides one."""
    return builder.fcmp_unordered("!=", value, FLOATS(0.0))


@primitive(types.int64(MASK))
def count_true(builder: Any, mask: Any) -> Any:
    return builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(LANES)), cgutils.intp_t))


@primitive(VECTOR(VECTOR, MASK))
def compress(builder: Any, value: Any, mask: Any) -> Any:
    """The chosen lanes, bit for bit, moved to the front. The rest are undefined."""
    if LANES != 8 or not AVX2:
        name = f"llvm.experimental.vector.compress.{SUFFIX}"
        return call_llvm(builder, name, FLOATS, value, mask, FLOATS(ir.Undefined))
    # AVX2 has no such instruction, but it can permute by a row of a table with one for each mask.
    rows = (sorted(range(LANES), key=lambda lane: not bits >> lane & 1) for bits in range(256))
    constant = cgutils.make_bytearray(bytes(itertools.chain(*rows)))
    table = builder.module.globals.get("compress_orders")
    table = table or cgutils.global_constant(builder, "compress_orders", constant)
    row = builder.zext(builder.bitcast(mask, ir.IntType(LANES)), cgutils.intp_t)
    orders = builder.bitcast(table, ir.VectorType(ir.IntType(8), LANES).as_pointer())
    order = builder.zext(builder.load(builder.gep(orders, [row]), align=1), INTS)
    return call_llvm(builder, "llvm.x86.avx2.permps", FLOATS, value, order)


@primitive(VECTOR(VECTOR))
def power_of_two(builder: Any, exponent: Any) -> Any:
    """2 to the power of a whole exponent from −126 to 127."""
    shifted = builder.bitcast(builder.fadd(exponent, FLOATS(2.0**23 + 127)), INTS)
    return builder.bitcast(builder.shl(shifted, INTS(23)), FLOATS)


@primitive(VECTOR(VECTOR))
def exponent_of(builder: Any, value: Any) -> Any:
    """⌊log₂⌋ of a positive number."""
    biased = builder.lshr(builder.bitcast(value, INTS), INTS(23))
    return builder.sitofp(builder.sub(biased, INTS(127)), FLOATS)


@primitive(types.int64(MASK))
def first_true(builder: Any, mask: Any) -> Any:
    """The lowest true lane; the last lane if there is none."""
    bits = builder.zext(builder.bitcast(mask, ir.IntType(LANES)), cgutils.intp_t)
    return builder.cttz(builder.or_(bits, bits.type(2 ** (LANES - 1))), cgutils.true_bit)
