"""Layers that join and part branches."""

from typing import Annotated

from msgspec import Meta

from mptrain.errors import InputError
from mptrain.net.layers.base import MAX_INPUTS, Count, Key, Pointwise, Real, Shape, same_shape


class Concat(Pointwise, frozen=True, kw_only=True, tag="concat"):
    """The inputs' channels, one input after another."""

    arity = (1, MAX_INPUTS)

    def output_shape(self, shapes: list[Shape]) -> Shape:
        if len({shape[:2] for shape in shapes}) > 1:
            raise InputError(f"{' and '.join(map(str, shapes))} differ in height or width")
        return shapes[0]._replace(channels=sum(shape.channels for shape in shapes))

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return [key for keys in sources for key in keys]


class Slice(Pointwise, frozen=True, kw_only=True, tag="slice"):
    """The channels from `start` up to, but without, `stop`."""

    positional = ("start", "stop")

    start: Annotated[int, Meta(ge=0)]
    stop: Count

    def output_shape(self, shapes: list[Shape]) -> Shape:
        if not self.start < self.stop <= shapes[0].channels:
            raise InputError(
                f"{self.start}:{self.stop} is no slice of {shapes[0].channels} channels"
            )
        return shapes[0]._replace(channels=self.stop - self.start)

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return sources[0][self.start : self.stop]


class Add(Pointwise, frozen=True, kw_only=True, tag="add"):
    """The sum of the inputs, each times its coefficient (by default 1)."""

    arity = (1, MAX_INPUTS)

    coefficients: tuple[Real, ...] = ()

    @property
    def factors(self) -> tuple[float, ...]:
        return self.coefficients or (1.0,) * len(self.inputs)

    def output_shape(self, shapes: list[Shape]) -> Shape:
        if len(self.factors) != len(shapes):
            raise InputError(f"it has {len(shapes)} inputs and {len(self.factors)} coefficients")
        return same_shape(shapes)


class Max(Pointwise, frozen=True, kw_only=True, tag="max"):
    """`torch.maximum`, folded from the left: two equal values get half the gradient each."""

    arity = (2, MAX_INPUTS)
