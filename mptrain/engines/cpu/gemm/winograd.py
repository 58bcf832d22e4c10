"""The forward pass of a frozen 3×3 convolution, by Winograd's minimal filtering.

The filters are transformed when they are loaded, which is why they must be frozen.
"""

import numpy as np

from mptrain.engines.cpu.buffers import LINE, Buffer, BufferOffset, PaddedActivation
from mptrain.engines.cpu.gemm.common import Epilogue
from mptrain.engines.cpu.parameters import PackedLayout, Parameter
from mptrain.engines.cpu.stages import Task
from mptrain.kernels.contract import TILE_VECTORS
from mptrain.net.layers.base import Shape
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES

TILE = 4
PLANES = 36
# Fewer channels do not repay the transforms. More, or fewer tiles, do not repay reading weights
# that are four times as large.
MIN_CHANNELS = 64
MAX_CHANNELS = 256
MIN_TILES = 9
# The values of the tiles that are done together, which stay in the second-level cache.
BLOCK_VALUES = 120_000
MIN_BLOCK = 36
# The matrix G, from three taps to six points.
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


def suits(src: Shape, filters: int) -> bool:
    tiles = ceil_div(src.height, TILE) * ceil_div(src.width, TILE)
    filled = 2 * src.height * src.width > tiles * TILE**2
    widths = (src.channels, filters)
    fitting = all(n % MIN_CHANNELS == 0 and n <= MAX_CHANNELS for n in widths)
    return fitting and filled and tiles >= MIN_TILES and filters % (TILE_VECTORS * LANES) == 0


def layout(src: Shape, filters: int) -> PackedLayout:
    return PackedLayout(PLANES, filters, src.channels)


def transform(weight: np.ndarray) -> np.ndarray:
    """From filters × channels × 3 × 3 to 36 × filters × channels."""
    return np.einsum("pt,nt->pn", np.kron(_G, _G).astype(np.float32), weight.reshape(-1, 9))


class WinogradForward:
    """`scratch` is shared by all such layers of a program."""

    def __init__(
        self, weights: Parameter, src: PaddedActivation, out: Epilogue, scratch: Buffer
    ) -> None:
        self.weights = weights
        self.src = src
        self.out = out
        self.scratch = scratch
        height, width, self.channels = src.shape
        self.filters = out.activation.shape.channels
        ys = np.arange(0, height, TILE)
        xs = np.arange(0, width, TILE)
        self.corners = src.pixel_offsets(ys - 1, xs - 1)
        rows = ys[:, None, None, None] + np.arange(TILE)[:, None]
        columns = xs[:, None, None] + np.arange(TILE)
        inside = (rows < height) & (columns < width)
        self.pixels = np.where(inside, out.activation.at(rows, columns), -1).reshape(-1, TILE**2)
        fitting = max(MIN_BLOCK, BLOCK_VALUES // (PLANES * (self.channels + self.filters)))
        blocks = max(1, round(len(self.corners) / fitting))
        self.block = round_up(ceil_div(len(self.corners), blocks), 6)
        # The extra line keeps the planes from fighting over a few sets of the cache.
        self.input_plane = self.block * self.channels + LINE
        self.product_plane = self.block * self.filters + LINE
        size = PLANES * (LANES + self.input_plane + self.product_plane)
        scratch.size = max(scratch.size, size)

    @staticmethod
    def pad(src: PaddedActivation) -> None:
        """The last tiles may reach past the image."""
        src.ensure_border(*(round_up(side, TILE) - side + 1 for side in src.shape[:2]))

    def emit(self, task: Task) -> None:
        out = self.out
        inputs = BufferOffset(self.scratch) + PLANES * LANES
        for sample in range(task.count):
            for start in range(0, len(self.corners), self.block):
                tiles = slice(start, start + self.block)
                task.call(
                    "winograd:convolve",
                    x=task.read(self.src) + sample * self.src.stride,
                    x_at=self.corners[tiles],
                    x_pitch=self.src.pitch,
                    y=task.write(out.activation) + sample * out.activation.stride,
                    y_at=self.pixels[tiles].ravel(),
                    tiles=len(self.corners[tiles]),
                    channels=self.channels,
                    filters=self.filters,
                    weights=task.read(self.weights),
                    bias=out.bias and task.read(out.bias),
                    relu=out.relu,
                    inputs=inputs,
                    input_rows=np.arange(self.block) * self.channels,
                    input_plane=self.input_plane,
                    products=inputs + PLANES * self.input_plane,
                    product_rows=np.arange(self.block) * self.filters,
                    product_plane=self.product_plane,
                    square=BufferOffset(self.scratch),
                )
