"""Finds the families of backbones, and opens a backbone with the one that it belongs to."""

import inspect
import os
from pathlib import Path
from typing import Any

from mptrain.errors import InputError
from mptrain.net.backbones import hub
from mptrain.net.backbones.base import Backbone, PhotoBackbone
from mptrain.net.backbones.checkpoint import Config, read_checkpoint, read_config
from mptrain.net.layers.discovery import modules_of

# The keys under which timm and transformers name a network.
ARCHITECTURE_KEYS = ("architecture", "model_type")


def families() -> list[type[Backbone[Any]]]:
    """Every complete subclass of `Backbone` that a module of this package defines."""
    return [
        value
        for module in modules_of("mptrain.net.backbones")
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Backbone)
        and value.__module__ == module.__name__
        and not inspect.isabstract(value)
    ]


def open_backbone(name: str, finetune: bool = False) -> Backbone[Any]:
    """The backbone of a name on the Hub, a safetensors file, or a folder like the Hub's."""
    if hub.is_hub_name(name):
        weights = hub.download(name, lambda config: _files_for(config, name))
    else:
        weights = hub.local_weights(name)
        name = Path(name).name
    checkpoint = read_checkpoint(weights, name)
    if _architecture(checkpoint.config):
        return _family_of(checkpoint.config, name)(checkpoint, finetune)
    for family in families():
        if family.signature in checkpoint.shapes:
            return family(checkpoint, finetune)
    raise _unsupported(f"{name} has the tensors of an unknown network")


def open_photo_backbone(name: str, finetune: bool = False) -> PhotoBackbone:
    """The same, for a task on photos."""
    backbone = open_backbone(name, finetune)
    if not isinstance(backbone, PhotoBackbone):
        raise InputError(
            f"--backbone {backbone.origin.name} reads the texts of a table with a --target. "
            f"For photos, give one such as {hub.DEFAULT}"
        )
    return backbone


def local_files(backbone: str | None) -> list[Path]:
    """Every file that reading it may open, with the weights first. A name on the Hub has none."""
    if not backbone or backbone == hub.NONE or hub.is_hub_name(backbone):
        return []
    weights = hub.weights_path(backbone)
    if weights.name != hub.WEIGHTS:
        return [weights]
    names = [hub.CONFIG, hub.CARD, *(file for family in families() for file in family.files)]
    beside = (weights.parent / name for name in dict.fromkeys(names))
    return [weights, *filter(os.path.isfile, beside)]


def _files_for(path: Path, name: str) -> tuple[str, ...]:
    """The family's further files. Nobody should wait for weights whose config is then refused."""
    config = read_config(path, name)
    family = _family_of(config, name)
    family.check_config(config, name)
    return family.files


def _architecture(config: Config) -> str | None:
    return next((str(config[key]) for key in ARCHITECTURE_KEYS if config.get(key)), None)


def _family_of(config: Config, name: str) -> type[Backbone[Any]]:
    for family in families():
        if family.matches(config):
            return family
    if architecture := _architecture(config):
        raise _unsupported(f"{name} is a {architecture[:60]!r}")
    raise _unsupported(f"the {hub.CONFIG} of {name} names no architecture")


def _unsupported(cause: str) -> InputError:
    *first, last = (family.description for family in families())
    descriptions = " and ".join(filter(None, [", ".join(first), last]))
    return InputError(f"{cause}: only {descriptions} are read")
