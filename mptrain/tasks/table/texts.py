"""--backbone on a table: the pretrained network that encodes its text columns."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.paths import name_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.data.tables.raw import listed
from mptrain.data.tokenizer import TextInput
from mptrain.errors import InputError
from mptrain.inference.encoding import TextEncoding
from mptrain.net.backbones.families import open_backbone
from mptrain.net.backbones.hub import TEXT_EXAMPLE
from mptrain.net.graph import Graph, encode_layers
from mptrain.settings.settings import Settings
from mptrain.training.inputs import Inputs, Sources, load_inputs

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


def _encoder_of_run(settings: Settings, read_options: ReadOptions) -> TextEncoder | None:
    """A resumed run's own encoder, or else that of --backbone or of --init-from."""
    network = settings.network
    earlier = read_options.earlier.encoder if read_options.earlier else None
    if read_options.resumes or not network.backbone:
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


def with_text_defaults(settings: Settings) -> Settings:
    """The settings with the defaults of a run on an encoder. Refuses what cannot apply."""
    network = settings.network
    if not network.backbone:
        return settings
    if network.finetune:
        raise InputError("--finetune is for photos: the backbone of a table's texts stays frozen")
    if settings.table.features == "plain":
        raise InputError("--backbone needs --features rich: plain features have no texts")
    return settings.with_defaults({"features": "rich", "int8": True})


def read_with_encoder(settings: Settings, read_options: ReadOptions, sources: Sources) -> Inputs:
    """The table's parts, with their texts encoded if the run has an encoder.

    Only the training rows may be encoded in 8 bits, so that --val and --test score what `predict`
    will give.
    """
    encoder = _encoder_of_run(settings, read_options) if read_options.features == "rich" else None
    if encoder is None:
        return load_inputs(settings.data, read_options, sources)
    exact = TextEncoding(encoder, replace(settings.machine, int8=False), read_options.cached)
    quick = TextEncoding(encoder, settings.machine, read_options.cached)
    encoder.loaded.encode = exact
    encoder.loaded.encode_for_training = quick if settings.machine.int8 else exact
    log.info(f"encoding texts with {encoder.name}")
    with closing(encoder.loaded):
        inputs = load_inputs(settings.data, replace(read_options, encoder=encoder), sources)
    table = inputs.train.preprocessing.table
    if settings.network.backbone and not (table and table.encoder):
        raise InputError(
            f"{name_of(sources['data'])} has no column of texts for --backbone: name one in --text"
        )
    return inputs


@contextmanager
def texts_in_training(data: Dataset) -> Iterator[None]:
    """Frees the encoder after a fit. Without one, it logs the hint for a table with few texts."""
    table = data.preprocessing.table
    assert table
    if table.encoder:
        with closing(table.encoder.loaded):
            yield
        return
    texts = [column.name for column in table.columns if column.kind == "text"]
    if texts and len(data) <= FEW_ROWS:
        log.info(
            f"with so few rows, a pretrained network may read {listed(texts)} better: "
            f"try --backbone {TEXT_EXAMPLE}"
        )
    yield
