"""--backbone on a table: the pretrained network that encodes its text columns."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.data.tables.raw import listed
from mptrain.data.tokenizer import TextInput
from mptrain.errors import InputError
from mptrain.inference.encoding import TextEncoding
from mptrain.net.backbones.families import open_backbone
from mptrain.net.backbones.hub import TEXT_EXAMPLE
from mptrain.net.graph import Graph, encode_layers
from mptrain.net.model import read_model
from mptrain.settings.settings import Settings

# A table with up to so many rows gets the hint to try a backbone.
FEW_ROWS = 20_000

log = logging.getLogger("mptrain")


def open_encoder(name: str) -> TextEncoder:
    """The encoder of a name on the Hub or of a folder. Its tensors are read when needed."""
    backbone = open_backbone(name)
    if not isinstance(backbone.input, TextInput):
        raise InputError(
            f"--backbone {backbone.origin.name} reads photos. "
            f"For the texts of a table, give one such as {TEXT_EXAMPLE}"
        )
    origin = backbone.origin
    encoder = TextEncoder(
        origin.name, origin.licence, backbone.input, encode_layers(backbone.layers)
    )
    encoder.loaded.tensors = backbone.tensors(Graph(backbone.layers))
    return encoder


def _encoder_of_run(settings: Settings) -> TextEncoder | None:
    """A resumed run's own encoder, or else that of --backbone or of --init-from."""
    network = settings.network
    checkpoint = Path(settings.output.out or "", "last.safetensors")
    may_have_one = network.backbone or network.init_from
    if may_have_one and settings.output.resume and checkpoint.exists():
        return read_model(checkpoint).encoder
    earlier = read_model(network.init_from).encoder if network.init_from else None
    if not network.backbone:
        return earlier
    encoder = open_encoder(network.backbone)
    if earlier and not _gives_the_same(encoder, earlier):
        raise InputError(
            f"--init-from: {network.init_from} learnt on another backbone, {earlier.name}: "
            "leave out --backbone to keep that one"
        )
    return earlier or encoder


def _gives_the_same(one: TextEncoder, other: TextEncoder) -> bool:
    tensors = one.loaded.tensors
    theirs = other.loaded.tensors
    if one.input != other.input or tensors.keys() != theirs.keys():
        return False
    return all(np.array_equal(tensors[name], theirs[name]) for name in tensors)


@contextmanager
def running_encoder(settings: Settings) -> Iterator[TextEncoder | None]:
    """The run's encoder, ready to encode. Its engines are freed when the data has been read.

    Only the training rows may be encoded in 8 bits, so that --val and --test score what `predict`
    will give.
    """
    encoder = _encoder_of_run(settings)
    if encoder is None:
        yield None
        return
    exact = TextEncoding(encoder, replace(settings.machine, int8=False), is_cached=True)
    quick = TextEncoding(encoder, settings.machine, is_cached=True)
    encoder.loaded.encode = exact
    encoder.loaded.encode_for_training = quick if settings.machine.int8 else exact
    with closing(exact), closing(quick):
        yield encoder


def suggest_encoder(data: Dataset) -> None:
    """Logs a hint if a few texts are about to be learnt from nothing."""
    table = data.preprocessing.table
    assert table
    texts = [column.name for column in table.columns if column.kind == "text"]
    if texts and not table.encoder and len(data) <= FEW_ROWS:
        log.info(
            f"with so few rows, a pretrained network may read {listed(texts)} better: "
            f"try --backbone {TEXT_EXAMPLE}"
        )
