"""A pretrained network's weights, with what its publisher says of them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import safetensors

from mptrain.errors import InputError
from mptrain.net.backbones import hub
from mptrain.net.model import Origin

Config = Mapping[str, Any]
FLOAT_TYPES = ("F16", "F32", "F64")


class Checkpoint(NamedTuple):
    path: Path
    origin: Origin
    config: Config  # Empty if the weights came alone.
    shapes: dict[str, tuple[int, ...]]

    def read(self, name: str) -> np.ndarray:
        """One tensor, as finite float32 values."""
        with safetensors.safe_open(self.path, "np") as stored:
            kind = stored.get_slice(name).get_dtype()
            if kind not in FLOAT_TYPES:
                raise InputError(f"{self.origin.name} holds {kind} values: save it as float32")
            values = stored.get_tensor(name).astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise InputError(f"{name} in {self.origin.name} has a NaN or infinite value")
        return values


def read_checkpoint(weights: Path, name: str) -> Checkpoint:
    """The shapes in a safetensors file, with the config and the licence that lie beside it."""
    try:
        with safetensors.safe_open(weights, "np") as stored:
            keys = stored.keys()
            shapes = {key: tuple(stored.get_slice(key).get_shape()) for key in keys}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{weights} is damaged or not a safetensors file ({error})") from None
    # Beside a file of another name, a config and a card may well be about something else.
    if weights.name != hub.WEIGHTS:
        return Checkpoint(weights, Origin(name), {}, shapes)
    origin = Origin(name, _licence(weights.with_name(hub.CARD)))
    return Checkpoint(weights, origin, read_config(weights.with_name(hub.CONFIG), name), shapes)


def read_config(path: Path, name: str) -> Config:
    """The contents of a `config.json`, which are empty if there is no such file."""
    if not path.is_file():
        return {}
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except msgspec.MsgspecError as error:
        raise InputError(f"cannot read the {hub.CONFIG} of {name}: {error}") from None


def _licence(card: Path) -> str | None:
    """The licence in a model card's front matter. The Hub lists an unusual one as `other`."""
    if not card.is_file():
        return None
    text = card.read_text("utf-8-sig", errors="replace")
    licence = _card_field(text, "license")
    if licence == "other":
        return _card_field(text, "license_name") or licence
    return licence


def _card_field(card: str, key: str) -> str | None:
    """A one-word value of YAML, or the first of a list."""
    match = re.search(rf"^{key}:(?:\s*\n\s*-)?[ \[]*['\"]?([\w.+-]+)", card, re.MULTILINE)
    return match[1] if match else None
