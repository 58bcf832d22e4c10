"""Layers that move and merge pixels, with nothing to learn."""

from fractions import Fraction
from typing import Literal, Self

from msgspec.structs import replace

from mptrain.errors import InputError
from mptrain.net.layers.base import Count, Margin, ReceptiveField, Shape, Side, Stateless
from mptrain.net.layers.windows import Margins, Sides, Window, as_written, pair, window_field


class Pool(Stateless, frozen=True, kw_only=True):
    """PyTorch's pooling, with `ceil` for its `ceil_mode`. With no size it covers the image."""

    positional = ("size", "stride")

    size: Sides | None = None
    stride: Sides | None = None
    pad: Margins = 0
    ceil: bool = False

    def window(self, axis: int, side: int) -> Window:
        """The window on an input with that side: down for axis 0, and across for axis 1."""
        size = pair(self.size or side)[axis]
        stride = pair(self.stride or size)[axis]
        pad = pair(self.pad)[axis]
        if pad > (size // 2 if self.size else 0):
            raise InputError(f"pad={as_written(self.pad)} is more than half the size")
        return Window(size, stride, pad, stride - 1 if self.ceil else 0)

    def _starts(self, axis: int, side: int) -> range:
        size, stride, pad, overhang = self.window(axis, side)
        room = side + 2 * pad - size + overhang
        return range(-pad, min(room + 1 - pad, side), stride)

    def spans(self, axis: int, side: int) -> list[range]:
        """Each window's positions along one axis: within the padding, but not beyond it."""
        size, _, pad, _ = self.window(axis, side)
        return [range(at, min(at + size, side + pad)) for at in self._starts(axis, side)]

    def output_shape(self, shapes: list[Shape]) -> Shape:
        height, width = (len(self._starts(axis, shapes[0][axis])) for axis in (0, 1))
        if not height or not width:
            size = as_written(self.size)
            raise InputError(f"a window of size {size} does not fit an input of {shapes[0]}")
        return Shape(height, width, shapes[0].channels)

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        if self.size is None:
            return None
        return window_field(self.window(0, shapes[0].height), self.window(1, shapes[0].width))


class MaxPool(Pool, frozen=True, kw_only=True, tag="maxpool"):
    """Each window's maximum. Of equal values, the first in reading order gets the gradient."""

    selects = True

    def grad_density(self, shapes: list[Shape], output_density: float) -> float:
        winners = self.output_shape(shapes).size / shapes[0].size
        return winners * (1 + output_density) / 2


class AvgPool(Pool, frozen=True, kw_only=True, tag="avgpool"):
    """Each window's mean. Padding counts as zeros; what overhangs beyond it does not count."""


class Reshape(Stateless, frozen=True, kw_only=True, tag="reshape"):
    """PyTorch's `reshape`: values keep their order when both sides are read as C, H, W."""

    positional = ("shape",)

    shape: tuple[Count, Count, Count]

    def output_shape(self, shapes: list[Shape]) -> Shape:
        shape = Shape(*self.shape)
        if shape.size != shapes[0].size:
            raise InputError(f"{shape} has {shape.size} values; its input has {shapes[0].size}")
        return shape

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None


class Sized(Stateless, frozen=True, kw_only=True):
    """A layer that is told its output's size; `width` defaults to `height`."""

    positional = ("height", "width")

    height: Side
    width: Side | None = None

    def output_shape(self, shapes: list[Shape]) -> Shape:
        return Shape(self.height, self.width or self.height, shapes[0].channels)


class Resize(Sized, frozen=True, kw_only=True, tag="resize"):
    """`F.interpolate` to a size, without `align_corners` or antialiasing."""

    mode: Literal["bilinear", "nearest"] = "bilinear"

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        before = shapes[0]
        after = self.output_shape(shapes)
        scale = after.height // before.height
        if after[:2] != (scale * before.height, scale * before.width):
            return None
        return ReceptiveField(Fraction(1, scale), 1)

    def resized(self, height: int, width: int) -> Self:
        return replace(self, height=height, width=width)


class Crop(Sized, frozen=True, kw_only=True, tag="crop"):
    """A fixed window, by default in the middle."""

    top: Margin | None = None
    left: Margin | None = None

    def corner(self, shape: Shape) -> tuple[int, int]:
        spare = shape.height - self.height, shape.width - (self.width or self.height)
        top = spare[0] // 2 if self.top is None else self.top
        left = spare[1] // 2 if self.left is None else self.left
        if not (0 <= top <= spare[0] and 0 <= left <= spare[1]):
            raise InputError(f"the window does not fit an input of {shape}")
        return top, left

    def output_shape(self, shapes: list[Shape]) -> Shape:
        self.corner(shapes[0])
        return super().output_shape(shapes)

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None
