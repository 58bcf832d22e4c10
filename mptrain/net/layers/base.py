"""What all layers have in common."""

import math
from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta, Struct

from mptrain.errors import InputError

LARGEST = 3e38  # Keeps infinities, and numbers that float32 would turn into them, out of settings.

Count = Annotated[int, Meta(ge=1, le=2**24)]
Side = Annotated[int, Meta(ge=1, le=2**16)]
Margin = Annotated[int, Meta(ge=0, le=2**16)]
Real = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]
Amount = Annotated[float, Meta(ge=0, le=LARGEST)]
Positive = Annotated[float, Meta(gt=0, le=LARGEST)]
Proportion = Annotated[float, Meta(ge=0, lt=1)]


class Shape(NamedTuple):
    """Of one sample's values at a layer. A plain vector is 1×1×N."""

    height: int
    width: int
    channels: int

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    def __str__(self) -> str:
        return str(self.channels) if self[:2] == (1, 1) else "x".join(map(str, self))


class TensorSpec(NamedTuple):
    """An array that a layer stores, in PyTorch's layout, and how it starts and learns."""

    shape: tuple[int, ...]
    start: float = 0.0  # It starts uniformly within `spread` of this.
    spread: float = 0.0
    parameter: bool = False  # Statistics are not parameters; frozen weights are.
    lr_scale: float = 0.0
    momentum: float | None = None  # None: the optimiser's.
    weight_decay: float | None = None
    max_norm: float = 0.0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Layer(
    Struct,
    frozen=True,
    kw_only=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    tag_field="kind",
):
    """`inputs` names other layers; left empty, it means the layer written just before."""

    # The fields that `--net` takes by position, and the least and most inputs.
    positional: ClassVar[tuple[str, ...]] = ()
    arity: ClassVar[tuple[int, int]] = (1, 1)

    inputs: tuple[str, ...] = ()

    @classmethod
    def kind_name(cls) -> str | None:
        """The name in configs; None for a class that only serves as a base."""
        tag = cls.__struct_config__.tag
        return tag if isinstance(tag, str) and not tag[0].isupper() else None

    @property
    def kind(self) -> str:
        return str(self.kind_name())

    def output_shape(self, shapes: list[Shape]) -> Shape:
        """From the inputs' shapes. Raises InputError if they do not fit."""
        return same_shape(shapes)

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        """What the layer stores, by the part of the name that follows the layer's."""
        return {}


MANY = 64


def same_shape(shapes: list[Shape]) -> Shape:
    if len(set(shapes)) > 1:
        raise InputError(f"the shapes {' and '.join(map(str, shapes))} must be the same")
    return shapes[0]


class Trainable(Layer, frozen=True, kw_only=True):
    """A layer with parameters. Settings for the bias default to those for the weights."""

    lr_scale: Amount = 1.0  # Multiplies the run's rate; 0 freezes.
    momentum: Proportion | None = None
    weight_decay: Amount | None = None
    bias_lr_scale: Amount | None = None
    bias_momentum: Proportion | None = None
    bias_weight_decay: Amount | None = None
    share: str | None = None  # The layer whose weights this one uses; the bias stays its own.

    def weight_tensor(self, shape: tuple[int, ...], start: float, spread: float) -> TensorSpec:
        return TensorSpec(
            shape, start, spread, True, self.lr_scale, self.momentum, self.weight_decay
        )

    def bias_tensor(self, units: int, start: float, spread: float) -> TensorSpec:
        own = {
            "lr_scale": self.bias_lr_scale,
            "momentum": self.bias_momentum,
            "weight_decay": self.bias_weight_decay,
        }
        tensor = self.weight_tensor((units,), start, spread)
        return tensor._replace(**{k: v for k, v in own.items() if v is not None})  # type: ignore[arg-type]
