"""The pretrained network that turns a table's texts into vectors.

It is part of the preprocessing, so the model's own graph sees only the vectors. This folder runs
no network: whoever has an engine gives the encoder a function that does.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec
import numpy as np

from mptrain.data.tokenizer import TextInput


class Encode(Protocol):
    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Texts × width of float32."""

    def close(self) -> None:
        """Frees its engine, until that is next needed."""


@dataclass
class Loaded:
    """What an encoder has besides its description."""

    tensors: Mapping[str, np.ndarray] = field(default_factory=dict)
    encode: Encode | None = None
    encode_for_training: Encode | None = None  # It may be less exact.

    def close(self) -> None:
        for encode in filter(None, (self.encode, self.encode_for_training)):
            encode.close()


class TextEncoder(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    name: str
    licence: str | None
    input: TextInput
    layers: dict[str, dict[str, Any]]  # As a model file has its own, from token ids to a vector.

    @functools.cached_property
    def loaded(self) -> Loaded:
        return Loaded()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the weights, but no engine."""
        return _copy, (msgspec.structs.astuple(self), dict(self.loaded.tensors))

    def vectors(self, texts: Sequence[str], training: bool = False) -> np.ndarray:
        """Texts × width of float32."""
        encode = self.loaded.encode_for_training if training else self.loaded.encode
        assert encode
        return encode(texts)


def _copy(fields: tuple[Any, ...], tensors: dict[str, np.ndarray]) -> TextEncoder:
    encoder = TextEncoder(*fields)
    encoder.loaded.tensors = tensors
    return encoder
