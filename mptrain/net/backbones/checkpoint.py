"""A pretrained network's weights, with what its publisher says of them."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import safetensors

from mptrain.errors import InputError
from mptrain.net.backbones import hub
from mptrain.net.layers.base import Positive, Real
from mptrain.net.model import Origin

# Variants such as ResNet-D and ResNeXt have other layers, some under the very same names.
ARCHITECTURES = re.compile(r"resnet(18|34|50|101|152)|wide_resnet(50|101)_2")
SUPPORTED = "only plain ResNets with timm's tensor names are read"
FLOAT_TYPES = ("F16", "F32", "F64")
_THREE = msgspec.Meta(min_length=3, max_length=3)


class InputStatistics(msgspec.Struct):
    """Of red, green and blue from 0 to 1. The defaults are ImageNet's."""

    mean: Annotated[tuple[Real, ...], _THREE] = (0.485, 0.456, 0.406)
    std: Annotated[tuple[Positive, ...], _THREE] = (0.229, 0.224, 0.225)


class _Config(msgspec.Struct):
    architecture: str | None = None
    pretrained_cfg: InputStatistics = msgspec.field(default_factory=InputStatistics)


class Checkpoint(NamedTuple):
    path: Path
    origin: Origin
    statistics: InputStatistics
    shapes: dict[str, tuple[int, ...]]

    def read(self, name: str) -> np.ndarray:
        with safetensors.safe_open(self.path, "np") as stored:
            kind = stored.get_slice(name).get_dtype()
            if kind not in FLOAT_TYPES:
                raise InputError(f"{self.origin.name} holds {kind} values: save it as float32")
            values = stored.get_tensor(name).astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise InputError(f"{name} in {self.origin.name} has a NaN or infinite value")
        return values


def open_checkpoint(backbone: str) -> Checkpoint:
    """From a name on the Hub, a safetensors file, or a folder like the Hub's."""
    if hub.is_hub_name(backbone):
        name = backbone
        # The config comes first, so that nobody waits for weights that are then refused.
        config = _read_config(hub.fetch(name, hub.CONFIG), name)
        if not config.architecture:
            raise InputError(f"{name} is not one of timm's models: {SUPPORTED}")
        if not hub.cached(name, hub.WEIGHTS):
            hub.fetch(name, hub.CARD, needed=False)
        card = hub.cached(name, hub.CARD)
        path = hub.fetch(name, hub.WEIGHTS)
        assert path
    else:
        path = hub.local_weights(backbone)
        name = Path(backbone).name
        # Beside a file of another name, these two may well be about something else.
        in_snapshot = path.name == hub.WEIGHTS
        config = _read_config(path.with_name(hub.CONFIG) if in_snapshot else None, name)
        card = path.with_name(hub.CARD) if in_snapshot else None
    try:
        with safetensors.safe_open(path, "np") as stored:
            keys = stored.keys()
            shapes = {key: tuple(stored.get_slice(key).get_shape()) for key in keys}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged or not a safetensors file ({error})") from None
    return Checkpoint(path, Origin(name, _licence(card)), config.pretrained_cfg, shapes)


def _read_config(path: Path | None, name: str) -> _Config:
    if not path or not path.is_file():
        return _Config()
    try:
        config = msgspec.json.decode(path.read_bytes(), type=_Config)
    except msgspec.MsgspecError as error:
        raise InputError(f"cannot read the {hub.CONFIG} of {name}: {error}") from None
    if config.architecture and not ARCHITECTURES.fullmatch(config.architecture):
        raise InputError(f"{name} is a {config.architecture[:60]!r}: {SUPPORTED}")
    return config


def _licence(card: Path | None) -> str | None:
    """From the front matter of a model card."""
    if not card or not card.is_file():
        return None
    text = card.read_text("utf-8-sig", errors="replace")
    match = re.search(r"^license: *['\"]?([\w.+-]+)", text, re.MULTILINE)
    return match[1] if match else None
