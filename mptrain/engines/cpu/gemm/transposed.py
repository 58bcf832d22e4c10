"""The backward-data pass of a large dense layer, which transposes the samples and not the weights.

It works out dxᵀ = W·dyᵀ. Every sum has the same order as in `backward_data`, and so the same bits.
"""

import itertools

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation, grid, odd_multiple
from mptrain.engines.cpu.gemm.common import FAR_VALUES, ZERO, Epilogue, Operand, gemm, tile_rows
from mptrain.engines.cpu.parameters import Parameter, panels
from mptrain.engines.cpu.stages import Shard
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES

# Rows of weights that stay in the second-level cache while all samples use them.
ROWS = 192
# Panels are often a power of two apart, and more of them would fight over a few sets of the cache.
PANELS = 4
# Transposing weights from far memory takes as long as multiplying them by this many more samples.
TRANSPOSING_SAMPLES = 16


def suits(weights: Parameter, batch: int, out: Epilogue) -> bool:
    idle_lanes = -batch % LANES
    few = batch * 4 <= min(weights.matrix.units, weights.matrix.depth)
    far = weights.size > FAR_VALUES
    return far and few and idle_lanes < min(batch, TRANSPOSING_SAMPLES) and not out.bfloat16


def _transpose(
    shard: Shard, source: BufferOffset, target: BufferOffset, rows: int, columns: int
) -> None:
    """Transpose a plain matrix whose sides are whole vectors."""
    down = np.arange(0, rows, LANES)
    across = np.arange(0, columns, LANES)
    shard.call(
        "product:transpose",
        source=source,
        source_at=grid(down * columns, across),
        source_pitch=columns,
        target=target,
        target_at=grid(down, across * rows),
        target_pitch=rows,
        count=len(down) * len(across),
    )


def backward_data(
    weights: Parameter, dy: PaddedActivation, out: Epilogue, scratch: Buffer, shard: Shard
) -> None:
    matrix = weights.matrix
    share = shard.share(round_up(matrix.depth, LANES) // LANES)
    channels = range(share.start * LANES, min(share.stop * LANES, matrix.depth))
    if not channels:
        return
    samples = round_up(shard.count, LANES)
    units = odd_multiple(matrix.units, LANES)
    width = odd_multiple(len(channels), LANES)
    plain = BufferOffset(scratch)
    turned = plain + samples * max(units, width)
    sums = turned + samples * units
    scratch.size = max(scratch.size, sums.offset + samples * width)
    each = np.arange(shard.count)
    source = shard.read(dy), shard.each(dy, dy.pixels())
    shard.pointwise("linear", matrix.units, (plain, each * units), source)
    _transpose(shard, plain, turned, samples, units)
    steps = matrix.offsets(ZERO, ZERO, np.arange(matrix.units))
    left = shard.read(weights, channels) + channels.start * matrix.width
    depth = PANELS * matrix.width
    # There are thousands of calls, so they share their tables.
    weight_rows = np.arange(ROWS) * matrix.width
    sample_rows = np.arange(max(ROWS, depth)) * samples
    tops = range(0, len(channels), ROWS)
    firsts = range(0, matrix.units, depth)
    sample_panels = enumerate(panels(shard.count))
    for top, first, (turn, columns) in itertools.product(tops, firsts, sample_panels):
        size = min(depth, matrix.units - first)
        rows = min(ROWS, len(channels) - top)
        block = left + top * matrix.width + steps[first]
        gemm(
            shard,
            Operand(block, weight_rows[:rows], steps[:size]),
            Operand(turned + first * samples + columns.start, steps=sample_rows[:size]),
            Operand(sums + top * samples + columns.start, sample_rows[:rows]),
            len(columns),
            accumulate=first > 0,
            # Each pass over the block fetches one panel of the next.
            ahead=block + (PANELS + turn % PANELS) * matrix.depth * matrix.width,
            ahead_step=ceil_div(tile_rows(len(columns)), PANELS),
            ahead_tile=tile_rows(len(columns)) * matrix.width,
        )
    _transpose(shard, sums, plain, width, samples)
    dx = out.activation
    operands = [(shard.write(dx, columns=channels) + channels.start, each * dx.stride)]
    operands.append((plain, each * width))
    if mask := out.relu_mask:
        operands.append((shard.read(mask) + channels.start, each * mask.stride))
    shard.pointwise("relu_back" if mask else "linear", len(channels), *operands)
