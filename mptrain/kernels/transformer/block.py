"""A whole transformer block in one call, for weights that stand still.

The real tokens of several samples are taken as one run of rows, so padding costs nothing. Every
row is computed by itself, and so has the same bits in any company.
"""

from collections.abc import Callable

from mptrain.kernels.contract import LIVE
from mptrain.kernels.transformer import floats, int8
from mptrain.kernels.transformer.attention import attend
from mptrain.kernels.transformer.contract import (
    ATTEND,
    FINISH,
    PROJECT,
    ROW_UNIT,
    ROWS,
)
from mptrain.kernels.transformer.epilogue import Matrix, Output, Product
from mptrain.kernels.transformer.rows import round_up, text_length
from mptrain.kernels.transformer.steps import Block, Half, Packed, steps_for, write
from mptrain.runtime.jit import Doubles, Floats, Ints, given, inline, kernel


@inline
def _even_cut(rows: int) -> int:
    """How many rows to take at a time, so that no turn has only a few."""
    turns = max(1, (rows + ROWS - 1) // ROWS)
    return max(ROW_UNIT, round_up((rows + turns - 1) // turns, ROW_UNIT))


def _block(
    pack: Callable[..., None], product: Callable[[Product], None], row_words: int
) -> Callable[..., None]:
    """The kernel for one arithmetic, whose packed rows have `row_words` words."""
    project, add_attention, add_mlp = steps_for(pack, product, row_words)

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
