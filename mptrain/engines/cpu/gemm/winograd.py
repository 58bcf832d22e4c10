"""A convolution by Winograd's minimal filtering, from source to destination.

The backward-data pass is that same pass from the output's gradient, with the filters turned round.
"""

from typing import Any, NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import (
    LINE,
    Buffer,
    BufferOffset,
    PaddedActivation,
    grid,
    odd_multiple,
)
from mptrain.engines.cpu.gemm.common import Epilogue, cut
from mptrain.engines.cpu.gemm.tiling import BLOCK_VALUES, PLANES, Planes, Tiling
from mptrain.engines.cpu.stages import Shard
from mptrain.kernels.contract import CHANNEL_RUN, TILE_ROWS
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES


def multiply(shard: Shard, width: int, far: str = "b", **arguments: Any) -> None:
    """Add a batch of products whose right sides are `width` wide.

    `far` names the operand that is fetched ahead, if there is an `ahead_step`.
    """
    sizes = {"count": len(arguments["c_at"]), "rows": len(arguments["c_rows"])}
    name = f"multiply_{width // LANES}"
    defaults = {"accumulate": False, "ahead_step": 0}
    defaults |= {"ahead": arguments[far], "ahead_at": arguments[f"{far}_at"]}
    shard.call(f"batched:{name}", **(defaults | sizes | arguments))


class Transformed(NamedTuple):
    """The planes of a block of tiles, as the transforms take them."""

    planes: BufferOffset
    plane: int
    pitch: int
    square: BufferOffset
    tiles: int
    far: bool

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.tiles) * self.pitch

    def starts(self, columns: np.ndarray) -> np.ndarray:
        return grid(np.arange(PLANES) * self.plane, columns)


def in_scratch(scratch: Buffer, tiles: int, planes: Planes) -> list[Transformed]:
    """Make room in the scratch for the source's planes and the destination's."""
    square = BufferOffset(scratch)
    start = PLANES * CHANNEL_RUN
    far = tiles * planes.tile_values > BLOCK_VALUES
    places = []
    for pitch in (round_up(planes.channels, LANES), planes.panels * planes.width):
        # Rows and planes a power of two apart would fight over a few sets of the cache.
        if pitch % (8 * LINE) == 0:
            pitch += LINE
        plane = odd_multiple(tiles * pitch, LINE)
        places.append(Transformed(square + start, plane, pitch, square, tiles, far))
        start += PLANES * plane
    scratch.size = max(scratch.size, start)
    return places


def transform_inputs(
    shard: Shard,
    src: PaddedActivation,
    corners: np.ndarray,
    to: Transformed,
    samples: range | None = None,
) -> None:
    """Transform tiles of the shard's samples, or of those among them."""
    shard.call(
        "winograd:transform_inputs",
        x=shard.read(src, samples) + corners[0],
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
    shard: Shard,
) -> None:
    """Convolve the shard's tiles with `filters`, which are transformed already."""
    planes = tiling.planes
    corners = shard.each(src, tiling.corners(src))
    pixels = tiling.pixels(out.activation, shard.count)
    masks = tiling.pixels(out.relu_mask, shard.count) if out.relu_mask else pixels
    panels = range(planes.panels)
    mine = shard.share(len(corners))
    if not mine:
        return
    for block in tiling.blocks(mine):
        inputs, products = in_scratch(scratch, len(block), planes)
        transform_inputs(shard, src, cut(corners, block), inputs)
        tiles = ceil_div(len(block), TILE_ROWS[planes.width // LANES])
        multiply(
            shard,
            planes.width,
            a=inputs.planes,
            a_at=inputs.starts(np.zeros(planes.panels)),
            a_rows=inputs.rows,
            a_step=1,
            b=shard.read(filters),
            b_at=planes.starts(panels),
            b_step=planes.width,
            c=products.planes,
            c_at=products.starts(np.array(panels) * planes.width),
            c_rows=products.rows,
            depth=planes.channels,
            ahead_step=min(LINE, ceil_div(planes.width, tiles)),
        )
        shard.call(
            "winograd:transform_outputs",
            y=shard.write(out.activation),
            y_at=cut(pixels, block).ravel(),
            side=tiling.side,
            channels=planes.filters,
            bias=shard.read(out.bias) if out.bias else None,
            relu=out.relu,
            relu_mask=shard.read(out.relu_mask) if out.relu_mask else None,
            mask_at=cut(masks, block).ravel(),
            **products._asdict(),
        )
