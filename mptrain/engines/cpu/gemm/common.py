"""Weighted layers as matrix products: the pass along the weights, and the weights' gradient.

Weights join a source, in which windows lie, to a small one with a pixel for each window. A
convolution goes down from big to small, and a deconvolution goes up. A dense layer has one window.
"""

from typing import Any, NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import PaddedActivation
from mptrain.engines.cpu.parameters import PackedLayout, Parameter
from mptrain.engines.cpu.stages import EVERYTHING, Task
from mptrain.kernels.contract import TILE_ROWS
from mptrain.runtime.target import LANES

ONE, ZERO = np.ones(1, np.float32), np.zeros(1, np.int64)
# Steps of a product whose operands stay in the second-level cache while all rows use them.
BLOCK = 256
# A matrix of more values than this comes from far memory, and is fetched ahead.
FAR_VALUES = 2**18
DEFAULTS = {
    **dict.fromkeys(("bias", "relu_mask", "mask_rows", "step", "depth_count")),
    **{"block": BLOCK, "accumulate": False, "relu": False, "lr_scale": 0.0, "ahead_step": 0},
}


class Operand(NamedTuple):
    """Values at `place` plus an offset from each of its tables."""

    place: Any
    rows: Any = ZERO
    steps: Any = ZERO


def gemm(task: Task, a: Operand, b: Operand, c: Operand, columns: int, **options: Any) -> None:
    """c gets a row for each row of `a`, summed over the steps of `a` and `b`."""
    sizes = {
        name: len(table) if isinstance(table, np.ndarray) else 0
        for name, table in (("rows", a.rows), ("depth", a.steps))
    }
    tables = {"a_rows": a.rows, "a_steps": a.steps, "b_steps": b.steps, "c_rows": c.rows}
    places = {"a": a.place, "b": b.place, "c": c.place, "ahead": b.place}
    task.call("product:gemm", columns=columns, **DEFAULTS | sizes | tables | places | options)


def tile_rows(columns: int) -> int:
    return TILE_ROWS[-(-columns // LANES)]


def cut(table: np.ndarray, rows: range) -> np.ndarray:
    return table[rows.start : rows.stop]


class InputOffsets(NamedTuple):
    """Offsets in one sample of the source: of each matrix, each window, and each weight."""

    starts: np.ndarray
    corners: np.ndarray
    taps: np.ndarray


class OutputOffsets(NamedTuple):
    """Offsets in one sample of the destination: of each matrix, and each window's result."""

    starts: np.ndarray
    pixels: np.ndarray


class Epilogue(NamedTuple):
    """Where a pass puts its sums, and what it does to them."""

    activation: PaddedActivation
    bias: Parameter | None = None
    accumulate: bool = False
    relu: bool = False
    relu_mask: PaddedActivation | None = None

    def options(self, task: Task, channel: int, bias_columns: range = EVERYTHING) -> dict[str, Any]:
        bias = self.bias and task.read(self.bias, columns=bias_columns) + channel
        return {"bias": bias, "accumulate": self.accumulate, "relu": self.relu}


def block_of(matrix: PackedLayout, index: int) -> tuple[int, range, int]:
    """A matrix's number in the stack, the units and the offset of one of all the panels."""
    stack, panel = divmod(index, len(matrix.panels))
    return stack, matrix.panels[panel], index * matrix.depth * matrix.width
