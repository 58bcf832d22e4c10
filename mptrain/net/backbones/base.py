"""The backbone contract: what every family of pretrained networks declares about itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from mptrain.net.backbones.checkpoint import Checkpoint, Config
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer, Shape
from mptrain.net.model import Origin
from mptrain.net.notation import parse_net

# The name of every backbone's data layer.
INPUT = "input"
# The name of the layer that gives a photo's vector.
VECTOR = "features"

Input = TypeVar("Input")


class ImageInput(NamedTuple):
    """The photos that a backbone expects."""

    size: tuple[int, int]  # The height and width that suit it, unless the user chooses others.
    mean: tuple[float, ...]  # Of red, green and blue, each from 0 to 1.
    deviation: tuple[float, ...]


class Backbone(ABC, Generic[Input]):
    """A pretrained network as layers and tensors. A subclass in this package is a family.

    A family's constructor sets `input` and `layers`. It raises InputError for a checkpoint whose
    features it would not reproduce.
    """

    # What the family reads, for the message that refuses something else.
    description: ClassVar[str]
    # The name of a tensor by which its weights are known when they come without a config.
    signature: ClassVar[str]
    # The files that it reads if they lie beside the weights, besides the config and the card.
    files: ClassVar[tuple[str, ...]] = ()

    # What it reads.
    input: Input
    # In running order, from the data layer `INPUT`. Stored models keep these names.
    layers: dict[str, Layer]

    def __init__(self, checkpoint: Checkpoint, finetune: bool) -> None:
        self.checkpoint = checkpoint
        self.finetune = finetune  # Whether some of its layers learn.

    @classmethod
    @abstractmethod
    def matches(cls, config: Config) -> bool:
        """Whether a `config.json` describes a network of this family."""

    @classmethod
    def check_config(cls, config: Config, name: str) -> None:
        """Refuses what a matching config alone shows to be unreadable, before any download."""

    @abstractmethod
    def tensors(self, graph: Graph) -> Mapping[str, np.ndarray]:
        """The pretrained values of those of its layers that the graph has."""

    @property
    def origin(self) -> Origin:
        """Its name and licence."""
        return self.checkpoint.origin


class PhotoBackbone(Backbone[ImageInput]):
    """A backbone that reads photos. Its constructor also sets `strides`."""

    # The `--net` text that makes one vector of a photo, in a layer named `VECTOR`.
    vector_net: ClassVar[str] = f"avgpool:name={VECTOR}"

    # Whether all its maps have one stride, and most of its work can be done in 8 bits.
    is_transformer: ClassVar[bool] = False

    # If it is set, the maps cover only photos whose sides are multiples of it.
    side_unit: int | None = None
    # The maps that a head may read, from fine to coarse, each with the pixels of the input from
    # one of its positions to the next. The last of them is the last of `layers`.
    strides: dict[str, int]

    def layers_for(self, photos: Shape) -> dict[str, Layer]:
        """Its layers for photos of that shape. Their names are those of `layers`."""
        return self.layers

    def below(self, head: dict[str, Layer], photos: Shape) -> dict[str, Layer]:
        """Those of its layers that the head reads, and then the head."""
        body = self.layers_for(photos)
        needed = {source for layer in head.values() for source in layer.inputs}
        if not next(iter(head.values())).inputs:
            needed.add(next(reversed(body)))
        for name in reversed(body):
            if name in needed:
                needed.update(body[name].inputs)
        return {name: layer for name, layer in body.items() if name in needed} | head

    def encoder(self, photos: Shape) -> Graph:
        """The network whose output is the vector of a photo of that shape."""
        layers = self.below(parse_net(self.vector_net), photos)
        layers[INPUT] = replace(layers[INPUT], shape=tuple(photos))
        return Graph(layers)

    def with_input(
        self, tensors: dict[str, np.ndarray], stem: str, graph: Graph
    ) -> dict[str, np.ndarray]:
        """The tensors with those of the data layer, which the convolution `stem` reads.

        For grey photos, the stem gives from one channel what it would from three equal ones.
        """
        means = np.array(self.input.mean, np.float32)[:, None, None]
        deviations = np.array(self.input.deviation, np.float32)[:, None, None]
        if graph.shapes[INPUT].channels == 3:
            return tensors | {f"{INPUT}.mean": means, f"{INPUT}.deviation": deviations}
        mean = means.mean(0, keepdims=True)
        deviation = deviations.mean(0, keepdims=True)
        weight = tensors[f"{stem}.weight"]
        shift = (weight * (mean - means) / deviations).sum((1, 2, 3))
        return tensors | {
            f"{stem}.bias": tensors[f"{stem}.bias"] + shift,
            f"{stem}.weight": (weight * deviation / deviations).sum(1, keepdims=True),
            f"{INPUT}.mean": mean,
            f"{INPUT}.deviation": deviation,
        }

    def feature_layer(self, stride: int) -> str:
        """The last feature layer whose stride is nearest to that one, by ratio."""

        def ratio(name: str) -> float:
            own = self.strides[name]
            return max(own, stride) / min(own, stride)

        return min(reversed(self.strides), key=ratio)
