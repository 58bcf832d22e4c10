"""The instructions for 8 bits. A lane of a vector holds four inputs, or their sum.

Inputs are stored plus 128, since the instructions take one side unsigned. So a sum starts from
−128 times the weights' sum, of which a lane holds each half's in 16 bits. All three methods give
the same whole numbers:

- `vnni` adds four products to 32 bits in one instruction.
- `pairs` adds two products to each half of a lane, with vpmaddubsw and vpaddw. The halves may wrap
  around on the way, but their true sums fit (see `contract.GROUP`), and so come out right. The
  usual way widens after every step, with a third instruction that also needs a multiplier.
- `plain` is ordinary arithmetic, for any CPU.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from mptrain.kernels.tile import changes_tile
from mptrain.kernels.transformer.contract import DEPTH, PANEL
from mptrain.kernels.transformer.epilogue import Word, emit_cell, emit_spread
from mptrain.kernels.vector import FLOATS, INTS, POINTER, VECTOR, primitive, shuffle
from mptrain.runtime.jit import call_llvm
from mptrain.runtime.target import LANES

BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)
SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
# The words of a packed row.
PITCH = DEPTH // 4


def _x86(builder: Any, avx2: str, avx512: str, result: Any, *arguments: Any) -> Any:
    name = f"avx512.{avx512}.512" if LANES == 16 else f"avx2.{avx2}"
    return call_llvm(builder, f"llvm.x86.{name}", result, *arguments)


def _field(builder: Any, words: Any, start: int, bits: int, signed: bool) -> Any:
    """Some bits of each lane, as a whole number."""
    top = builder.shl(builder.bitcast(words, INTS), INTS(32 - start - bits))
    return (builder.ashr if signed else builder.lshr)(top, INTS(32 - bits))


def _start_wide(builder: Any, sums: Any) -> Any:
    low, high = (_field(builder, sums, start, 16, True) for start in (0, 16))
    return builder.shl(builder.add(low, high), INTS(7))


def _add_plain(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    sums = builder.bitcast(sums, INTS)
    for start in range(0, 32, 8):
        factors = _field(builder, a, start, 8, False), _field(builder, b, start, 8, True)
        sums = builder.add(sums, builder.mul(*factors))
    return sums


def _add_vnni(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    # LLVM upgrades this signature where it has since changed the factors to bytes.
    words = (builder.bitcast(each, INTS) for each in (sums, a, b))
    return call_llvm(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", INTS, *words)


def _start_halves(builder: Any, sums: Any) -> Any:
    return builder.shl(builder.bitcast(sums, SHORTS), SHORTS(7))


def _add_pairs(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    factors = (builder.bitcast(each, BYTES) for each in (a, b))
    products = _x86(builder, "pmadd.ub.sw", "pmaddubs.w", SHORTS, *factors)
    return builder.add(builder.bitcast(sums, SHORTS), products)


def _join_halves(builder: Any, sums: Any) -> Any:
    return _x86(builder, "pmadd.wd", "pmaddw.d", INTS, builder.bitcast(sums, SHORTS), SHORTS(1))


def _as_ints(builder: Any, sums: Any) -> Any:
    return builder.bitcast(sums, INTS)


class Method(NamedTuple):
    """Functions of a tile of whole numbers."""

    start: Callable[..., Any]  # (tile, the units' sums)
    add: Callable[..., Any]  # (tile, a word of the first row, the units' words)
    to_floats: Callable[..., Any]  # (tile)


def _method(start: Callable[..., Any], add: Callable[..., Any], end: Callable[..., Any]) -> Method:
    def started(builder: Any, sums: Any) -> Any:
        return lambda i, j, old: builder.bitcast(
            start(builder, emit_cell(builder, sums, Word(0), 0, j)), FLOATS
        )

    def added(builder: Any, a: Any, b: Any) -> Any:
        def cell(row: int, column: int, old: Any) -> Any:
            down = emit_spread(builder, a, row * PITCH)
            across = emit_cell(builder, b, Word(PANEL), 0, column)
            return builder.bitcast(add(builder, old, down, across), FLOATS)

        return cell

    def converted(builder: Any) -> Any:
        return lambda i, j, old: builder.sitofp(end(builder, old), FLOATS)

    return Method(changes_tile(started), changes_tile(added), changes_tile(converted))


METHODS = {
    "vnni": _method(_start_wide, _add_vnni, _as_ints),
    "pairs": _method(_start_halves, _add_pairs, _join_halves),
    "plain": _method(_start_wide, _add_plain, _as_ints),
}


@primitive(types.void(POINTER, VECTOR, VECTOR, VECTOR, VECTOR))
def store_low_bytes(builder: Any, target: Any, *vectors: Any) -> None:
    """Store the lowest byte of each lane of four vectors."""
    words = [builder.bitcast(each, INTS) for each in vectors]
    low = shuffle(builder, words[0], words[1], list(range(2 * LANES)))
    high = shuffle(builder, words[2], words[3], list(range(2 * LANES)))
    narrow = builder.trunc(shuffle(builder, low, high, list(range(4 * LANES))), BYTES)
    builder.store(narrow, builder.bitcast(target, BYTES.as_pointer()), align=4)
