"""Layers that rescale values and keep the shape."""

from fractions import Fraction
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from mptrain.net.layers.base import (
    SAME_PIXEL,
    Amount,
    Key,
    Pointwise,
    Positive,
    Proportion,
    ReceptiveField,
    Shape,
    Trainable,
)
from mptrain.net.layers.tensors import TensorSpec


class BatchNorm(Trainable, frozen=True, kw_only=True, tag="batchnorm"):
    """`nn.BatchNorm2d`, with `average_rate` for its `momentum`.

    It uses its running statistics, and leaves them alone, when it is frozen or when the
    minibatch gives it only one value per channel.
    """

    is_affine = False
    accepts_post_op = True
    post_op = "batchnorm"

    eps: Positive = 1e-5
    average_rate: Annotated[float, Meta(ge=0, le=1)] = 0.1

    def output_shape(self, shapes: list[Shape]) -> Shape:
        return shapes[0]

    def macs(self, shapes: list[Shape]) -> int:
        return shapes[0].size

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return SAME_PIXEL

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        return None

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        channels = shapes[0].channels
        return {
            "weight": self.weight_tensor("scale", (channels,), 1.0, 0.0),
            "bias": self.bias_tensor(channels, 0.0, 0.0),
            "running_mean": TensorSpec("statistic", (channels,)),
            "running_var": TensorSpec("statistic", (channels,), 1.0),
        }


class Lrn(Pointwise, frozen=True, kw_only=True, tag="lrn"):
    """x / (k + alpha/n · Σx²)^beta, over n = size channels or n = size² pixels of one channel.

    The window starts size//2 before x, and what falls outside counts as zero.
    """

    positional = ("size",)

    size: Annotated[int, Meta(ge=1, le=255)] = 5
    mode: Literal["across", "within"] = "across"
    alpha: Amount = 1e-4
    beta: Amount = 0.75
    k: Positive = 1.0

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        if self.mode == "within":
            return ReceptiveField(Fraction(1), self.size // 2)
        return SAME_PIXEL


class Dropout(Pointwise, frozen=True, kw_only=True, tag="dropout"):
    """`nn.Dropout`: training zeroes a share `p` of the values (`rng.kept`), and scales the rest."""

    positional = ("p",)
    is_random = True
    selects = True

    p: Proportion = 0.5

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return sources[0]


class Softmax(Pointwise, frozen=True, kw_only=True, tag="softmax"):
    """The softmax across the channels of each pixel."""
