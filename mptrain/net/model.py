"""The model file: safetensors, with the network and its preprocessing in the metadata."""

import json
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors

from mptrain.data import preprocessing
from mptrain.data.arrays.access import open_input
from mptrain.data.images.degrade import parse_degrade
from mptrain.data.learnt import Learnt
from mptrain.data.preprocessing import Label, Preprocessing, check_sample
from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.data.tables.features.spec import RichFeatures
from mptrain.errors import InputError
from mptrain.net.graph import Graph, decode_layers, encode_layers
from mptrain.net.intervals import Intervals
from mptrain.net.layers.data import Data
from mptrain.net.placement import unplaced_layers
from mptrain.net.tensor_file import verify_checksum, write_tensors
from mptrain.net.verdict import Verdict
from mptrain.runtime.cpus import usable_memory
from mptrain.runtime.files import write_whole

FORMAT = 1
KEY = "mptrain"
# Begins the names of the tensors of a table's text encoder. No layer's name has a colon.
ENCODER_PREFIX = "encoder:"
MAX_HEADER_BYTES = 100_000_000  # The limit of safetensors.


class Origin(msgspec.Struct, frozen=True):
    """The name and licence of the pretrained backbone that a model was built on."""

    name: str
    licence: str | None = None


class _Header(msgspec.Struct):
    layers: dict[str, dict[str, Any]]
    preprocessing: Preprocessing = msgspec.field(name="preparation")
    checkpoint: dict[str, Any] | None = None
    intervals: Intervals | None = None
    backbone: Origin | None = None
    verdict: Verdict | None = None
    learnt: Learnt | None = None


@dataclass
class Model:
    """A network with its values, in PyTorch's layouts. A checkpoint adds what resuming needs."""

    graph: Graph
    preprocessing: Preprocessing
    tensors: dict[str, np.ndarray]
    checkpoint: dict[str, Any] | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    intervals: Intervals | None = None  # Of a table's regression, once its run has ended.
    backbone: Origin | None = None
    verdict: Verdict | None = None  # Of two classes, once a run with held-out samples has ended.
    learnt: Learnt | None = None  # In a checkpoint, only what its run began with.
    # If this is only a head that learns from features: the model that is stored in its place.
    whole: "Model | None" = None

    def as_stored(self) -> "Model":
        if self.whole is None:
            return self
        tensors = self.whole.tensors | self.tensors
        whole = replace(self.whole, tensors=tensors, learnt=self.learnt)
        return replace(whole, checkpoint=self.checkpoint, extras=self.extras)

    @property
    def encoder(self) -> TextEncoder | None:
        """The pretrained network that encodes a table's texts, if there is one."""
        return self.preprocessing.table.encoder if self.preprocessing.table else None

    @property
    def target(self) -> Data | None:
        """The main loss's target, or None if that is an inner layer or there is no loss."""
        if not self.graph.has_loss:
            return None
        return self.graph.data_layers.get(self.graph.main_loss.target)

    @property
    def target_is_labels(self) -> bool:
        return self.target is not None and self.target.array in self.preprocessing.labels

    @property
    def classes(self) -> tuple[Label, ...]:
        """The label of each output; empty unless the network is a classifier."""
        if self.target and self.target_is_labels:
            return self.preprocessing.labels[self.target.array]
        if masks := self.preprocessing.masks:
            return tuple(masks.names)
        width = self.graph.shapes[self.graph.output].channels
        return tuple(range(width)) if self.link == "softmax" else ()

    @property
    def positive(self) -> int | None:
        """The class that is looked for, if one is."""
        return self.preprocessing.positive if self.target and self.target.array == "y" else None

    @property
    def threshold(self) -> float | None:
        """The probability from which the positive class is chosen; None for the likeliest class."""
        if not self.verdict or self.verdict.threshold is None:
            return None
        return self.verdict.seen_from(self.positive, self.verdict.threshold)

    @property
    def makes_images(self) -> bool:
        return self.target is not None and min(self.graph.shapes[self.graph.output][:2]) > 1

    @property
    def link(self) -> str | None:
        """What turns the output layer's values into predictions: softmax, sigmoid, exp or none."""
        return self.graph.main_loss.link if self.graph.has_loss else None

    @cached_property
    def floors(self) -> np.ndarray | None:
        """The lowest prediction for each output: 0 where its target never was negative in training.

        None if no output has a floor, or if the link keeps them above 0.
        """
        nonnegative = self.preprocessing.nonnegative
        target = self.target if any(nonnegative) and not self.link else None
        if not target or target.array != "y" or target.normalize != "none":
            return None
        if self.graph.shapes[self.graph.output] != (1, 1, len(nonnegative)):
            return None
        return np.where(nonnegative, np.float32(0), np.float32("-inf"))

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """From the output layer's values, with channels last."""
        if self.link == "softmax":
            powers = np.exp(outputs - outputs.max(-1, keepdims=True))
            return powers / powers.sum(-1, keepdims=True)
        if self.link == "exp":
            return np.exp(outputs)
        if self.link == "sigmoid":
            return np.exp(-np.logaddexp(0, -outputs))
        return outputs if self.floors is None else np.maximum(outputs, self.floors)

    def arrays_for(self, *layers: str) -> tuple[str, ...]:
        """The arrays of a data set that those layers depend on."""
        return tuple(dict.fromkeys(layer.array for layer in self.graph.data_for(layers)))


def encoder_graph(encoder: TextEncoder) -> Graph:
    """The network from a text's token ids to its vector."""
    return Graph(decode_layers(encoder.layers))


def write_model(path: str | Path, model: Model) -> None:
    model = model.as_stored()
    header = _Header(
        encode_layers(unplaced_layers(model.graph.layers)),
        model.preprocessing,
        model.checkpoint,
        model.intervals,
        model.backbone,
        model.verdict,
        model.learnt,
    )
    text = json.dumps({"format": FORMAT, **msgspec.to_builtins(header)})
    pretrained = model.encoder.loaded.tensors if model.encoder else {}
    of_encoder = {ENCODER_PREFIX + name: values for name, values in pretrained.items()}
    with write_whole(path) as file:
        write_tensors(file, model.tensors | model.extras | of_encoder, {KEY: text})


def read_model(path: str | Path) -> Model:
    """The model in a file, or a run folder's best. All of it is checked: it may be a stranger's."""
    path = Path(path, "best.safetensors") if os.path.isdir(path) else Path(path)
    with open_input(path) as file:
        header_bytes = int.from_bytes(file.read(8), "little")
    try:
        if header_bytes > MAX_HEADER_BYTES:
            raise InputError("it is not a model file")
        if path.stat().st_size > usable_memory():
            raise InputError("it is larger than the free memory")
        with safetensors.safe_open(path, "np") as stored:
            verify_checksum(path)
            header = _decode((stored.metadata() or {}).get(KEY))
            names = stored.keys()
            if any(stored.get_slice(name).get_dtype() != "F32" for name in names):
                raise InputError("it has tensors that are not float32")
            return _checked(header, {name: stored.get_tensor(name) for name in names})
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None
    except (safetensors.SafetensorError, ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"cannot load {path}: it is damaged or not a model ({error})") from None


def check_format(found: object, newest: int, what: str) -> None:
    """Refuse a stored format whose version this release does not know."""
    if type(found) is not int or found < 1:
        raise InputError(f"{what} has no valid format version")
    if found > newest:
        raise InputError(
            f"{what} has format {found}, and this mptrain reads up to {newest}: upgrade mptrain"
        )


def _decode(text: str | None) -> _Header:
    fields = json.loads(text or "null")
    if not isinstance(fields, dict):
        raise InputError("it was not written by mptrain")
    if fields.get("kind") == "online":
        raise InputError("it is a sparse model and no network: `mptrain online -i` goes on from it")
    check_format(fields.get("format"), FORMAT, "it")
    if isinstance(record := fields.get("preparation"), dict):
        check_format(record.get("version"), preprocessing.VERSION, "its preprocessing")
    return msgspec.convert(fields, _Header)


def _checked(header: _Header, stored: dict[str, np.ndarray]) -> Model:
    graph = Graph(decode_layers(header.layers))
    record = header.preprocessing
    for name, layer in graph.data_layers.items():
        if layer.shape != record.shapes.get(layer.array):
            raise InputError(f"layer {name} does not match the stored preprocessing")
    _check_record(record)
    tensors = _taken(graph, stored)
    if record.table and record.table.features:
        _load_encoder(record.table.features, stored)
    if header.intervals:
        header.intervals.check(record)
    model = Model(
        graph, record, tensors, header.checkpoint, stored, header.intervals, header.backbone
    )
    if header.verdict and (len(model.classes) != 2 or model.positive is None):
        raise InputError("it has a threshold, but not two classes")
    return replace(model, verdict=header.verdict, learnt=header.learnt)


def _taken(graph: Graph, stored: dict[str, np.ndarray], prefix: str = "") -> dict[str, np.ndarray]:
    """The graph's tensors, checked, and removed from `stored`."""
    tensors = {}
    for name, tensor in graph.tensors.items():
        values = stored.pop(prefix + name, None)
        if values is None or values.shape != tensor.shape:
            raise InputError(f"it has no {prefix}{name} of shape {tensor.shape}")
        if not np.isfinite(values).all():
            raise InputError(f"{prefix}{name} has a NaN or infinite value")
        tensors[name] = values
    return tensors


def _load_encoder(features: RichFeatures, stored: dict[str, np.ndarray]) -> None:
    """Gives a table's text encoder its tensors."""
    if not (encoder := features.encoder):
        return
    graph = encoder_graph(encoder)
    inputs = [(layer.array, layer.shape) for layer in graph.data_layers.values()]
    outputs = {(1, 1, column.vector_width) for column in features.columns if column.vector}
    takes_ids = inputs == [("x", (1, 1, encoder.input.max_tokens))]
    if graph.has_loss or not takes_ids or outputs != {graph.shapes[graph.output]}:
        raise InputError("its text encoder does not match its columns")
    encoder.loaded.tensors = _taken(graph, stored, ENCODER_PREFIX)


def _check_record(record: Preprocessing) -> None:
    """Its parts must agree, since readers index by them."""
    for name, sides in record.shapes.items():
        check_sample(sides, f"the shape of {name!r}")
    for name, labels in record.labels.items():
        if name == "x" or record.shapes.get(name) != (1, 1, len(set(map(str, labels)))):
            raise InputError(f"the labels of {name!r} do not match its shape")
        if len(labels) != record.shapes[name][2]:
            raise InputError(f"the labels of {name!r} are not all different")
    if record.positive is not None and record.positive >= len(record.labels.get("y", ())):
        raise InputError("its positive class is not one of its classes")
    if record.table and record.shapes.get("x") != (1, 1, record.table.width):
        raise InputError("its table's columns do not match its input")
    if (
        record.table
        and record.table.more_targets
        and record.shapes.get("y") != (1, 1, len(record.table.targets))
    ):
        raise InputError("its table's targets do not match its output")
    if record.label_names and record.shapes.get("y") != (1, 1, len(record.label_names)):
        raise InputError("its labels do not match its targets")
    if record.degrade is not None:
        parse_degrade(record.degrade)
        if not {"x", "y"} <= record.shapes.keys() - record.labels.keys():
            raise InputError("it degrades images, but has no images as targets")
