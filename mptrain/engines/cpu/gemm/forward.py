"""The forward pass: each window of the source times the weights."""

from collections.abc import Callable, Iterable

import numpy as np

from mptrain.engines.cpu.buffers import PaddedActivation
from mptrain.engines.cpu.gemm.common import (
    BLOCK,
    FAR_VALUES,
    Epilogue,
    InputOffsets,
    Operand,
    OutputOffsets,
    block_of,
    cut,
    gemm,
    tile_rows,
)
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.stages import EVERYTHING, Shard
from mptrain.kernels.contract import TILE_VECTORS
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.target import LANES

# With fewer tiles each, the workers' shares of the rows would be too uneven.
MIN_TILES = 4


def _tiles(
    shard: Shard, blocks: int, rows: int, unit: int, by_rows: bool
) -> Iterable[tuple[int, range]]:
    """The shard's blocks of weights, each with its rows of windows."""
    if not by_rows or rows < MIN_TILES * unit * shard.parts:
        return shard.tiles(blocks, rows, unit)
    return [(block, mine) for _, mine in shard.tiles(1, rows, unit) for block in range(blocks)]


def gemm_forward(
    weights: Parameter,
    src: PaddedActivation,
    windows: InputOffsets,
    out: Epilogue,
    output_offsets: Callable[[PaddedActivation], OutputOffsets],
    shard: Shard,
    by_rows: bool = False,
) -> None:
    """Add the shard's products. `by_rows`, it may take some windows through all the weights."""
    matrix = weights.matrix
    dst = output_offsets(out.activation)
    corners = shard.each(src, windows.corners)
    pixels = shard.each(out.activation, dst.pixels)
    steps = np.arange(matrix.depth) * matrix.width
    blocks = matrix.stack * len(matrix.panels)
    for index, rows in _tiles(shard, blocks, len(corners), tile_rows(matrix.width), by_rows):
        stack, units, offset = block_of(matrix, index)
        mine = range(index, index + 1)
        # With one window and one matrix, panels are the same columns of the bias and the result.
        flat = matrix.stack == len(dst.pixels) == 1
        channel = stack * matrix.units + units.start
        options = out.options(shard, channel, mine if flat else EVERYTHING)
        panel = shard.read(weights, columns=mine) + offset
        if out.relu_mask:
            mask_offsets = output_offsets(out.relu_mask)
            options["relu_mask"] = (
                shard.read(out.relu_mask) + mask_offsets.starts[stack] + units.start
            )
            options["mask_rows"] = cut(shard.each(out.relu_mask, mask_offsets.pixels), rows)
        if matrix.size > FAR_VALUES and matrix.width == TILE_VECTORS * LANES:
            tiles = ceil_div(len(rows), tile_rows(matrix.width))
            options["ahead"] = panel + min(BLOCK, matrix.depth) * matrix.width
            options["ahead_step"] = min(16, ceil_div(matrix.width, tiles))
        result = shard.write(out.activation, columns=units if flat else EVERYTHING)
        gemm(
            shard,
            Operand(shard.read(src) + windows.starts[stack], cut(corners, rows), windows.taps),
            Operand(panel, steps=steps),
            Operand(result + dst.starts[stack] + units.start, cut(pixels, rows)),
            len(units),
            **options,
        )
