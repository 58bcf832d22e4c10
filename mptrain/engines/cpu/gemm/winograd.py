"""A convolution by Winograd's minimal filtering, from source to destination.

The backward-data pass is that same pass from the output's gradient, with the filters turned round.
"""

from typing import Any, NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import LINE, Buffer, BufferOffset, PaddedActivation, grid
from mptrain.engines.cpu.gemm.common import Epilogue, cut
from mptrain.engines.cpu.gemm.tiling import PLANES, Planes, Tiling
from mptrain.engines.cpu.stages import Task
from mptrain.kernels.contract import TILE_ROWS, TILE_VECTORS
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES


def multiply(task: Task, width: int, **arguments: Any) -> None:
    """Products whose right sides are `width` wide."""
    sizes = {"count": len(arguments["c_at"]), "rows": len(arguments["c_rows"])}
    name = "multiply" if width == TILE_VECTORS * LANES else "multiply_narrow"
    task.call(f"winograd:{name}", **{"accumulate": False, "ahead_step": 0} | sizes | arguments)


class Transformed(NamedTuple):
    """The planes of a block of tiles, as the transforms take them."""

    planes: BufferOffset
    plane: int
    pitch: int
    square: BufferOffset
    tiles: int

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.tiles) * self.pitch

    def starts(self, columns: np.ndarray) -> np.ndarray:
        return grid(np.arange(PLANES) * self.plane, columns)


def in_scratch(scratch: Buffer, tiles: int, planes: Planes) -> list[Transformed]:
    """Room for the source's planes and the destination's."""
    square = BufferOffset(scratch)
    start = round_up(PLANES * LANES, LINE)
    places = []
    for pitch in (round_up(planes.channels, LANES), planes.panels * planes.width):
        # Rows and planes a power of two apart would fight over a few sets of the cache.
        if pitch % (8 * LINE) == 0:
            pitch += LINE
        plane = (ceil_div(tiles * pitch, LINE) | 1) * LINE
        places.append(Transformed(square + start, plane, pitch, square, tiles))
        start += PLANES * plane
    scratch.size = max(scratch.size, start)
    return places


def transform_inputs(
    task: Task, src: PaddedActivation, corners: np.ndarray, to: Transformed
) -> None:
    task.call(
        "winograd:transform_inputs",
        x=task.read(src) + corners[0],
        x_at=corners - corners[0],
        x_pitch=src.pitch,
        channels=src.shape.channels,
        **to._asdict(),
    )


def convolve(
    tiling: Tiling,
    filters: Buffer,
    src: PaddedActivation,
    out: Epilogue,
    scratch: Buffer,
    task: Task,
) -> None:
    """`filters` are transformed already."""
    planes = tiling.planes
    corners = task.each(src, tiling.corners(src))
    pixels = tiling.pixels(out.activation, task.count)
    masks = tiling.pixels(out.relu_mask, task.count) if out.relu_mask else pixels
    panels = range(planes.panels)
    mine = task.share(len(corners))
    for block in tiling.blocks(mine) if mine else ():
        inputs, products = in_scratch(scratch, len(block), planes)
        transform_inputs(task, src, cut(corners, block), inputs)
        tiles = ceil_div(len(block), TILE_ROWS[planes.width // LANES])
        multiply(
            task,
            planes.width,
            a=inputs.planes,
            a_at=inputs.starts(np.zeros(planes.panels)),
            a_rows=inputs.rows,
            a_step=1,
            b=task.read(filters),
            b_at=planes.starts(panels),
            b_step=planes.width,
            c=products.planes,
            c_at=products.starts(np.array(panels) * planes.width),
            c_rows=products.rows,
            depth=planes.channels,
            ahead_step=min(LINE, ceil_div(planes.width, tiles)),
        )
        task.call(
            "winograd:transform_outputs",
            y=task.write(out.activation),
            y_at=cut(pixels, block).ravel(),
            side=tiling.side,
            channels=planes.filters,
            bias=out.bias and task.read(out.bias),
            relu=out.relu,
            relu_mask=out.relu_mask and task.read(out.relu_mask),
            mask_at=cut(masks, block).ravel(),
            **products._asdict(),
        )
