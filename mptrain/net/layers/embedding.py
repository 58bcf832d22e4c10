"""Layers that look up a learned vector for each input value, separately for each member."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from mptrain.errors import InputError
from mptrain.net.layers.base import Amount, Count, Key, Real, ReceptiveField, Shape, Trainable
from mptrain.net.layers.ensemble import Members
from mptrain.net.layers.tensors import TensorSpec


class Lookup(Trainable, frozen=True, kw_only=True):
    """A layer that turns each value of a vector into `units` outputs for each member."""

    is_affine = False
    accepts_post_op = False

    units: Count
    members: Members = 1

    def output_shape(self, shapes: list[Shape]) -> Shape:
        if shapes[0][:2] != (1, 1):
            raise InputError(f"it takes a vector, not an image of {shapes[0]}")
        return Shape(1, self.members, shapes[0].channels * self.units)

    def macs(self, shapes: list[Shape]) -> int:
        return self.members * shapes[0].channels * self.units

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        return None

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return [
            (key, self.kind, self.units, unit) for key in sources[0] for unit in range(self.units)
        ]


class Embedding(Lookup, frozen=True, kw_only=True, tag="embedding"):
    """`nn.Embedding` of ids from 0 to `count` − 1, with sparse updates. Any other id gives zeros.

    With `mode=bag` the vectors are summed, and divided by the root of their number. The weights
    are count × members × units.
    """

    positional = ("count", "units")

    count: Count
    mode: Literal["concat", "bag"] = "concat"
    init_scale: Amount = 1.0  # Weights start uniformly within this.

    def output_shape(self, shapes: list[Shape]) -> Shape:
        shape = super().output_shape(shapes)
        return shape._replace(channels=self.units) if self.mode == "bag" else shape

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return super().channel_keys([sources[0][:1]] if self.mode == "bag" else sources)

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        shape = (self.count, self.members, self.units)
        return {"weight": self.weight_tensor("embedding", shape, 0.0, self.init_scale)}


class Piecewise(Lookup, frozen=True, kw_only=True, tag="piecewise"):
    """A piecewise-linear embedding of each number (Gorishniy, Rubachev and Babenko, 2022).

    The range from `low` to `high` is cut into equal bins, and a bin's weights are how much the
    outputs rise across it. The outputs are flat outside the range, and have a mean of 0 over it.
    The weights are members × inputs × bins × units.
    """

    positional = ("units", "bins")

    bins: Annotated[int, Meta(ge=1, le=1024)] = 32
    low: Real = -2.0
    high: Real = 2.0
    init_scale: Amount = 1.0  # Weights start uniformly within this over √bins.

    @property
    def bins_per_unit(self) -> float:
        return self.bins / (self.high - self.low)

    @property
    def mean_fill(self) -> np.ndarray:
        """The share of each bin that lies below a value, on average over the range."""
        return (1 - (np.arange(self.bins) + 0.5) / self.bins).astype(np.float32)

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        if self.high - self.low < 1e-30:
            raise InputError(f"low={self.low} must be less than high={self.high}")
        shape = (self.members, shapes[0].channels, self.bins, self.units)
        spread = self.init_scale * self.bins**-0.5
        return {"weight": self.weight_tensor("table", shape, 0.0, spread)}
