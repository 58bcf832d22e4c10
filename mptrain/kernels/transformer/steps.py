"""The steps of a fused block that treat each token by itself, on up to ROWS tokens at a time."""

from collections.abc import Callable
from typing import NamedTuple

from mptrain.kernels.transformer.contract import DEPTH, ROW_FACTS, ROWS
from mptrain.kernels.transformer.epilogue import Matrix, Output, Product
from mptrain.kernels.transformer.rows import copy_row, layer_norm
from mptrain.runtime.jit import Floats, Ints, inline, kernel


class Packed(NamedTuple):
    """Room for ROWS packed rows of each DEPTH inputs."""

    values: Floats
    facts: Floats


class Half(NamedTuple):
    """What attention and the MLP each have: two linear maps, a layer norm and maybe a scale."""

    first: Matrix
    second: Matrix
    norm_weight: Floats
    norm_bias: Floats
    scale: Floats


class Block(NamedTuple):
    """A block's weights and its room. The names are those of its kernel's parameters."""

    attention: Half
    mlp: Half
    channels: int
    norm_first: int
    eps: float
    pitch: int
    hidden_pitch: int
    residual: Floats
    hidden: Floats
    packed: Packed
    packed_hidden: Packed
    spare: Floats


def steps_for(
    pack: Callable[..., None], product: Callable[[Product], None], row_words: int
) -> tuple[Callable[..., None], ...]:
    """`project`, `add_attention` and `add_mlp` in one arithmetic, whose packed rows have
    `row_words` words. `at` has each token's offset in x."""
    multiply = kernel(product)  # In a function of its own, its loop keeps its registers.

    @inline
    def pack_row(packed: Packed, row: int, values: Floats, depth: int, matrix: Matrix) -> None:
        for start in range(0, depth, DEPTH):
            slot = start // DEPTH * ROWS + row
            facts = packed.facts + slot * ROW_FACTS
            pack(
                packed.values, slot, facts, values + start, min(DEPTH, depth - start), matrix.table
            )

    @inline
    def apply(block: Block, rows: int, matrix: Matrix, unit: int, units: int, out: Output) -> None:
        """Write some units of a map of the packed rows."""
        for start in range(0, matrix.depth, DEPTH):
            slot = start // DEPTH * ROWS
            values = block.packed.values + slot * row_words
            facts = block.packed.facts + slot * ROW_FACTS
            adds = out.accumulate or start > 0
            activate = out.activate and start + DEPTH >= matrix.depth
            part = Output(out.start, out.pitch, start == 0, adds, out.gain, activate)
            multiply(Product(values, facts, rows, matrix, start, unit, units, part, block.spare))

    @inline
    def project(block: Block, x: Floats, at: Ints, rows: int, out: Output) -> None:
        """The queries, keys and values of some tokens."""
        half = block.attention
        channels = block.channels
        token = block.residual
        for row in range(rows):
            if block.norm_first:
                layer_norm(
                    token, x + at[row], half.norm_weight, half.norm_bias, channels, block.eps
                )
            else:
                copy_row(token, x + at[row], channels)
            pack_row(block.packed, row, token, channels, half.first)
        apply(block, rows, half.first, 0, half.first.units, out)

    @inline
    def add_attention(block: Block, x: Floats, at: Ints, rows: int, mixed: Floats) -> None:
        """Leave in `residual` the tokens plus what attention adds to them."""
        half = block.attention
        for row in range(rows):
            copy_row(block.residual + row * block.pitch, x + at[row], block.channels)
            pack_row(block.packed, row, mixed + row * block.pitch, block.channels, half.second)
        out = Output(block.residual, block.pitch, True, True, half.scale, False)
        apply(block, rows, half.second, 0, block.channels, out)

    @inline
    def add_mlp(block: Block, rows: int, nothing: Floats) -> None:
        """Add the MLP to `residual`, DEPTH hidden units at a time, while they are in the cache."""
        half = block.mlp
        channels = block.channels
        norm = half if block.norm_first else block.attention
        for row in range(rows):
            token = block.residual + row * block.pitch
            normed = block.hidden if block.norm_first else token
            layer_norm(normed, token, norm.norm_weight, norm.norm_bias, channels, block.eps)
            pack_row(block.packed, row, normed, channels, half.first)
        hidden = Output(block.hidden, block.hidden_pitch, True, False, nothing, True)
        values, facts = block.packed_hidden
        for unit in range(0, half.first.units, DEPTH):
            units = min(DEPTH, half.first.units - unit)
            apply(block, rows, half.first, unit, units, hidden)
            for row in range(rows):
                token = block.hidden + row * block.hidden_pitch
                pack_row(block.packed_hidden, row, token, units, half.second)
            out = Output(block.residual, block.pitch, unit == 0, True, half.scale, False)
            multiply(Product(values, facts, rows, half.second, unit, 0, channels, out, block.spare))

    return project, add_attention, add_mlp


@inline
def write(block: Block, y: Floats, at: Ints, rows: int) -> None:
    """Write the tokens in `residual` to y, through the last norm if that comes after the sum."""
    half = block.mlp
    channels = block.channels
    for row in range(rows):
        token = block.residual + row * block.pitch
        if block.norm_first:
            copy_row(y + at[row], token, channels)
        else:
            layer_norm(y + at[row], token, half.norm_weight, half.norm_bias, channels, block.eps)
