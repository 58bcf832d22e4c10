"""How Winograd's minimal filtering cuts a convolution into tiles, and where that pays."""

from typing import NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import LINE, PaddedActivation, grid
from mptrain.engines.cpu.parameters import PackedLayout
from mptrain.kernels.contract import TILE_ROWS, TILE_VECTORS
from mptrain.net.layers.base import Shape
from mptrain.net.layers.weighted import Conv
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES

POINTS = 6
PLANES = POINTS**2
FILTER_SIZES = ((3, 3), (5, 5))
# It is used where it takes at most this share of the direct form's time.
MAX_COST = 0.75
# Channels times filters, beyond which the transformed filters come from too far away.
MAX_PLANE = 2**16
# Transforming one vector of a tile takes as long as this many multiply-adds of vectors.
TRANSFORM_WORK = 330
# The values that stay in the second-level cache: the filters, and the tiles that are done together.
BLOCK_VALUES = 100_000
# The fewest tiles that repay reading the transformed filters from there, and from further away.
MIN_CACHED_BLOCK = 12
MIN_BLOCK = 36


def filter_transform(size: int) -> np.ndarray:
    """G ⊗ G, from a filter's taps to the 36 planes. The points are 0, ±1, ±2 and infinity."""
    finite = np.vander([0, 1, -1, 2, -2], size, increasing=True) / np.c_[[4, -6, -6, 24, 24]]
    matrix = np.vstack([finite, np.eye(size)[-1]])
    return np.kron(matrix, matrix).astype(np.float32)


class Planes(NamedTuple):
    """The layout of transformed filters: 36 matrices, each in panels of one register tile."""

    channels: int
    filters: int

    @property
    def width(self) -> int:
        if self.filters <= LANES:
            return LANES
        wide = TILE_VECTORS * LANES
        return wide if round_up(self.filters, 2 * LANES) % wide == 0 else 2 * LANES

    @property
    def panels(self) -> int:
        return ceil_div(self.filters, self.width)

    @property
    def plane(self) -> int:
        """The distance between planes. An extra line keeps them from sharing a few sets of the
        cache."""
        return self.panels * self.channels * self.width + LINE

    @property
    def size(self) -> int:
        return PLANES * self.plane

    @property
    def tile_values(self) -> int:
        """The values of one tile's transformed inputs and products."""
        return PLANES * (round_up(self.channels, LANES) + self.panels * self.width)

    def starts(self, panels: range) -> np.ndarray:
        """The offsets of the given panels in each plane."""
        return grid(np.arange(PLANES) * self.plane, np.array(panels) * self.channels * self.width)

    def pack(self, value: np.ndarray, stored: np.ndarray) -> None:
        """Transform filters that are in PyTorch's layout, and store them."""
        taps = np.zeros((value[0, 0].size, self.channels, self.panels * self.width), np.float32)
        taps[..., : self.filters] = value.reshape(self.filters, self.channels, -1).T
        packed = taps.reshape(len(taps), self.channels, self.panels, -1).swapaxes(1, 2)
        # Unlike a BLAS, einsum starts no threads and always sums in the same order.
        planes = stored[: self.size].reshape(PLANES, -1)[:, :-LINE]
        matrix = filter_transform(value.shape[-1])
        np.einsum("pt,tn->pn", matrix, packed.reshape(len(taps), -1), out=planes)


class Tiling(NamedTuple):
    """The tiles of a convolution with stride 1 and square filters."""

    src: Shape
    dst: Shape
    size: int

    @classmethod
    def of(cls, layer: Conv, src: Shape) -> "Tiling | None":
        """The layer's tiling, or None where the direct form is better."""
        plain = layer.strides == (1, 1) and layer.groups == 1 and layer.sizes in FILTER_SIZES
        if not plain or max(layer.paddings) >= layer.sizes[0]:
            return None
        tiling = cls(src, layer.shape_from(src), layer.sizes[0])
        fitting = src.channels * layer.filters <= MAX_PLANE
        return tiling if fitting and tiling.cost() <= MAX_COST else None

    @property
    def side(self) -> int:
        return POINTS + 1 - self.size

    @property
    def tiles(self) -> int:
        """The number of tiles in one sample."""
        return ceil_div(self.dst.height, self.side) * ceil_div(self.dst.width, self.side)

    @property
    def planes(self) -> Planes:
        return Planes(self.src.channels, self.dst.channels)

    @property
    def reversed(self) -> "Tiling":
        return Tiling(self.dst, self.src, self.size)

    @property
    def block(self) -> int:
        """The number of tiles that are best done together."""
        fitting = (BLOCK_VALUES - self.planes.size) // self.planes.tile_values
        tiles = fitting if fitting >= MIN_CACHED_BLOCK else MIN_BLOCK
        return round_up(tiles, TILE_ROWS[self.planes.width // LANES])

    @property
    def least_samples(self) -> int:
        return ceil_div(MIN_BLOCK, self.tiles)

    def cost(self) -> float:
        """The time of a pass, as a share of the direct form's."""
        vectors = ceil_div(self.src.channels, LANES) + ceil_div(self.dst.channels, LANES)
        # A panel of one vector waits for its loads, and is counted as two.
        planes = Planes(self.src.channels, max(self.dst.channels, 2 * LANES))
        tile = planes.size / LANES + vectors * TRANSFORM_WORK
        direct = PackedLayout(1, self.dst.channels, self.src.channels, self.size**2).size / LANES
        return self.tiles * tile / (direct * self.dst.height * self.dst.width)

    def _pad(self, axis: int) -> int:
        return (self.dst[axis] - self.src[axis] + self.size - 1) // 2

    def pad_src(self, src: PaddedActivation) -> None:
        """Widen the source's border, since the last tiles may reach past the image."""
        extra_rows = round_up(self.dst.height, self.side) - self.dst.height
        extra_columns = round_up(self.dst.width, self.side) - self.dst.width
        src.ensure_border(self._pad(0) + extra_rows, self._pad(1) + extra_columns)

    def corners(self, src: PaddedActivation) -> np.ndarray:
        """The offset of each tile's first input."""
        ys, xs = (np.arange(0, self.dst[axis], self.side) - self._pad(axis) for axis in (0, 1))
        return src.pixel_offsets(ys, xs)

    def pixels(self, dst: PaddedActivation, samples: int) -> np.ndarray:
        """The offsets of the outputs: a row for each tile of `samples` samples, with −1 outside."""
        height, width, _ = self.dst
        within = np.arange(self.side)
        rows = np.arange(0, height, self.side)[:, None, None, None] + within[:, None]
        columns = np.arange(0, width, self.side)[:, None, None] + within
        offsets = np.add.outer(np.arange(samples) * dst.stride, dst.at(rows, columns))
        return np.where((rows < height) & (columns < width), offsets, -1).reshape(-1, self.side**2)

    def blocks(self, tiles: range) -> list[range]:
        """The tiles cut into even blocks, each at most half as large again as is best."""
        count = max(1, round(len(tiles) / self.block))
        size = round_up(ceil_div(len(tiles), count), 2)
        return [tiles[start : start + size] for start in range(0, len(tiles), size)]
