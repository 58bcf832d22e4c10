"""The geometry of a filter or a pool, along each axis of an image."""

from fractions import Fraction
from typing import Annotated, NamedTuple

from msgspec import Meta

from mptrain.net.layers.base import Margin, ReceptiveField, Side

# msgspec crashes on a union of a bounded number and a `tuple[X, X]`, so the length is a constraint.
_TWO = Meta(min_length=2, max_length=2)
# A height and a width, or one number for both.
Sides = Side | Annotated[tuple[Side, ...], _TWO]
Margins = Margin | Annotated[tuple[Margin, ...], _TWO]


def pair(value: int | tuple[int, ...]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[1])


def as_written(value: int | tuple[int, ...] | None) -> str:
    return f"{value[0]}x{value[1]}" if isinstance(value, tuple) else str(value)


class Window(NamedTuple):
    """A sliding window along one axis. The last may reach `overhang` pixels beyond the padding."""

    size: int
    stride: int
    pad: int
    overhang: int = 0

    @property
    def keeps_grid(self) -> bool:
        """Whether it turns a side of n strides into exactly n pixels."""
        return 0 <= 2 * self.pad - self.size + self.stride + self.overhang < self.stride

    @property
    def reach(self) -> int:
        return max(self.pad, self.size - self.stride - self.pad)


def window_field(down: Window, across: Window) -> ReceptiveField | None:
    if down.stride != across.stride or not (down.keeps_grid and across.keeps_grid):
        return None
    return ReceptiveField(Fraction(down.stride), max(down.reach, across.reach))
