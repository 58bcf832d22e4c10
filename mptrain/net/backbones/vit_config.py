"""The settings of a vision transformer and of its photos, with the defaults of `transformers`."""

from typing import Annotated, Any, ClassVar, TypeVar

import msgspec

from mptrain.errors import InputError
from mptrain.net.backbones.checkpoint import Config
from mptrain.net.layers.base import Count, Positive, Real, Side
from mptrain.net.layers.windows import Sides, pair

PREPROCESSOR = "preprocessor_config.json"
# Settings that change the arithmetic or name code of the publisher's, with the values at which
# they do not. Any other that `transformers` heeds shows in the tensors' shapes.
PLAIN: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("gelu", "gelu_python"),
    "num_channels": (3,),
    "use_swiglu_ffn": (False,),
    "num_register_tokens": (0,),
    "position_embedding_type": ("absolute",),
    "pruned_heads": ({},),
    "quantization_config": (),
    "auto_map": (),
}

# A union of a bounded number with a tuple of fixed length crashes msgspec 0.23.
_THREE = msgspec.Meta(min_length=3, max_length=3)
Colours = tuple[float, ...]
Settings = TypeVar("Settings", bound=msgspec.Struct)


def converted(config: Config, kind: type[Settings], name: str) -> Settings:
    """The settings of that kind. Any that mptrain would not follow exactly are refused."""
    for key, plain in PLAIN.items():
        if config.get(key) is not None and config[key] not in plain:
            raise InputError(f"{name} has {key} set to {config[key]!r:.60}, which is not supported")
    try:
        return msgspec.convert(config, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"cannot follow the config of {name}: {error}") from None


class VitConfig(msgspec.Struct, frozen=True):
    """A `config.json`."""

    # The statistics of the photos, if no preprocessor gives them.
    usual_mean: ClassVar[Colours] = (0.5, 0.5, 0.5)
    usual_deviation: ClassVar[Colours] = (0.5, 0.5, 0.5)

    hidden_size: Count = 768
    num_hidden_layers: Annotated[int, msgspec.Meta(ge=1, le=200)] = 12
    num_attention_heads: Count = 12
    intermediate_size: Count = 3072
    layer_norm_eps: Positive = 1e-12
    image_size: Sides = 224
    patch_size: Sides = 16
    qkv_bias: bool = True

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("its hidden_size is no multiple of its num_attention_heads")
        if len(set(pair(self.patch_size))) > 1:
            raise ValueError("its patch_size is not square")
        if not all(self.grid):
            raise ValueError("its image_size is less than its patch_size")

    @property
    def patch(self) -> int:
        return pair(self.patch_size)[0]

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of the patches whose positions are stored."""
        height, width = pair(self.image_size)
        return height // self.patch, width // self.patch

    @property
    def units(self) -> int:
        """The width of a block's hidden layer."""
        return self.intermediate_size

    @property
    def usual_size(self) -> tuple[int, int]:
        """The size of the photos, if no preprocessor gives it."""
        return pair(self.image_size)


class _Size(msgspec.Struct, frozen=True):
    height: Side | None = None
    width: Side | None = None
    shortest_edge: Side | None = None


class Preprocessor(msgspec.Struct, frozen=True):
    """A `preprocessor_config.json`, as far as it says what the network is given."""

    size: Sides | _Size | None = None
    crop_size: Sides | _Size | None = None
    do_center_crop: bool | None = True
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    do_normalize: bool = True
    image_mean: Real | Annotated[tuple[Real, ...], _THREE] | None = None
    image_std: Positive | Annotated[tuple[Positive, ...], _THREE] | None = None

    @property
    def sides(self) -> tuple[int, int] | None:
        """The height and width that it brings photos to, if it says."""
        size = (self.crop_size if self.do_center_crop else None) or self.size
        if not isinstance(size, _Size):
            return pair(size) if size else None
        if size.height and size.width:
            return size.height, size.width
        return pair(size.shortest_edge) if size.shortest_edge else None

    def statistics(self, config: VitConfig) -> tuple[Colours, Colours]:
        """The mean and the deviation that do the same to pixels from 0 to 1."""
        mean = config.usual_mean if self.image_mean is None else self.image_mean
        deviation = self.image_std or config.usual_deviation
        if not self.do_normalize:
            mean, deviation = 0.0, 1.0
        white = 255 * (self.rescale_factor if self.do_rescale else 1.0)
        return _colours(mean, white), _colours(deviation, white)


def _colours(values: float | Colours, white: float) -> Colours:
    each = values if isinstance(values, tuple) else (values,) * 3
    return tuple(value / white for value in each)
