"""A whole transformer block in one call, for weights that stand still.

The real tokens of several samples are taken as one run of rows, so padding costs nothing. Every
row is computed by itself, and so has the same bits in any company.
"""

from collections.abc import Callable
from typing import NamedTuple

from mptrain.kernels.contract import LIVE
from mptrain.kernels.transformer import floats, int8
from mptrain.kernels.transformer.attention import attend
from mptrain.kernels.transformer.contract import (
    ATTEND,
    DEPTH,
    FINISH,
    PROJECT,
    ROW_FACTS,
    ROW_UNIT,
    ROWS,
)
from mptrain.kernels.transformer.epilogue import Matrix, Output, Product
from mptrain.kernels.transformer.rows import copy_row, layer_norm, round_up, text_length
from mptrain.runtime.jit import Doubles, Floats, Ints, given, inline, kernel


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
    """A block's weights and its room. The names are those of the kernel's parameters."""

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


@inline
def _even_cut(rows: int) -> int:
    """How many rows to take at a time, so that no turn has only a few."""
    turns = max(1, (rows + ROWS - 1) // ROWS)
    return max(ROW_UNIT, round_up((rows + turns - 1) // turns, ROW_UNIT))


def _block(
    pack: Callable[..., None], product: Callable[[Product], None], row_words: int
) -> Callable[..., None]:
    """The kernel for one arithmetic, whose packed rows have `row_words` words."""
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

    @inline
    def write(block: Block, y: Floats, at: Ints, rows: int) -> None:
        half = block.mlp
        channels = block.channels
        for row in range(rows):
            token = block.residual + row * block.pitch
            if block.norm_first:
                copy_row(y + at[row], token, channels)
            else:
                layer_norm(
                    y + at[row], token, half.norm_weight, half.norm_bias, channels, block.eps
                )

    @kernel
    def run(
        x: Floats,
        y: Floats,
        stride: int,
        ids: Floats,
        ids_stride: int,
        tokens: int,
        first: int,
        samples: int,
        step: Doubles,
        steps: int,
        part: int,
        parts: int,
        channels: int,
        heads: int,
        units: int,
        norm_first: int,
        eps: float,
        qkv_weight: Floats,
        qkv_table: Floats,
        qkv_bias: Floats,
        out_weight: Floats,
        out_table: Floats,
        out_bias: Floats,
        fc1_weight: Floats,
        fc1_table: Floats,
        fc1_bias: Floats,
        fc2_weight: Floats,
        fc2_table: Floats,
        fc2_bias: Floats,
        norm1_weight: Floats,
        norm1_bias: Floats,
        norm2_weight: Floats,
        norm2_bias: Floats,
        scale1: Floats,
        scale2: Floats,
        capacity: int,
        at: Ints,
        starts: Ints,
        qkv: Floats,
        qkv_pitch: int,
        mixed: Floats,
        pitch: int,
        residual: Floats,
        hidden: Floats,
        hidden_pitch: int,
        packed: Floats,
        facts: Floats,
        packed_hidden: Floats,
        hidden_facts: Floats,
        spare: Floats,
        nothing: Floats,
    ) -> None:
        """Do some `steps` of a block for the real tokens of x, into y, which may be x.

        Samples are `stride` apart, and are taken in groups of up to `capacity` tokens. With a
        `step`, those past its live ones are skipped. Workers that each do a `part` of a step share
        `qkv` and `mixed`, and need all samples in one group. The rest is this worker's own room,
        as `engines/cpu/transformer/room.py` plans it, and `nothing` is null.
        """
        attention = Half(
            Matrix(qkv_weight, qkv_table, qkv_bias, 3 * channels, channels),
            Matrix(out_weight, out_table, out_bias, channels, channels),
            norm1_weight,
            norm1_bias,
            scale1,
        )
        mlp = Half(
            Matrix(fc1_weight, fc1_table, fc1_bias, units, channels),
            Matrix(fc2_weight, fc2_table, fc2_bias, channels, units),
            norm2_weight,
            norm2_bias,
            scale2,
        )
        block = Block(
            attention=attention,
            mlp=mlp,
            channels=channels,
            norm_first=norm_first,
            eps=eps,
            pitch=pitch,
            hidden_pitch=hidden_pitch,
            residual=residual,
            hidden=hidden,
            packed=Packed(packed, facts),
            packed_hidden=Packed(packed_hidden, hidden_facts),
            spare=spare,
        )
        size = channels // heads
        live = min(samples, int(step[LIVE]) - first) if given(step) else samples
        sample = 0
        while sample < live:
            members = 0
            rows = 0
            while sample < live:
                length = text_length(ids, ids_stride, sample, tokens)
                if rows + length > capacity:
                    break
                for token in range(length):
                    at[rows + token] = sample * stride + token * channels
                starts[members] = rows
                rows += length
                members += 1
                sample += 1
            starts[members] = rows
            row_units = round_up(rows, ROW_UNIT) // ROW_UNIT
            begin = row_units * part // parts * ROW_UNIT
            end = min(rows, row_units * (part + 1) // parts * ROW_UNIT)
            cut = _even_cut(end - begin)
            if steps & PROJECT:
                for row in range(begin, end, cut):
                    out = Output(qkv + row * qkv_pitch, qkv_pitch, True, False, nothing, False)
                    project(block, x, at + row, min(cut, end - row), out)
            if steps & ATTEND:
                for job in range(part, members * heads, parts):
                    member, head = divmod(job, heads)
                    query = qkv + starts[member] * qkv_pitch + head * size
                    target = mixed + starts[member] * pitch + head * size
                    length = starts[member + 1] - starts[member]
                    attend(query, channels, qkv_pitch, target, pitch, length, size, spare)
            if steps & FINISH:
                for row in range(begin, end, cut):
                    count = min(cut, end - row)
                    add_attention(block, x, at + row, count, mixed + row * pitch)
                    add_mlp(block, count, nothing)
                    write(block, y, at + row, count)

    return run


in_floats = _block(floats.pack, floats.multiply, floats.PITCH)
in_bytes = _block(int8.pack, int8.multiply, int8.PITCH)
in_plain_bytes = _block(int8.pack, int8.multiply_plainly, int8.PITCH)
