"""The forward pass: each window of the source times the weights."""

import itertools
from collections.abc import Callable

import numpy as np

from mptrain.engines.cpu.buffers import PaddedActivation
from mptrain.engines.cpu.gemm.common import (
    BLOCK,
    FAR_VALUES,
    NEAR_VALUES,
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
from mptrain.engines.cpu.stages import EVERYTHING, Task
from mptrain.kernels.contract import TILE_VECTORS
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.target import LANES


def gemm_forward(
    weights: Parameter,
    src: PaddedActivation,
    windows: InputOffsets,
    out: Epilogue,
    output_offsets: Callable[[PaddedActivation], OutputOffsets],
    task: Task,
) -> None:
    matrix = weights.matrix
    dst = output_offsets(out.activation)
    corners = task.each(src, windows.corners)
    pixels = task.each(out.activation, dst.pixels)
    blocks = matrix.stack * len(matrix.panels)
    tiles = list(task.tiles(blocks, len(corners), tile_rows(matrix.width)))
    # With one window and one matrix, panels are the same columns of the bias and the result.
    flat = matrix.stack == len(dst.pixels) == 1
    far = matrix.size > FAR_VALUES
    blocked = flat and far and len(corners) * matrix.depth > NEAR_VALUES and not out.bfloat16
    size = BLOCK if blocked else matrix.depth
    for first, (index, rows) in itertools.product(range(0, matrix.depth, size), tiles):
        taps = windows.taps[first : first + size]
        last = first + size >= matrix.depth
        stack, units, offset = block_of(matrix, index)
        mine = range(index, index + 1)
        channel = stack * matrix.units + units.start
        options = out.options(task, channel, mine if flat else EVERYTHING)
        options |= {"accumulate": out.accumulate or first > 0, "relu": out.relu and last}
        panel = task.read(weights, columns=mine) + offset + first * matrix.width
        if out.relu_mask and last:
            mask_offsets = output_offsets(out.relu_mask)
            options["relu_mask"] = (
                task.read(out.relu_mask) + mask_offsets.starts[stack] + units.start
            )
            options["mask_rows"] = cut(task.each(out.relu_mask, mask_offsets.pixels), rows)
        if far and matrix.width == TILE_VECTORS * LANES:
            count = ceil_div(len(rows), tile_rows(matrix.width))
            distance = matrix.depth if blocked else min(BLOCK, matrix.depth)
            options["ahead"] = panel + distance * matrix.width
            options["ahead_step"] = min(16, ceil_div(matrix.width, count))
        result = task.write(out.activation, columns=units if flat else EVERYTHING)
        gemm(
            task,
            Operand(task.read(src) + windows.starts[stack], cut(corners, rows), taps),
            Operand(panel, steps=np.arange(len(taps)) * matrix.width),
            Operand(result + dst.starts[stack] + units.start, cut(pixels, rows)),
            len(units),
            **options,
        )
