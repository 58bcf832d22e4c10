"""Loads the training, validation and test data that a run's settings name."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace as replace_fields
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from mptrain.data.dataset import Dataset
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import Label, ReadOptions, TargetKind, parse_sides
from mptrain.data.sources import Source
from mptrain.data.tables.formats.parts import is_label_table
from mptrain.errors import InputError
from mptrain.net.layers.base import Shape
from mptrain.net.layers.data import data_layers
from mptrain.net.layers.losses import loss_layers
from mptrain.settings.groups import DataSettings, NetworkSettings, TableSettings
from mptrain.settings.schema import flag
from mptrain.training.build import written_layers
from mptrain.training.head import Layers, open_loss, parse_loss

MAX_CLASSES_SHOWN = 20
# The data's settings that are read options as they stand. So are all of a table's.
AS_GIVEN = (
    "labels",
    "targets",
    "fit",
    "signals",
    "positive",
    "split",
    "split_seed",
    "skip_bad",
    "page",
    "mask_values",
    "target_orientation",
    "allow_drift",
)

# The paths or arrays of `data`, `val` and `test`, each None if it was not given.
Sources = Mapping[str, Source]

log = logging.getLogger("mptrain")


class Inputs(NamedTuple):
    """A run's data. Runs never change it, so any number of them may share one."""

    train: Dataset
    val: Dataset | None = None
    test: Dataset | None = None


def read_options_of(
    data: DataSettings, table: TableSettings, network: NetworkSettings, kind: TargetKind | None
) -> ReadOptions:
    """What the readers are asked. `kind` is that of the task, if the user has named one."""
    layers = written_layers(network)
    if network.loss:
        parse_loss(network.loss)
        if kind not in (None, "numbers"):
            raise InputError("--loss is for a regression, and cannot go with this --task")
    kind = kind or _kind_for_losses(layers)
    if data.targets or (network.loss and table.target):
        kind = kind or "numbers"
    if data.targets and kind not in ("numbers", "masks"):
        raise InputError("--targets and --degrade cannot go with this --task or loss")
    if not table.target and (table.features == "rich" or table.text):
        key = "text" if table.text else "features"
        raise InputError(f"{flag(key)} is for a table with a --target")
    as_given = asdict(table) | {key: getattr(data, key) for key in AS_GIVEN}
    del as_given["features"]  # The task chooses them.
    return ReadOptions(
        **as_given,
        target_kind=kind,
        backbone=bool(network.backbone),
        arrays=_arrays_for(layers, kind),
        shape=parse_sides(data.shape, "HxWxC", "--shape") if data.shape else None,
        patch=parse_sides(data.patch, "HxW", "--patch") if data.patch else None,
        val_split=0.0 if data.val else data.val_split,
    )


def _kind_for_losses(layers: Layers) -> TargetKind | None:
    """The kind of target that the network's own loss layers need, if they tell."""
    losses = loss_layers(layers)
    if name := open_loss(layers):
        return losses[name].target_kind
    if not losses:
        return None
    arrays = {name: layer.array for name, layer in data_layers(layers).items()}
    if "y" not in arrays.values():
        return "none" if len(set(arrays.values())) < 2 else "numbers"
    # A loss layer with other than two inputs is refused when the graph is built.
    whole = [loss for loss in losses.values() if len(loss.inputs) == 2]
    kinds = {loss.target_kind for loss in whole if arrays.get(loss.target) == "y"}
    if "classes" in kinds:
        return "classes"
    return "numbers" if "numbers" in kinds else None


def _arrays_for(layers: Layers, kind: TargetKind | None) -> tuple[str, ...] | None:
    """The arrays that the network's own data layers read, and the target if it lacks one."""
    arrays = [layer.array for layer in data_layers(layers).values()]
    if arrays and (open_loss(layers) or not loss_layers(layers)):
        arrays.append("x" if kind == "none" else "y")
    return tuple(dict.fromkeys(arrays)) or None


def load_inputs(data: DataSettings, read_options: ReadOptions, sources: Sources) -> Inputs:
    """The parts that were given. Those that fit are put in shared memory."""
    whole = load_dataset(sources["data"], read_options)
    if read_options.patch and whole.groups is None:
        raise InputError("--patch takes a folder of images; for other data, --augment crop:SIZE")

    def more(key: str) -> Dataset | None:
        if sources[key] is None:
            return None
        own = {name: getattr(data, f"{key}_{name}") for name in ("labels", "targets")}
        if is_label_table(data.labels):
            own["labels"] = own["labels"] or data.labels
        if data.targets and not own["targets"]:
            raise InputError(f"--{key} needs --{key}-targets, as --data has --targets")
        part = load_like(sources[key], whole.preprocessing, replace(read_options, **own))
        return replace_fields(part, is_separate=True)

    val = more("val")
    test = more("test")
    train = whole if data.stream else whole.shared()
    if val is not None and not data.stream:
        val = val.shared()
    return Inputs(train, val, test)


def listed_classes(classes: Sequence[Label], sizes: np.ndarray) -> str:
    """Each class with its number of training samples."""
    names = [str(label) for label in classes[:MAX_CLASSES_SHOWN]]
    names = [name if name.isprintable() else ascii(name) for name in names]
    parts = [f"{name} ({size:,})" for name, size in zip(names, sizes, strict=False)]
    if len(classes) > MAX_CLASSES_SHOWN:
        parts.append("...")
    return ", ".join(parts)


def describe_inputs(inputs: Inputs, task: str) -> None:
    """Logs the counts of samples and of classes, after the task in words."""
    train = inputs.train
    preprocessing = train.preprocessing
    bagged = preprocessing.table and preprocessing.table.bagged
    parts = zip(
        ("training", "out-of-fold" if bagged else "validation", "test"), inputs, strict=True
    )
    counts = ", ".join(f"{len(part):,} {name}" for name, part in parts if part is not None)
    shape = Shape(*next(iter(preprocessing.shapes.values())))
    size = f"{shape} values" if shape[:2] == (1, 1) else str(shape)
    kind = "samples" if train.resident or preprocessing.degrade else "streamed samples"
    if preprocessing.patches:
        kind = "patches"
    log.info(f"{task}: {counts} {kind} of {size}")
    if classes := preprocessing.labels.get("y"):
        log.info(f"{len(classes):,} classes: {listed_classes(classes, train.class_sizes())}")
