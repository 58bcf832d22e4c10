"""Layers that multiply by weights. Each input has its own weights; the results are summed."""

import math

from mptrain.errors import InputError
from mptrain.net.layers.base import (
    MANY,
    Amount,
    Count,
    Margin,
    Real,
    Shape,
    Side,
    TensorSpec,
    Trainable,
    same_shape,
)


def weight_name(index: int) -> str:
    """`weight` for the first input, then `weight2` and so on."""
    return "weight" if index == 0 else f"weight{index + 1}"


class Weighted(Trainable, frozen=True, kw_only=True):
    """Starts as PyTorch's layers do, uniformly within 1/√fan-in; weights times `init_scale`."""

    arity = (1, MANY)

    bias: bool = True
    init_scale: Amount = 1.0
    init_bias: Real | None = None  # A constant, in place of the draw.
    max_norm: Amount = 0.0  # After each update, no unit's weights from one input are longer.

    def shape_from(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        raise NotImplementedError

    def fan_in(self, shape: Shape) -> int:
        return math.prod(self.weight_shape(shape)[1:])

    def output_shape(self, shapes: list[Shape]) -> Shape:
        return same_shape([self.shape_from(shape) for shape in shapes])

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        spread = sum(map(self.fan_in, shapes)) ** -0.5
        tensors = {
            weight_name(index): self.weight_tensor(
                self.weight_shape(shape), 0.0, spread * self.init_scale
            )._replace(max_norm=self.max_norm)
            for index, shape in enumerate(shapes)
        }
        if self.bias:
            units = self.output_shape(shapes).channels
            drawn = self.init_bias is None
            tensors["bias"] = self.bias_tensor(units, self.init_bias or 0.0, spread * drawn)
        return tensors


class Dense(Weighted, frozen=True, kw_only=True, tag="dense"):
    """`nn.Linear` on the input flattened in C, H, W order."""

    positional = ("units",)

    units: Count

    def shape_from(self, shape: Shape) -> Shape:
        return Shape(1, 1, self.units)

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        return (self.units, shape.size)


class ConvBase(Weighted, frozen=True, kw_only=True):
    """Square filters that move over an image."""

    positional = ("filters", "size", "stride")

    filters: Count
    size: Side
    stride: Side = 1
    pad: Margin | None = None

    @property
    def padding(self) -> int:
        return (self.size - 1) // 2 if self.pad is None else self.pad

    def shape_from(self, shape: Shape) -> Shape:
        height, width = (side + 2 * self.padding - self.size for side in shape[:2])
        if min(height, width) < 0:
            raise InputError(f"filters of size {self.size} do not fit an input of {shape}")
        return Shape(height // self.stride + 1, width // self.stride + 1, self.filters)


class Conv(ConvBase, frozen=True, kw_only=True, tag="conv"):
    """`nn.Conv2d`."""

    groups: Count = 1

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        if shape.channels % self.groups or self.filters % self.groups:
            raise InputError(
                f"{self.groups} groups must divide both {shape.channels} channels "
                f"and {self.filters} filters"
            )
        return (self.filters, shape.channels // self.groups, self.size, self.size)


class Deconv(ConvBase, frozen=True, kw_only=True, tag="deconv"):
    """`nn.ConvTranspose2d`, whose far edges are cut or extended to `stride` times each side.

    Input pixel y reaches output row y·stride − padding + filter row.
    """

    def shape_from(self, shape: Shape) -> Shape:
        if self.padding >= self.size:
            raise InputError(f"pad={self.padding} must be less than the size, {self.size}")
        return Shape(shape.height * self.stride, shape.width * self.stride, self.filters)

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        return (shape.channels, self.filters, self.size, self.size)


class Local(ConvBase, frozen=True, kw_only=True, tag="local"):
    """A convolution with filters of its own at each output position, and a bias per filter.

    The weights are output height × output width × filters × channels × size × size.
    """

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        return (*self.shape_from(shape), shape.channels, self.size, self.size)

    def fan_in(self, shape: Shape) -> int:
        return shape.channels * self.size**2
