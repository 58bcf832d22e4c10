"""The layer contract: what every kind of layer declares about itself."""

from collections.abc import Hashable, Mapping
from fractions import Fraction
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from mptrain.errors import InputError
from mptrain.net.layers.tensors import Role, TensorSpec

LARGEST = 3e38  # Keeps infinities, and numbers that float32 would turn into them, out of settings.

Count = Annotated[int, Meta(ge=1, le=2**24)]
Side = Annotated[int, Meta(ge=1, le=2**16)]
Margin = Annotated[int, Meta(ge=0, le=2**16)]
Real = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]
Amount = Annotated[float, Meta(ge=0, le=LARGEST)]
Positive = Annotated[float, Meta(gt=0, le=LARGEST)]
Proportion = Annotated[float, Meta(ge=0, lt=1)]
# What a channel stands for, wherever it lies: (column, "is", "red"), say.
Key = tuple[Hashable, ...]


class Shape(NamedTuple):
    """The shape of one sample's values at a layer. A plain vector is 1×1×N."""

    height: int
    width: int
    channels: int

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    def __str__(self) -> str:
        return str(self.channels) if self[:2] == (1, 1) else "x".join(map(str, self))


class ReceptiveField(NamedTuple):
    """How a layer's output pixels lie over its input, in input pixels."""

    stride: Fraction  # From one output pixel to the next.
    reach: int  # How far an output pixel looks beyond the pixels that it covers.


SAME_PIXEL = ReceptiveField(Fraction(1), 0)
MAX_INPUTS = 64


class Layer(
    Struct,
    frozen=True,
    kw_only=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    tag_field="kind",
):
    """A layer's settings, and all that code outside its own files may know of it.

    Nothing named in DECLARATIONS has a default here. A kind states each one, or derives from a
    family that does, such as `Stateless` or `Trainable`.
    """

    # The fields that `--net` takes by position, and the least and most inputs.
    positional: ClassVar[tuple[str, ...]] = ()
    arity: ClassVar[tuple[int, int]] = (1, 1)

    # Whether its values in training depend on random draws.
    is_random: ClassVar[bool]
    # Whether each output is a multiple of one input value, which alone gets its gradient.
    selects: ClassVar[bool]
    # Whether it bends or bounds each value, so that a regression cannot end in it.
    is_nonlinearity: ClassVar[bool]
    # Whether it is `weight @ x + bias` on the whole input, so that rescaling can be folded in.
    is_affine: ClassVar[bool]
    # Whether its CPU lowering can apply the next layer's post-op, and which post-op it is itself.
    accepts_post_op: ClassVar[bool]
    post_op: ClassVar[str | None]

    inputs: tuple[str, ...] = ()  # Other layers' names; left empty, the layer written just before.
    device: Margin | None = None  # Where the XLA engine runs it; left out, with its first input.

    @classmethod
    def kind_name(cls) -> str | None:
        """The name in configs; None for a class that only serves as a base."""
        tag = cls.__struct_config__.tag
        return tag if isinstance(tag, str) and not tag[0].isupper() else None

    @property
    def kind(self) -> str:
        return str(self.kind_name())

    def with_implied_inputs(
        self, layers: Mapping[str, "Layer"], shapes: Mapping[str, Shape]
    ) -> Self:
        """The layer with the inputs that need not be written, found among the layers before it."""
        return self

    def output_shape(self, shapes: list[Shape]) -> Shape:
        """The output's shape, from the inputs'. Raises InputError if they do not fit."""
        raise NotImplementedError

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        """The tensors that the layer stores, by the part of the name that follows the layer's."""
        raise NotImplementedError

    def macs(self, shapes: list[Shape]) -> int:
        """The number of multiply-adds with weights in one sample's forward pass."""
        raise NotImplementedError

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        """The layer's stride and reach, or None if it works at one image size only."""
        raise NotImplementedError

    def resized(self, height: int, width: int) -> Self:
        """The layer for inference with an output of that size, if it has a receptive field."""
        raise NotImplementedError

    def grad_density(self, shapes: list[Shape], output_density: float) -> float:
        """A guess at the share of its input's gradient that is not zero. It affects only speed
        and rounding, since the CPU engine skips zeros where they are many."""
        raise NotImplementedError

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        """Its `weight` as units×C×H×W for `plot`, given the input's shape; None if it has none."""
        raise NotImplementedError

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        """What its channels stand for, given its inputs'; None if it mixes them. By these a warm
        start follows a table's columns."""
        raise NotImplementedError


DECLARATIONS = (
    "is_random",
    "selects",
    "is_nonlinearity",
    "is_affine",
    "accepts_post_op",
    "post_op",
    "output_shape",
    "tensors",
    "macs",
    "receptive_field",
    "resized",
    "grad_density",
    "filter_images",
    "channel_keys",
)


def same_shape(shapes: list[Shape]) -> Shape:
    if len(set(shapes)) > 1:
        raise InputError(f"the shapes {' and '.join(map(str, shapes))} must be the same")
    return shapes[0]


class Stateless(Layer, frozen=True, kw_only=True):
    """A layer with nothing to learn. A kind adds `output_shape` and `receptive_field`."""

    is_random = False
    selects = False
    is_nonlinearity = False
    is_affine = False
    accepts_post_op = False
    post_op: ClassVar[str | None] = None

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        return {}

    def macs(self, shapes: list[Shape]) -> int:
        return 0

    def resized(self, height: int, width: int) -> Self:
        return self

    def grad_density(self, shapes: list[Shape], output_density: float) -> float:
        return 1.0

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        return None

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return [(key, self.kind) for key in sources[0]]


class Pointwise(Stateless, frozen=True, kw_only=True):
    """A stateless layer that keeps the shape, and in which a pixel depends only on itself."""

    def output_shape(self, shapes: list[Shape]) -> Shape:
        return same_shape(shapes)

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return SAME_PIXEL


class Trainable(Layer, frozen=True, kw_only=True):
    """A layer with parameters. Settings for the bias default to those for the weights.

    A kind adds `is_affine`, `accepts_post_op`, `output_shape`, `tensors`, `macs`,
    `receptive_field` and `filter_images`.
    """

    is_random = False
    selects = False
    is_nonlinearity = False
    post_op: ClassVar[str | None] = None

    lr_scale: Amount = 1.0  # Multiplies the run's rate; 0 freezes.
    momentum: Proportion | None = None
    weight_decay: Amount | None = None
    bias_lr_scale: Amount | None = None
    bias_momentum: Proportion | None = None
    bias_weight_decay: Amount | None = None
    share: str | None = None  # The layer whose weights this one uses; the bias stays its own.

    def resized(self, height: int, width: int) -> Self:
        # The owner of shared weights may not be among the layers that inference needs.
        return replace(self, share=None)

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return [(key, self.kind) for key in sources[0]]

    def grad_density(self, shapes: list[Shape], output_density: float) -> float:
        return 1.0

    def weight_tensor(
        self, role: Role, shape: tuple[int, ...], start: float, spread: float
    ) -> TensorSpec:
        """A tensor that learns by the layer's settings."""
        return TensorSpec(
            role,
            shape,
            start,
            spread,
            lr_scale=self.lr_scale,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            shared_from=self.share or None,
        )

    def bias_tensor(self, units: int, start: float, spread: float) -> TensorSpec:
        decay = self.weight_decay if self.bias_weight_decay is None else self.bias_weight_decay
        return TensorSpec(
            "bias",
            (units,),
            start,
            spread,
            lr_scale=self.lr_scale if self.bias_lr_scale is None else self.bias_lr_scale,
            momentum=self.momentum if self.bias_momentum is None else self.bias_momentum,
            weight_decay=decay,
        )
