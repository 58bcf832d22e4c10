"""Layers that multiply by weights. Each input has its own weights; the results are summed."""

import math
from fractions import Fraction
from typing import ClassVar

import numpy as np

from mptrain.errors import InputError
from mptrain.net.layers.base import (
    MAX_INPUTS,
    Amount,
    Count,
    Key,
    Real,
    ReceptiveField,
    Shape,
    Trainable,
    same_shape,
)
from mptrain.net.layers.tensors import Init, MatrixShape, TensorSpec
from mptrain.net.layers.windows import Margins, Sides, Window, as_written, pair, window_field
from mptrain.runtime.integers import ceil_div


def weight_name(index: int) -> str:
    """The name of an input's weights: `weight` for the first, then `weight2` and so on."""
    return "weight" if index == 0 else f"weight{index + 1}"


class Weighted(Trainable, frozen=True, kw_only=True):
    """A layer with weights for each input, and one bias.

    They start as PyTorch's do, uniformly within 1/√fan-in, with the weights times `init_scale`.
    """

    arity = (1, MAX_INPUTS)
    accepts_post_op = True
    # The axes of the weights that one output unit sums over, and the one that devices may split.
    fan_in_axes: ClassVar[tuple[int, ...]]
    shard_axis: ClassVar[int | None]

    bias: bool = True
    init_scale: Amount = 1.0
    init_bias: Real | None = None  # A constant, in place of the draw.
    max_norm: Amount = 0.0  # After each update, no unit's weights from one input are longer.

    def shape_from(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        raise NotImplementedError

    def matrix_shape(self, shape: Shape) -> MatrixShape:
        raise NotImplementedError

    def weight_reuse(self, shape: Shape) -> int:
        """The number of products that each weight is in, for one sample."""
        raise NotImplementedError

    def bias_size(self, output: Shape) -> int:
        return output.channels

    def macs(self, shapes: list[Shape]) -> int:
        return sum(math.prod(self.weight_shape(each)) * self.weight_reuse(each) for each in shapes)

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return None

    def fan_in(self, shape: Shape) -> int:
        return math.prod(self.weight_shape(shape)[1:])

    def output_shape(self, shapes: list[Shape]) -> Shape:
        return same_shape([self.shape_from(shape) for shape in shapes])

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        spread = sum(map(self.fan_in, shapes)) ** -0.5
        tensors = {}
        for index, shape in enumerate(shapes):
            weight = self.weight_tensor(
                "weight", self.weight_shape(shape), 0.0, spread * self.init_scale
            )
            tensors[weight_name(index)] = weight._replace(
                max_norm=self.max_norm,
                shard_axis=self.shard_axis,
                matrix_shape=self.matrix_shape(shape),
                fan_in_axes=self.fan_in_axes,
            )
        if self.bias:
            units = self.bias_size(self.output_shape(shapes))
            bias_spread = spread if self.init_bias is None else 0.0
            bias = self.bias_tensor(units, self.init_bias or 0.0, bias_spread)
            tensors["bias"] = bias._replace(shard_axis=self.shard_axis)
        return tensors


class Dense(Weighted, frozen=True, kw_only=True, tag="dense"):
    """`nn.Linear` on the input flattened in C, H, W order."""

    positional = ("units",)
    is_affine = True
    fan_in_axes = (1,)
    shard_axis = 0

    units: Count

    def shape_from(self, shape: Shape) -> Shape:
        return Shape(1, 1, self.units)

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        return (self.units, shape.size)

    def matrix_shape(self, shape: Shape) -> MatrixShape:
        return MatrixShape(1, self.units, shape.channels, shape.height * shape.width)

    def weight_reuse(self, shape: Shape) -> int:
        return 1

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        return weight.reshape(-1, shape.channels, shape.height, shape.width)


class ConvBase(Weighted, frozen=True, kw_only=True):
    """Filters that move over an image."""

    positional = ("filters", "size", "stride")
    is_affine = False
    shard_axis = None

    filters: Count
    size: Sides
    stride: Sides = 1
    pad: Margins | None = None

    @property
    def sizes(self) -> tuple[int, int]:
        return pair(self.size)

    @property
    def strides(self) -> tuple[int, int]:
        return pair(self.stride)

    @property
    def paddings(self) -> tuple[int, int]:
        if self.pad is not None:
            return pair(self.pad)
        height, width = self.sizes
        return (height - 1) // 2, (width - 1) // 2

    @property
    def axes(self) -> list[Window]:
        """The filters' windows: down, and then across."""
        return list(map(Window, self.sizes, self.strides, self.paddings))

    @property
    def taps(self) -> int:
        return math.prod(self.sizes)

    def shape_from(self, shape: Shape) -> Shape:
        height, width = (
            (side + 2 * axis.pad - axis.size) // axis.stride + 1
            for side, axis in zip(shape[:2], self.axes, strict=True)
        )
        if min(height, width) < 1:
            size = as_written(self.size)
            raise InputError(f"filters of size {size} do not fit an input of {shape}")
        return Shape(height, width, self.filters)


class Conv(ConvBase, frozen=True, kw_only=True, tag="conv"):
    """`nn.Conv2d`."""

    fan_in_axes = (1, 2, 3)

    groups: Count = 1
    init: Init = "uniform"  # Of the weights for the first input.

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        if self.init != "uniform" and self.share:
            raise InputError(f"init={self.init} cannot go with share")
        plain = len(shapes) == self.groups == self.init_scale == 1 and self.init_bias is None
        if self.init == "whiten" and not plain:
            raise InputError("init=whiten takes one input, and no groups, init_scale or init_bias")
        tensors = super().tensors(shapes)
        return tensors | {"weight": tensors["weight"]._replace(init=self.init)}

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        if shape.channels % self.groups or self.filters % self.groups:
            raise InputError(
                f"{self.groups} groups must divide both {shape.channels} channels "
                f"and {self.filters} filters"
            )
        return (self.filters, shape.channels // self.groups, *self.sizes)

    def matrix_shape(self, shape: Shape) -> MatrixShape:
        groups = self.groups
        return MatrixShape(groups, self.filters // groups, shape.channels // groups, self.taps)

    def weight_reuse(self, shape: Shape) -> int:
        return math.prod(self.shape_from(shape)[:2])

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return window_field(*self.axes)

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        return weight


class Deconv(ConvBase, frozen=True, kw_only=True, tag="deconv"):
    """`nn.ConvTranspose2d`, whose far edges are cut or extended to `stride` times each side.

    It is a convolution's backward-data pass: input pixel y reaches output row
    y·stride − padding + filter row.
    """

    fan_in_axes = (0, 2, 3)

    def shape_from(self, shape: Shape) -> Shape:
        if any(axis.pad >= axis.size for axis in self.axes):
            raise InputError(
                f"pad={as_written(self.pad)} must be less than the size, {as_written(self.size)}"
            )
        down, across = self.strides
        return Shape(shape.height * down, shape.width * across, self.filters)

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        return (shape.channels, self.filters, *self.sizes)

    def matrix_shape(self, shape: Shape) -> MatrixShape:
        return MatrixShape(1, shape.channels, self.filters, self.taps)

    def weight_reuse(self, shape: Shape) -> int:
        return shape.height * shape.width

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        down, across = self.strides
        if down != across:
            return None
        return ReceptiveField(Fraction(1, down), ceil_div(max(self.sizes), down))

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        return weight.swapaxes(0, 1)


class Local(ConvBase, frozen=True, kw_only=True, tag="local"):
    """A convolution with filters of its own at each output position, and a bias per filter.

    The weights are output height × output width × filters × channels × the filter's size.
    """

    fan_in_axes = (3, 4, 5)

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        return (*self.shape_from(shape), shape.channels, *self.sizes)

    def fan_in(self, shape: Shape) -> int:
        return shape.channels * self.taps

    def matrix_shape(self, shape: Shape) -> MatrixShape:
        height, width, _ = self.shape_from(shape)
        return MatrixShape(height * width, self.filters, shape.channels, self.taps)

    def weight_reuse(self, shape: Shape) -> int:
        return 1

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        """The filters of the middle position."""
        return weight[weight.shape[0] // 2, weight.shape[1] // 2]
