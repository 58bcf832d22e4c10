"""The instructions for bfloat16. A lane of a vector holds a pair of such values.

Without AVX-512 BF16, plain arithmetic stands in for them. That is slower than float32, so runs do
not use it, but it lets any machine test the code around them.
"""

import struct
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mptrain.kernels.tile import changes_tile
from mptrain.kernels.vector import (
    FLOATS,
    INTS,
    POINTER,
    VECTOR,
    emit_splat,
    fma,
    load,
    primitive,
    shuffle,
)
from mptrain.runtime.jit import call_llvm
from mptrain.runtime.target import AMX_REQUEST, AVX512_BF16, LANES

Word = cgutils.intp_t
BYTE = ir.IntType(8)
SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
# Palette 1, with eight tiles of 16 rows of 64 bytes.
TILE_CONFIG = struct.pack("B15x8H16x8B8x", 1, *[64] * 8, *[16] * 8)


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


BFLOATS = ir.VectorType(_BFloat(), 2 * LANES)


def _rounded(builder: Any, first: Any, second: Any) -> Any:
    """The values of both vectors, to the nearest even bfloat16."""
    if AVX512_BF16:
        name = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
        return builder.bitcast(call_llvm(builder, name, BFLOATS, second, first), SHORTS)
    halves = []
    for values in (first, second):
        bits = builder.bitcast(values, INTS)
        odd = builder.and_(builder.lshr(bits, INTS(16)), INTS(1))
        bits = builder.lshr(builder.add(builder.add(bits, odd), INTS(0x7FFF)), INTS(16))
        halves.append(builder.trunc(bits, ir.VectorType(ir.IntType(16), LANES)))
    return shuffle(builder, halves[0], halves[1], list(range(2 * LANES)))


@primitive(VECTOR(VECTOR, VECTOR))
def pair_neighbours(builder: Any, first: Any, second: Any) -> Any:
    """The values of one vector and then of the other, two to a lane."""
    return builder.bitcast(_rounded(builder, first, second), FLOATS)


@primitive(VECTOR(VECTOR, VECTOR))
def pair_lanes(builder: Any, first: Any, second: Any) -> Any:
    """A vector in which each lane holds its own value from both vectors."""
    both = _rounded(builder, first, second)
    order = [lane + side for lane in range(LANES) for side in (0, LANES)]
    return builder.bitcast(shuffle(builder, both, both, order), FLOATS)


def _dot(builder: Any, sums: Any, *operands: Any) -> Any:
    if AVX512_BF16:
        pairs = (builder.bitcast(each, BFLOATS) for each in operands)
        return call_llvm(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, sums, *pairs)
    words = [builder.bitcast(each, INTS) for each in operands]
    high = [builder.and_(each, INTS(-(2**16))) for each in words]
    low = [builder.shl(each, INTS(16)) for each in words]
    for factors in (high, low):
        sums = fma(builder, *(builder.bitcast(each, FLOATS) for each in factors), sums)
    return sums


@changes_tile
def multiply_add_pairs(builder: Any, a: Any, pitch: Any, b: Any) -> Any:
    """Add to cell (i, j) both products of the pair `a[i * pitch]` and each pair of vector j at
    b."""

    def cell(row: int, column: int, old: Any) -> Any:
        pair = builder.load(builder.gep(a, [builder.mul(pitch, Word(row))]))
        across = load(builder, builder.gep(b, [Word(column * LANES)]))
        return _dot(builder, old, emit_splat(builder, pair), across)

    return cell


def _amx(builder: Any, name: str, *arguments: Any) -> None:
    """Emit an AMX instruction. Numbers among the arguments name tiles."""
    values = [BYTE(each) if isinstance(each, int) else each for each in arguments]
    call_llvm(builder, f"llvm.x86.{name}", ir.VoidType(), *values)


@primitive(types.void())
def configure_amx(builder: Any) -> None:
    """Ask for AMX's tiles and set their shapes.

    Linux kills a process that has not asked, and a worker does not inherit its parent's permission.
    Asking again is harmless.
    """
    signature = ir.FunctionType(Word, [Word], var_arg=True)
    syscall = cgutils.get_or_insert_function(builder.module, signature, "syscall")
    builder.call(syscall, list(map(Word, AMX_REQUEST)))
    config = cgutils.global_constant(builder, "tile_config", cgutils.make_bytearray(TILE_CONFIG))
    _amx(builder, "ldtilecfg", builder.bitcast(config, BYTE.as_pointer()))


@primitive(types.void(POINTER, types.int64, POINTER, POINTER, types.int64, types.int64))
def multiply_amx(
    builder: Any, a: Any, a_pitch: Any, b: Any, c: Any, pitch: Any, pairs: Any
) -> None:
    """Write the product of a multiple of 16 pairs to 32 rows by 32 columns of c."""

    def place(base: Any, pitch: Any, row: Any, column: Any) -> tuple[Any, Any]:
        offset = builder.add(builder.mul(pitch, row), column)
        return builder.gep(base, [offset]), builder.mul(pitch, Word(4))

    halves = Word(0), Word(16)
    for tile in range(4):
        _amx(builder, "tilezero", tile)
    with cgutils.for_range_slice(builder, Word(0), pairs, Word(16)) as (pair, _):
        for n, half in enumerate(halves):
            _amx(builder, "tileloadd64", 4 + n, *place(a, a_pitch, half, pair))
            _amx(builder, "tileloadd64", 6 + n, *place(b, pitch, pair, half))
        for tile in range(4):
            _amx(builder, "tdpbf16ps", tile, 4 + tile // 2, 6 + tile % 2)
    for tile in range(4):
        _amx(builder, "tilestored64", tile, *place(c, pitch, halves[tile // 2], halves[tile % 2]))
