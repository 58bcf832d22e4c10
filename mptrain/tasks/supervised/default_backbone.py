"""Gives a classifier of photographs a pretrained backbone, unless the user has chosen otherwise."""

import itertools
from pathlib import Path
from typing import Any

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import is_photos, reader_of
from mptrain.errors import InputError
from mptrain.net.backbones import hub
from mptrain.net.backbones.families import open_photo_backbone
from mptrain.net.model import read_model
from mptrain.runtime.progress import silence
from mptrain.settings.settings import Settings

# Images of one size with a shorter side up to this are learnt from nothing.
MAX_SMALL_SIDE = 128
# Without a backbone, photos of mixed sizes are brought to a square of at most this side.
MAX_PLAIN_SIDE = 96
MAX_MEASURED = 200
# Each of these says what the network is, or what it is given.
OWN_CHOICES = ("net", "layers", "preset", "shape", "patch", "signals", "loss")
# Each of these only works for a network that learns from nothing.
FROM_NOTHING = ("first_size", "restart_above", "restart_margin")


def photo_defaults(settings: Settings, read_options: ReadOptions) -> dict[str, Any]:
    """The backbone for photos that are large or of mixed sizes, or else a size for mixed ones."""
    source = settings.data.data
    is_open = not (settings.network.backbone or settings.chosen.keys() & OWN_CHOICES)
    if not (is_open and source and is_photos(source)):
        return {}
    # It loads Pillow, which most runs never need.
    from mptrain.data.images.folders import classified_images

    try:
        with silence():
            read_options = reader_of(source, read_options).prepare(source, read_options)
            images = classified_images(Path(source), read_options)
        if images is None:
            return {}
        first = next(images.shapes(), None)
        takes_backbone = _takes_backbone(settings)
        is_large = first is not None and min(first[:2]) > MAX_SMALL_SIDE
        if not (takes_backbone and is_large) and images.have_one_size(Path(source)):
            return {}
    except InputError:
        return {}  # The run refuses such data when it reads it.
    if takes_backbone:
        return {"backbone": hub.DEFAULT, "stream": True}
    if settings.network.init_from:
        return {}
    sides = sorted(min(shape[:2]) for shape in itertools.islice(images.shapes(), MAX_MEASURED))
    side = min(MAX_PLAIN_SIDE, sides[len(sides) // 2])
    return {"shape": f"{side}x{side}"}


def _takes_backbone(settings: Settings) -> bool:
    """Whether the default backbone goes with all that the user has chosen."""
    network = settings.network
    is_scaled = network.normalize not in (None, "standard")
    if is_scaled or settings.chosen.keys() & {"backbone", *FROM_NOTHING}:
        return False
    if not network.init_from:
        return True
    earlier = read_model(network.init_from).backbone
    return earlier is not None and earlier.name == hub.DEFAULT


def fetch_default() -> None:
    """Downloads the default backbone, unless it is in the cache."""
    try:
        open_photo_backbone(hub.DEFAULT)
    except InputError as error:
        cause = str(error).removesuffix(f". {hub.LOCAL_ADVICE}")
        raise InputError(
            f"{cause}. Such photos get that pretrained network by default: give --backbone none "
            "to learn from nothing, or --backbone with a folder that has a copy"
        ) from None
