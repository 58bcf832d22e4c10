"""What the three passes share: the call of the GEMM microkernel, and its offset tables.

As in oneDNN, weights map windows of a source (`src`) to pixels of a destination (`dst`). A dense
layer has one window. A deconvolution is a convolution's backward-data pass, so its input is the
destination and its output the source.
"""

from typing import Any, NamedTuple

import numpy as np

from mptrain.engines.cpu.bfloat16 import uses_amx
from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation
from mptrain.engines.cpu.parameters import PackedLayout, Parameter
from mptrain.engines.cpu.stages import EVERYTHING, Shard
from mptrain.kernels.contract import HALF_SCRATCH, TILE_ROWS
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.target import LANES

ONE = np.ones(1, np.float32)
ZERO = np.zeros(1, np.int64)
# Steps of a product whose operands stay in the second-level cache while all rows use them.
BLOCK = 256
# A matrix of more values than this comes from far memory, and is fetched ahead.
FAR_VALUES = 2**18
DEFAULTS = {
    "bias": None,
    "relu_mask": None,
    "mask_rows": None,
    "step": None,
    "accumulate": False,
    "relu": False,
    "lr_scale": 0.0,
}


class Operand(NamedTuple):
    """One side of a product: the values at `place` plus an offset from each of its tables."""

    place: Any
    rows: Any = ZERO
    steps: Any = ZERO


def gemm(
    shard: Shard,
    a: Operand,
    b: Operand,
    c: Operand,
    columns: int,
    bfloat16: Buffer | None = None,
    **options: Any,
) -> None:
    """Add a product: c gets a row for each row of `a`, summed over the steps of `a` and `b`.

    `bfloat16` is the scratch for a product in that type.
    """
    arguments = DEFAULTS | {
        "a": a.place,
        "a_rows": a.rows,
        "a_steps": a.steps,
        "b": b.place,
        "b_steps": b.steps,
        "c": c.place,
        "c_rows": c.rows,
        "rows": len(a.rows),
        # Steps that are listed while running come with a `depth_count` instead.
        "depth": len(a.steps) if isinstance(a.steps, np.ndarray) else 0,
        "columns": columns,
    }
    tuning = {
        "depth_count": None,
        "block": BLOCK,
        "ahead": b.place,
        "ahead_step": 0,
        "ahead_tile": 0,
    }
    if not bfloat16:
        shard.call("product:gemm", **(arguments | tuning | options))
        return
    bfloat16.size = max(bfloat16.size, HALF_SCRATCH)
    arguments |= {name: value for name, value in options.items() if name not in tuning}
    least = a.steps.min(initial=0)
    arguments |= {"a": a.place + least, "a_steps": a.steps - least}
    by_columns = len(a.rows) > 1 and np.median(np.diff(a.rows)) == 1
    kernel = "bfloat16:amx_gemm" if uses_amx() else "bfloat16:gemm"
    shard.call(kernel, **arguments, by_columns=by_columns, scratch=BufferOffset(bfloat16))


def tile_rows(columns: int) -> int:
    return TILE_ROWS[ceil_div(columns, LANES)]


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
    bfloat16: Buffer | None = None  # See `gemm`.

    def options(
        self, shard: Shard, channel: int, bias_columns: range = EVERYTHING
    ) -> dict[str, Any]:
        """The epilogue as arguments of `gemm`.

        The matrices of a stack take turns through the bias, or share it if it is short.
        """
        bias = None
        if self.bias:
            bias = shard.read(self.bias, columns=bias_columns) + channel % self.bias.tensor.size
        options = {"bias": bias, "accumulate": self.accumulate, "relu": self.relu}
        return options | {"bfloat16": self.bfloat16}


def block_of(matrix: PackedLayout, index: int) -> tuple[int, range, int]:
    """The matrix, the units and the offset of a panel, counted through the whole stack."""
    stack, panel = divmod(index, len(matrix.panels))
    return stack, matrix.panels[panel], index * matrix.depth * matrix.width
