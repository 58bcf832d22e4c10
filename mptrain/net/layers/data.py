"""The layer through which samples enter."""

from collections.abc import Mapping
from typing import Literal, Self

from mptrain.errors import InputError
from mptrain.net.layers.base import (
    SAME_PIXEL,
    Count,
    Layer,
    Margin,
    ReceptiveField,
    Shape,
    Side,
    Stateless,
)
from mptrain.net.layers.tensors import TensorSpec


class Data(Stateless, frozen=True, kw_only=True, tag="data"):
    """One array of the data set, whose samples have `shape`.

    Bytes are divided by 255 and floats are used as they are. An int32 array holds class numbers:
    `shape` is then 1×1×classes, and the values are one-hot.

    Next come `(value − mean) / deviation` and a window of `crop`×`crop` pixels (or the whole
    size) that may overhang by `shift`, with zeros outside; `flip` mirrors the window left to
    right. Training draws the window and the mirroring (`rng.augmentation`), the same for every
    data layer; otherwise a `rng.EvalCrop` chooses them. If the flips `alternate`, training mirrors
    the samples at odd positions of the run, and orders each epoch to suit (`order.alternating`).
    """

    arity = (0, 0)

    array: str = "x"
    shape: tuple[Count, Count, Count] | None = None  # None until the data is known.
    normalize: Literal["none", "mean", "standard"] = "none"
    crop: Side | None = None
    shift: Margin = 0
    flip: bool = False
    alternate: bool = False

    @property
    def source(self) -> Shape:
        if self.shape is None:
            raise InputError(f"the data has no array named {self.array!r}")
        return Shape(*self.shape)

    def output_shape(self, shapes: list[Shape]) -> Shape:
        height, width, channels = self.source
        if max(self.crop or 0, self.shift + 1) > min(height, width):
            raise InputError(f"the crop or the shift is too large for images of {self.source}")
        if self.alternate and not self.flip:
            raise InputError("alternate needs flip")
        return Shape(self.crop or height, self.crop or width, channels)

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        """The statistics: a C×H×W image for `mean`, and two C×1×1 arrays for `standard`."""
        height, width, channels = self.source
        if self.normalize == "mean":
            return {"mean": TensorSpec("input_statistic", (channels, height, width))}
        if self.normalize == "standard":
            return {
                "mean": TensorSpec("input_statistic", (channels, 1, 1)),
                "deviation": TensorSpec("input_statistic", (channels, 1, 1), 1.0),
            }
        return {}

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        """One pixel, if the array can change its size: only `x` can, without a mean image."""
        return None if self.normalize == "mean" or self.array != "x" else SAME_PIXEL

    def resized(self, height: int, width: int) -> Self:
        return type(self)(shape=(height, width, self.source.channels), normalize=self.normalize)


def data_layers(layers: Mapping[str, Layer]) -> dict[str, Data]:
    return {name: layer for name, layer in layers.items() if isinstance(layer, Data)}
