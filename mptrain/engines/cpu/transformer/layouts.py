"""The layouts of a transformer's weights: in float32, and rounded to 8 bits."""

from typing import NamedTuple

import numpy as np

from mptrain.engines.cpu.parameters import PackedLayout
from mptrain.kernels.transformer.contract import (
    BYTE_STEP,
    GROUP,
    PANEL,
    ROUNDING_LENGTH,
    UNIT_LENGTH,
)
from mptrain.runtime.integers import ceil_div, round_up

# The scale of weights that are all zero.
MIN_SCALE = 1e-30
# The rows of a table that are rounded at a time, so that it is never copied whole.
PIECE_ROWS = 1024


class FullPanels(PackedLayout):
    """A matrix whose panels are PANEL wide however few its units, as a block's kernels expect."""

    @property
    def panels(self) -> list[range]:
        return [range(at, min(at + PANEL, self.units)) for at in range(0, self.units, PANEL)]

    @property
    def width(self) -> int:
        return PANEL


class BytePanels(NamedTuple):
    """A matrix in 8 bits, followed by its table. See `kernels/transformer/int8.py`."""

    units: int
    depth: int

    @property
    def columns(self) -> int:
        return round_up(self.units, PANEL)

    @property
    def table_start(self) -> int:
        return self.columns * round_up(self.depth, BYTE_STEP) // 4

    @property
    def size(self) -> int:
        return self.table_start + (1 + ceil_div(self.depth, GROUP)) * self.columns

    def _parts(self, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Views of the weights as panel × unit × word, of their scales, and of their sums."""
        words = stored[: self.table_start].view(np.int32).reshape(self.columns // PANEL, -1, PANEL)
        table = stored[self.table_start : self.size].reshape(-1, self.columns)
        sums = table[1:].view(np.int16).reshape(-1, self.columns, 2)
        return words.transpose(0, 2, 1), table[0], sums

    def pack(self, value: np.ndarray, stored: np.ndarray) -> None:
        words, scales, sums = self._parts(stored)
        padded = np.zeros((self.columns, round_up(self.depth, GROUP)), np.float32)
        padded[: self.units, : self.depth] = value
        fours = padded.reshape(self.columns, -1, GROUP // 4, 4)
        # Weights that have diverged are reported by whoever reads the results.
        with np.errstate(all="ignore"):
            squares = np.einsum("ugkn,ugkn->ugn", fours, fours)
            lengths = np.sqrt((squares[..., ::2] + squares[..., 1::2]).max((1, 2)))
            # vpmaddubsw saturates unless two neighbours' magnitudes sum to 128 at most.
            neighbours = (np.abs(padded[:, ::2]) + np.abs(padded[:, 1::2])).max(1)
            scales[:] = np.maximum(lengths / (UNIT_LENGTH - ROUNDING_LENGTH), neighbours / 126.99)
            scales[:] = np.maximum(scales, MIN_SCALE)
            padded /= scales[:, None]
            np.rint(padded, padded)
            totals = np.einsum("ugkn->gun", fours)
            sums[...] = -(totals[..., ::2] + totals[..., 1::2])
            rounded = padded.astype(np.int8).view(np.int32)
        words[...] = rounded[:, : words.shape[2]].reshape(words.shape)

    def unpack(self, stored: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        words, scales, _ = self._parts(stored)
        rounded = np.ascontiguousarray(words).view(np.int8).reshape(self.columns, -1)
        return np.asarray(rounded * scales[:, None])[: self.units, : self.depth]


class ByteRows(NamedTuple):
    """A table in 8 bits. A row is its scale, and then its values plus 128."""

    rows: int
    length: int

    @property
    def pitch(self) -> int:
        return 1 + ceil_div(self.length, 4)

    @property
    def size(self) -> int:
        return self.rows * self.pitch

    def _parts(self, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = stored[: self.size].reshape(self.rows, self.pitch)
        return rows[:, :1], rows[:, 1:].view(np.uint8)[:, : self.length]

    def pack(self, value: np.ndarray, stored: np.ndarray) -> None:
        scales, rounded = self._parts(stored)
        for start in range(0, self.rows, PIECE_ROWS):
            stop = min(start + PIECE_ROWS, self.rows)
            piece = value[start:stop]
            scales[start:stop, 0] = np.maximum(np.abs(piece).max(1) / 127, MIN_SCALE)
            rounded[start:stop] = np.rint(piece / scales[start:stop]) + 128

    def unpack(self, stored: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        scales, rounded = self._parts(stored)
        return np.asarray((rounded - np.float32(128)) * scales)
