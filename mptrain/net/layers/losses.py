"""Losses compare a prediction, their first input, with a target of the same shape.

Each gives a loss and an error per sample. The target may be an inner layer: the gradient then
flows into it too, if anything below it learns.

A third input holds the members of an ensemble. Training then scores those in place of the
prediction, so that each learns on its own: the loss is their mean, and the error the first one's.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from mptrain.errors import InputError
from mptrain.net.layers.base import (
    Amount,
    Count,
    Layer,
    Margin,
    Proportion,
    Real,
    ReceptiveField,
    Shape,
    Stateless,
)


class Loss(Stateless, frozen=True, kw_only=True):
    """A loss layer. A network's loss is the sum of these, each times its `coefficient`.

    A kind states everything in LOSS_DECLARATIONS.
    """

    arity = (2, 3)
    # Whether people are shown the root of the samples' mean error.
    reports_rmse: ClassVar[bool]
    # The function that the loss applies to its first input, which predictions need as well.
    link: ClassVar[Literal["softmax", "sigmoid", "exp"] | None]
    # How the data's targets must be read; None leaves that to the data.
    target_kind: ClassVar[Literal["classes", "numbers"] | None]

    coefficient: Real = 1.0

    @property
    def prediction(self) -> str:
        return self.inputs[0]

    @property
    def target(self) -> str:
        return self.inputs[1]

    def scored(self, training: bool) -> int:
        """The place among the inputs of what is compared with the target."""
        return 2 if training and len(self.inputs) > 2 else 0

    @property
    def ignored_border(self) -> int:
        """The number of pixels along each edge that count for nothing."""
        return 0

    @property
    def accepted_ranks(self) -> int:
        """The number of likeliest classes among which the true one counts as right."""
        return 1

    @property
    def weights_of_classes(self) -> tuple[float, ...]:
        """How much each class counts, unless all count alike."""
        return ()

    @property
    def best_quantile(self) -> float | None:
        """The quantile of the targets at which the loss is least, unless that is their mean."""
        return None

    @property
    def follows_error(self) -> bool:
        """Whether a lower loss goes with a lower error, so that the error can judge a model."""
        return False

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None

    def output_shape(self, shapes: list[Shape]) -> Shape:
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{self.prediction} gives {shapes[0]} values, "
                f"but its target {self.target} has {shapes[1]}"
            )
        if len(shapes) > 2 and shapes[2]._replace(width=1) != shapes[1]:
            raise InputError(
                f"its third input, {self.inputs[2]}, must be members that each give a vector "
                f"like {self.target}, not {shapes[2]}"
            )
        self.check(shapes[0])
        return Shape(1, 1, 1)

    def check(self, shape: Shape) -> None:
        """Raise InputError if the loss cannot take inputs of this shape."""


LOSS_DECLARATIONS = ("reports_rmse", "link", "target_kind")


def loss_layers(layers: Mapping[str, Layer]) -> dict[str, Loss]:
    return {name: layer for name, layer in layers.items() if isinstance(layer, Loss)}


class CrossEntropy(Loss, frozen=True, kw_only=True, tag="cross_entropy"):
    """`F.cross_entropy` of logits against class probabilities, such as one-hot labels.

    The true class is the target's first largest. The error is 1 if at least `top_k` classes beat
    it, by a larger logit or by an equal one and an earlier place.
    """

    reports_rmse = False
    link = "softmax"
    target_kind = "classes"

    smoothing: Proportion = 0.0
    top_k: Count = 1
    class_weights: tuple[Amount, ...] = ()

    @property
    def accepted_ranks(self) -> int:
        return self.top_k

    @property
    def weights_of_classes(self) -> tuple[float, ...]:
        return self.class_weights

    @property
    def follows_error(self) -> bool:
        return not self.class_weights

    def check(self, shape: Shape) -> None:
        if shape[:2] != (1, 1):
            raise InputError(f"it takes one value per class, not an image of {shape}")
        if len(self.class_weights) not in (0, shape.channels):
            raise InputError(f"{len(self.class_weights)} class weights for {shape} classes")


class BinaryCrossEntropy(Loss, frozen=True, kw_only=True, tag="binary_cross_entropy"):
    """`F.binary_cross_entropy_with_logits`, averaged over a sample's values.

    The error is the share of values where `logit > 0` and `target > ½` disagree.
    """

    reports_rmse = False
    link = "sigmoid"
    target_kind = "numbers"


class RegressionLoss(Loss, frozen=True, kw_only=True):
    """A loss that is a mean over a sample's values. The error is their mean squared error."""

    reports_rmse = True

    # A factor for each channel's loss, so that targets in different units can count alike.
    channel_weights: tuple[Amount, ...] = ()

    def unit_factor(self, mean: float, deviation: float) -> float:
        """The factor that frees the loss of a target with those statistics from its unit."""
        return 1 / deviation

    def made_relative(self, size: float) -> Self:
        """The loss for members whose errors grow with a target of that usual size."""
        return self

    def check(self, shape: Shape) -> None:
        if self.channel_weights and shape != (1, 1, len(self.channel_weights)):
            raise InputError(f"{len(self.channel_weights)} channel weights for {shape} values")


class SquaredError(RegressionLoss, frozen=True, kw_only=True, tag="squared_error"):
    """`F.mse_loss` without a `border` of pixels. The error is the same mean square.

    With `relative`, training scores positive predictions by the gamma deviance, times the square of
    that number. It is least at the mean too, but suits errors that grow with the target.
    """

    link = None
    target_kind = None

    border: Margin = 0
    relative: Amount = 0.0  # The size of target at which both losses are alike.

    @property
    def ignored_border(self) -> int:
        return self.border

    @property
    def follows_error(self) -> bool:
        return True

    def unit_factor(self, mean: float, deviation: float) -> float:
        return deviation**-2

    def made_relative(self, size: float) -> Self:
        return replace(self, relative=size)

    def check(self, shape: Shape) -> None:
        super().check(shape)
        if self.relative and self.border:
            raise InputError("relative and border cannot go together")
        if 2 * self.border >= min(shape[:2]):
            raise InputError(f"a border of {self.border} leaves nothing of {shape}")


class AbsoluteError(RegressionLoss, frozen=True, kw_only=True, tag="absolute_error"):
    """`F.l1_loss`, which is least at the median. With `gaps`, a NaN in the target costs nothing."""

    link = None
    target_kind = "numbers"

    gaps: bool = False

    @property
    def best_quantile(self) -> float | None:
        return 0.5


class Quantile(RegressionLoss, frozen=True, kw_only=True, tag="quantile"):
    """The pinball loss, which is least where the share `level` of the targets lie below."""

    positional = ("level",)
    link = None
    target_kind = "numbers"

    level: Annotated[float, Meta(gt=0, lt=1)] = 0.5

    @property
    def best_quantile(self) -> float | None:
        return self.level


class Poisson(RegressionLoss, frozen=True, kw_only=True, tag="poisson"):
    """Half the Poisson deviance of counts, from the logarithm of their expected value."""

    link = "exp"
    target_kind = "numbers"

    def unit_factor(self, mean: float, deviation: float) -> float:
        return 1 / mean
