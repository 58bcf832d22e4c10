"""Memory that a program uses, before it has an address."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mptrain.net.layers.base import Shape
from mptrain.runtime.arena import Ref
from mptrain.runtime.integers import ceil_div, round_up

LINE = 16  # Float32 values in a cache line.


def grid(*axes: np.ndarray | range | list[int]) -> np.ndarray:
    """Every sum of one offset from each axis; the last axis changes fastest."""
    offsets = np.zeros(1, np.int64)
    for axis in axes:
        offsets = np.add.outer(offsets, np.asarray(axis, np.int64)).ravel()
    return offsets


def odd_multiple(size: int, unit: int) -> int:
    """The size rounded up to an odd number of units.

    Rows that are this far apart do not fight over a few sets of the cache.
    """
    return (ceil_div(size, unit) | 1) * unit


class Buffer:
    """Memory of `rows` rows, `stride` apart; with no `rows`, of one for each sample of the
    minibatch.

    Each worker has a copy of its own if the buffer is `private`. The schedule also makes it private
    where that changes nothing, so that it stays in one core's cache.
    """

    def __init__(
        self, size: int, rows: int | None = 1, dtype: type = np.float32, private: bool = False
    ) -> None:
        self.size = size
        self.rows = rows
        self.dtype = np.dtype(dtype)
        self.private = private
        self.ref: Ref | None = None  # Set for one that is not the program's to allocate.
        self.alternates = False  # Whether the schedule gives odd and even steps a copy each.

    @property
    def stride(self) -> int:
        stride = round_up(self.size, LINE)
        # Rows a multiple of 1 KiB apart would fight over a few sets of the cache.
        return stride + LINE if self.rows != 1 and stride and stride % 256 == 0 else stride


@dataclass(frozen=True, slots=True)
class BufferOffset:
    """An element of a buffer: `offset` elements into its row."""

    buffer: Buffer
    row: int = 0
    offset: int = 0

    def __add__(self, elements: int | np.integer) -> "BufferOffset":
        return BufferOffset(self.buffer, self.row, self.offset + int(elements))


class Runs(NamedTuple):
    """One sample's values at a layer, as runs of equal length."""

    offsets: np.ndarray
    length: int


class PaddedActivation(Buffer):
    """An image for each sample, channels last, inside a border of zeros that nothing writes."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape.size, None)
        self.shape = shape
        self.border_rows = 0  # Above it, and as many below.
        self.border_columns = 0

    @property
    def border(self) -> bool:
        """Whether it has a border of zeros."""
        return bool(self.border_rows or self.border_columns)

    def ensure_border(self, rows: int, columns: int) -> None:
        self.border_rows = max(self.border_rows, rows)
        self.border_columns = max(self.border_columns, columns)
        self.size = (self.shape.height + 2 * self.border_rows) * self.pitch

    @property
    def pitch(self) -> int:
        """The distance from one row of pixels to the next."""
        return (self.shape.width + 2 * self.border_columns) * self.shape.channels

    def at(self, ys: np.ndarray | int, xs: np.ndarray | int) -> np.ndarray:
        """The offsets of pixels, which may lie in the border."""
        ys = np.add(ys, self.border_rows)
        xs = np.add(xs, self.border_columns)
        return np.asarray(ys * self.pitch + xs * self.shape.channels)

    def pixel_offsets(self, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """The offsets of each of `xs` in each of `ys`."""
        return self.at(ys[:, None], xs).ravel()

    def pixels(self) -> np.ndarray:
        return self.pixel_offsets(np.arange(self.shape.height), np.arange(self.shape.width))

    def values(self) -> np.ndarray:
        return grid(self.pixels(), range(self.shape.channels))

    def runs(self, by_row: bool, margin: int = 0) -> Runs:
        """A sample's values as one run, or if `by_row` as rows that leave out `margin` pixels."""
        height, width, channels = self.shape
        if not by_row:
            return Runs(np.zeros(1, np.int64), self.shape.size)
        rows = np.arange(margin, height - margin)
        return Runs(self.at(rows, margin), (width - 2 * margin) * channels)
