"""The backbone contract: what every family of pretrained networks declares about itself."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from mptrain.net.backbones.checkpoint import Checkpoint, Config
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer
from mptrain.net.model import Origin

# The name of every backbone's data layer.
INPUT = "input"


class ImageInput(NamedTuple):
    """The photos that a backbone expects."""

    size: tuple[int, int]  # The height and width that suit it, unless the user chooses others.
    mean: tuple[float, ...]  # Of red, green and blue, each from 0 to 1.
    deviation: tuple[float, ...]


class Backbone(ABC):
    """A pretrained network as layers and tensors. A subclass in this package is a family.

    A family's constructor sets `input`, `layers` and `strides`. It raises InputError for a
    checkpoint whose features it would not reproduce.
    """

    # What the family reads, for the message that refuses something else.
    description: ClassVar[str]
    # The name of a tensor by which its weights are known when they come without a config.
    signature: ClassVar[str]

    # What it reads. A family that reads something else than photos adds its own type here.
    input: ImageInput
    # In running order, from the data layer `INPUT`. Stored models keep these names.
    layers: dict[str, Layer]
    # The layers that a head may read, from fine to coarse, each with the pixels of the input
    # from one of its positions to the next. The last of them is the last of `layers`.
    strides: dict[str, int]

    def __init__(self, checkpoint: Checkpoint, finetune: bool) -> None:
        self.checkpoint = checkpoint
        self.finetune = finetune  # Whether some of its layers learn.

    @classmethod
    @abstractmethod
    def matches(cls, config: Config) -> bool:
        """Whether a `config.json` describes a network of this family."""

    @abstractmethod
    def tensors(self, graph: Graph) -> dict[str, np.ndarray]:
        """The pretrained values of those of its layers that the graph has."""

    @property
    def origin(self) -> Origin:
        """Its name and licence."""
        return self.checkpoint.origin

    def feature_layer(self, stride: int) -> str:
        """The last feature layer whose stride is nearest to that one, by ratio."""

        def ratio(name: str) -> float:
            own = self.strides[name]
            return max(own, stride) / min(own, stride)

        return min(reversed(self.strides), key=ratio)
