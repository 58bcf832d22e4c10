"""What a layer declares about each array that it stores."""

import math
from typing import Literal, NamedTuple

import numpy as np

# weight: multiplies the input as a matrix. scale and bias: one value for each channel.
# table: rows that are looked up. embedding: a table with sparse updates, in which a value whose
# gradient is zero keeps its state.
# statistic: measured on a layer's input. input_statistic: measured on the data, for whole samples.
Role = Literal["weight", "scale", "bias", "table", "embedding", "statistic", "input_statistic"]
STATISTICS = ("statistic", "input_statistic")
# uniform: all values are drawn. dirac: the first filters of each group then pass a channel on
# unchanged. whiten: training replaces the draws by filters that it measures on the data.
Init = Literal["uniform", "dirac", "whiten"]


class MatrixShape(NamedTuple):
    """Weights seen as a `stack` of matrices, in the order in which PyTorch stores them."""

    stack: int
    units: int
    channels: int = 1
    taps: int = 1  # Positions of a filter, or pixels of a dense layer's input.

    @property
    def depth(self) -> int:
        return self.channels * self.taps


class TensorSpec(NamedTuple):
    """An array in PyTorch's layout: what it is for, how it starts, and how it learns."""

    role: Role
    shape: tuple[int, ...]
    start: float = 0.0  # It starts uniformly within `spread` of this.
    spread: float = 0.0
    lr_scale: float = 0.0
    momentum: float | None = None  # None: the optimiser's.
    weight_decay: float | None = None
    max_norm: float = 0.0
    shared_from: str | None = None  # The layer that owns it, if this one only borrows it.
    shard_axis: int | None = None  # The axis along which devices may split it.
    # A weight must give these two.
    matrix_shape: MatrixShape | None = None
    fan_in_axes: tuple[int, ...] = ()  # The axes that one output unit sums over.
    init: Init = "uniform"
    hidden: bool = False  # A graph sets it for a weight that other weights which learn come after.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_parameter(self) -> bool:
        """Whether it is a parameter. Frozen weights are, and statistics are not."""
        return self.role not in STATISTICS

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """The tensor's starting values."""
        values = random.random(self.shape, np.float32)
        values *= 2 * self.spread
        values += self.start - self.spread
        if self.init == "dirac":
            assert self.matrix_shape
            groups, filters, channels, _ = self.matrix_shape
            height, width = self.shape[2:]
            grouped = values.reshape(groups, filters, channels, height, width)
            passed = np.arange(min(filters, channels))
            grouped[:, passed] = 0
            grouped[:, passed, passed, (height - 1) // 2, (width - 1) // 2] = 1
        return values
