"""What a layer declares about each array that it stores."""

import math
from typing import Literal, NamedTuple

# weight: multiplies the input as a matrix. scale and bias: one value for each channel.
# table: rows that are looked up. embedding: a table with sparse updates, in which a value whose
# gradient is zero keeps its state.
# statistic: measured on a layer's input. input_statistic: measured on the data, for whole samples.
Role = Literal["weight", "scale", "bias", "table", "embedding", "statistic", "input_statistic"]
STATISTICS = ("statistic", "input_statistic")


class MatrixShape(NamedTuple):
    """Weights seen as a `stack` of matrices, in the order in which PyTorch stores them."""

    stack: int
    units: int
    channels: int = 1
    taps: int = 1  # Positions of a filter, or pixels of a dense layer's input.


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

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_parameter(self) -> bool:
        """Frozen weights are parameters; statistics are not."""
        return self.role not in STATISTICS
