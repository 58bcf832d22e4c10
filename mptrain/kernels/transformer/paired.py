"""The inner loop of a float32 product on Zen 3, by Winograd's inner product (1968).

Zen 3 has two adders beside its two multipliers, which a plain product leaves idle. This identity
trades a multiplication for two additions:

    a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁

Of every four inputs, the first two go that way and the others plainly, which fills all four units
best. The loop needs every register, and LLVM's allocator spills two, so it is written in assembly.

A tile's rows take turns in memory, four inputs at a time, so the loop reads one stream of them.
"""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils

from mptrain.kernels.transformer.contract import FLOAT_HEIGHT, PANEL
from mptrain.kernels.vector import FLOATS, POINTER, VECTOR, primitive, shuffle
from mptrain.runtime.jit import instruction

CELLS = 2 * FLOAT_HEIGHT
# For a, b, the count, and the address that is fetched and its step.
REGISTERS = ("rsi", "rdi", "rcx", "rdx", "rax")

llvm.initialize_native_target()
llvm.initialize_native_asmparser()


def _loop() -> list[str]:
    """The instructions. The tile is in ymm0 to ymm7, and the other operands in REGISTERS."""

    def a(row: int, step: int) -> str:
        return f"{4 * (4 * row + step)}(%rsi)"

    def b(step: int, vector: int) -> str:
        return f"{4 * step * PANEL + 32 * vector - 128}(%rdi)"

    lines = ["sub $$-128, %rdi", ".p2align 6", "1:"]
    lines += [f"vmovups {b(n // 2, n % 2)}, %ymm{10 + n}" for n in range(4)]
    for row in range(FLOAT_HEIGHT):
        lines += [
            f"vbroadcastss {a(row, 0)}, %ymm14",
            f"vbroadcastss {a(row, 1)}, %ymm15",
            "vaddps %ymm12, %ymm14, %ymm8",
            "vaddps %ymm10, %ymm15, %ymm9",
            f"vfmadd231ps %ymm8, %ymm9, %ymm{2 * row}",
            "vaddps %ymm13, %ymm14, %ymm14",
            "vaddps %ymm11, %ymm15, %ymm15",
            f"vfmadd231ps %ymm14, %ymm15, %ymm{2 * row + 1}",
        ]
    for step in (2, 3):
        lines += [f"vmovups {b(step, vector)}, %ymm{10 + vector}" for vector in range(2)]
        for row in range(FLOAT_HEIGHT):
            lines += [
                f"vbroadcastss {a(row, step)}, %ymm14",
                f"vfmadd231ps %ymm14, %ymm10, %ymm{2 * row}",
                f"vfmadd231ps %ymm14, %ymm11, %ymm{2 * row + 1}",
            ]
    lines += ["prefetcht1 (%rdx)", "add %rax, %rdx"]
    lines += [f"add $${16 * FLOAT_HEIGHT}, %rsi", f"add $${16 * PANEL}, %rdi"]
    return [*lines, "dec %rcx", "jnz 1b"]


@instruction
def add_fours(context: Any, tile: Any, a: Any, b: Any, count: Any, ahead: Any, step: Any) -> Any:
    """The tile plus the products of `count` fours of inputs, and plus their a₀a₁ and b₀b₁.

    Meanwhile it fetches the memory from `ahead` on, `step` bytes for each four.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, values[0])
        operands = [cell for row in rows for cell in cgutils.unpack_tuple(builder, row)]
        operands += values[1:]
        registers = [f"ymm{n}" for n in range(CELLS)] + list(REGISTERS)
        spoilt = [f"ymm{n}" for n in range(CELLS, 16)] + ["flags", "memory"]
        constraints = [f"={{{name}}}" for name in registers] + list(map(str, range(len(operands))))
        constraints += [f"~{{{name}}}" for name in spoilt]
        kinds = [each.type for each in operands]
        function = ir.FunctionType(ir.LiteralStructType(kinds), kinds)
        result = builder.asm(function, "\\0A".join(_loop()), ",".join(constraints), operands, False)
        cells = [builder.extract_value(result, n) for n in range(CELLS)]
        rows = [cgutils.pack_array(builder, cells[n : n + 2], FLOATS) for n in range(0, CELLS, 2)]
        return cgutils.pack_array(builder, rows)

    return tile(tile, a, b, types.int64, ahead, types.int64), generate


@primitive(types.void(POINTER, VECTOR))
def store_fours(builder: Any, target: Any, value: Any) -> None:
    """Store a vector of one row's inputs among those of the tile's other rows."""
    for start in (0, 4):
        four = shuffle(builder, value, value, list(range(start, start + 4)))
        place = builder.gep(target, [cgutils.intp_t(start * FLOAT_HEIGHT)])
        builder.store(four, builder.bitcast(place, four.type.as_pointer()), align=4)
