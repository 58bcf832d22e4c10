"""The layer through which samples enter."""

from typing import Literal

from mptrain.errors import InputError
from mptrain.net.layers.base import Count, Layer, Margin, Shape, Side, TensorSpec


class Data(Layer, frozen=True, kw_only=True, tag="data"):
    """One array of the data set, whose samples have `shape`.

    Bytes are divided by 255 and floats are used as they are. An int32 array holds class numbers:
    `shape` is then 1×1×classes, and the values are one-hot.

    Next come `(value − mean) / deviation` and a window of `crop`×`crop` pixels (or the whole
    size) that may overhang by `shift`, with zeros outside; `flip` mirrors the window left to
    right. Training draws the window and the mirroring (`rng.augmentation`), the same for every
    data layer; otherwise a `rng.EvalCrop` chooses them.
    """

    arity = (0, 0)

    array: str = "x"
    shape: tuple[Count, Count, Count] | None = None  # None until the data is known.
    normalize: Literal["none", "mean", "standard"] = "none"
    crop: Side | None = None
    shift: Margin = 0
    flip: bool = False

    @property
    def source(self) -> Shape:
        if self.shape is None:
            raise InputError(f"the data has no array named {self.array!r}")
        return Shape(*self.shape)

    def output_shape(self, shapes: list[Shape]) -> Shape:
        height, width, channels = self.source
        if max(self.crop or 0, self.shift + 1) > min(height, width):
            raise InputError(f"the crop or the shift is too large for images of {self.source}")
        return Shape(self.crop or height, self.crop or width, channels)

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        """`mean` keeps the mean image, C×H×W; `standard` keeps two numbers a channel, C×1×1."""
        height, width, channels = self.source
        if self.normalize == "mean":
            return {"mean": TensorSpec((channels, height, width))}
        if self.normalize == "standard":
            return {
                "mean": TensorSpec((channels, 1, 1)),
                "deviation": TensorSpec((channels, 1, 1), 1.0),
            }
        return {}
