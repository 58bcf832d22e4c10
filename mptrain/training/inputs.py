"""Loads the training, validation and test data that a run's settings name."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace as replace_fields
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.data.images.degrade import parse_degrade, task_in_words
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import (
    Features,
    Label,
    Preprocessing,
    ReadOptions,
    TargetKind,
    Task,
    parse_sides,
)
from mptrain.data.sources import Source
from mptrain.data.splits import table_share
from mptrain.data.tables.columns import Table
from mptrain.data.tables.formats.parts import is_label_table
from mptrain.data.tables.raw import listed
from mptrain.errors import InputError
from mptrain.net.layers.base import Shape
from mptrain.net.layers.data import data_layers
from mptrain.net.layers.ensemble import ensemble_layers
from mptrain.net.layers.losses import loss_layers
from mptrain.net.model import read_model
from mptrain.runs.progress import RANKINGS
from mptrain.settings.schema import DATA_PATHS, INPUT_SETTINGS, Settings, flag
from mptrain.training.build import written_layers
from mptrain.training.head import open_loss, parse_loss

MAX_CLASSES_SHOWN = 20
# A bagged model is validated on its own rows, up to so many.
MAX_OUT_OF_FOLD_ROWS = 2**15
# The settings that are read options as they stand.
_AS_GIVEN = (
    *INPUT_SETTINGS,
    "labels",
    "fit",
    "signals",
    "positive",
    "targets",
    "degrade",
    "split_seed",
    "target",
    "drop",
    "keep",
    "categorical",
    "numeric",
    "text",
    "weight",
    "split_by",
    "split_time",
)

TARGET_KINDS: dict[str, TargetKind] = {
    "classify": "classes",
    "regress": "numbers",
    "autoencode": "none",
    "multilabel": "label_sets",
    "segment": "masks",
    "anomaly": "none",
}
WHOLE_SIDES = {"anomaly": 256, "segment": 224}

log = logging.getLogger("mptrain")


class Inputs(NamedTuple):
    """Runs never change it, so any number of them may share one."""

    train: Dataset
    val: Dataset | None = None
    test: Dataset | None = None


def read_options_of(settings: Settings) -> ReadOptions:
    layers = written_layers(settings)
    data = {name: layer.array for name, layer in data_layers(layers).items()}
    task: Task | None = settings.task
    arrays = tuple(dict.fromkeys(data.values())) or None
    if name := open_loss(layers):
        task = task or loss_layers(layers)[name].task
        del layers[name]
    losses = loss_layers(layers).values()
    if settings.loss:
        parse_loss(settings.loss)
        if task == "classify":
            raise InputError("--loss is for a regression, and cannot go with --task classify")
        task = task or ("regress" if settings.target else None)
    if losses and not task:
        # A loss layer with other than two inputs is refused when the graph is built.
        whole = [loss for loss in losses if len(loss.inputs) == 2]
        tasks = {loss.task for loss in whole if data.get(loss.target) == "y"}
        if "y" not in data.values():
            task = "autoencode" if len(arrays or ()) < 2 else "regress"
        elif "classify" in tasks:
            task = "classify"
        elif "regress" in tasks:
            task = "regress"
    if arrays and not losses:
        arrays = tuple(dict.fromkeys([*arrays, "x" if task == "autoencode" else "y"]))
    if settings.degrade:
        parse_degrade(settings.degrade)
    if settings.degrade or settings.targets:
        task = task or "regress"
        if task != "regress" and (task != "segment" or settings.degrade):
            raise InputError(f"--targets and --degrade cannot go with the task {task}")
    earlier = _earlier_table(settings)
    features = _features(settings, earlier)
    # Members that each leave out a fold take the place of a split.
    ends_in_ensemble = not layers or list(layers)[-1] in ensemble_layers(layers)
    is_split = settings.val or settings.val_split is not None or settings.split_time
    return ReadOptions(
        features=features,
        bagged=features == "rich" and ends_in_ensemble and not (is_split or data),
        earlier=earlier if earlier and earlier.features and features == "rich" else None,
        **{key: getattr(settings, key) for key in _AS_GIVEN},
        target_kind=TARGET_KINDS.get(task or ""),
        whole_side=WHOLE_SIDES.get(task or ""),
        backbone=bool(settings.backbone),
        arrays=arrays,
        shape=parse_sides(settings.shape, "HxWxC", "--shape") if settings.shape else None,
        patch=parse_sides(settings.patch, "HxW", "--patch") if settings.patch else None,
        val_split=0.0 if settings.val else settings.val_split,
    )


def _earlier_table(settings: Settings) -> Table | None:
    if not (settings.target and settings.init_from):
        return None
    return read_model(settings.init_from).preprocessing.table


def _features(settings: Settings, earlier: Table | None) -> Features:
    """Rich, unless a network or a model was made for plain ones."""
    asked = settings.features == "rich" or settings.effort or settings.text
    if asked and not settings.target:
        key = next(key for key in ("features", "effort", "text") if getattr(settings, key))
        raise InputError(f"{flag(key)} is for a table with a --target")
    normalised = settings.normalize not in (None, "none")
    has_net = settings.net or settings.layers
    features = settings.features
    if not features:
        for_plain = has_net or normalised or (earlier and not earlier.features and not asked)
        features = "plain" if for_plain or not settings.target else "rich"
    if features == "rich" and normalised:
        raise InputError("--normalize needs --features plain: rich features are scaled already")
    if features == "plain" and asked:
        key = "--effort" if settings.effort else "--text"
        raise InputError(f"{key} is for the default network of a table, or for --features rich")
    return features


def inputs_key(settings: Settings) -> tuple[Any, ...]:
    """Equal for settings that `load_inputs` treats alike."""
    paths = (getattr(settings, key) for key in DATA_PATHS)
    read_options = replace(read_options_of(settings), earlier=None)
    start = settings.init_from if read_options.features == "rich" else None
    return (read_options, start, settings.stream, settings.metric in RANKINGS, *paths)


def load_inputs(settings: Settings, arrays: Mapping[str, Source] | None = None) -> Inputs:
    """`arrays` stands in for the paths `data`, `val` and `test`. What fits is put in shared
    memory."""
    sources = {key: getattr(settings, key) for key in ("data", "val", "test")} | dict(arrays or {})
    if sources["data"] is None:
        raise InputError("--data is needed")
    read_options = read_options_of(settings)
    if sources["val"] is not None:
        if settings.val_split:
            raise InputError("--val and --val-split cannot go together")
        read_options = replace(read_options, val_split=0.0, bagged=False)
    whole = load_dataset(sources["data"], read_options)
    kind = read_options.target_kind or whole.preprocessing.target_kind
    task: str = settings.task or next(name for name, own in TARGET_KINDS.items() if own == kind)
    whole.preprocessing = replace(whole.preprocessing, task=task)
    if read_options.patch and whole.groups is None:
        raise InputError("--patch takes a folder of images; for other data, --augment crop:SIZE")

    def more(key: str) -> Dataset | None:
        if sources[key] is None:
            return None
        own = {name: getattr(settings, f"{key}_{name}") for name in ("labels", "targets")}
        if is_label_table(settings.labels):
            own["labels"] = own["labels"] or settings.labels
        if settings.targets and not own["targets"]:
            raise InputError(f"--{key} needs --{key}-targets, as --data has --targets")
        return load_like(sources[key], whole.preprocessing, replace(read_options, **own))

    val = more("val")
    test = more("test")
    train = whole if settings.stream else whole.shared()
    if val is not None:
        val = val if settings.stream else val.shared()
    elif read_options.bagged:
        val = out_of_fold(train)
    elif share := split_share(read_options.val_split, train):
        train, val = train.split(share, settings.split_seed)
    if settings.metric in RANKINGS:
        _check_rankable(settings.metric, val)
    if val is not None and "y" in val.preprocessing.labels:
        _report_absent_classes(train, val)
    if settings.loss and parse_loss(settings.loss).link == "exp":
        _check_counts(whole)
    inputs = Inputs(train, val, test)
    if log.isEnabledFor(logging.INFO):
        _describe(inputs)
    return inputs


def out_of_fold(train: Dataset) -> Dataset:
    return replace_fields(train, subset=train.ids(spread(len(train), MAX_OUT_OF_FOLD_ROWS)))


def split_share(share: float | None, data: Dataset) -> float:
    """Only a table is split unasked."""
    if share is None:
        return table_share(data.stored) if data.preprocessing.table else 0.0
    return share


def _check_counts(data: Dataset) -> None:
    table = data.preprocessing.table
    if not table:
        return
    lowest = np.asarray(data.arrays["y"]).min((0, 1, 2))
    for column, value in zip(table.targets, lowest, strict=True):
        if value < 0 or column.mean <= 0:
            raise InputError(
                f"--loss poisson needs counts, but the target {column.name!r} has {value:g}"
            )


def _check_rankable(metric: str, val: Dataset | None) -> None:
    if val is None or "y" not in val.preprocessing.labels:
        raise InputError(f"--metric {metric} needs a classifier, and --val or --val-split")
    if np.count_nonzero(val.class_sizes()) < 2:
        raise InputError(f"--metric {metric} needs two classes in the validation data: give more")


def _report_absent_classes(train: Dataset, val: Dataset) -> None:
    absent = np.flatnonzero(val.class_sizes() == 0)
    if len(absent):
        classes = train.preprocessing.labels["y"]
        names = _listed_classes([classes[n] for n in absent], train.class_sizes()[absent])
        log.warning(
            f"the validation data has no sample of {names}, so its figures say nothing of "
            f"{'that class' if len(absent) == 1 else 'those classes'}: "
            "give a larger --val-split, or a --val that has some"
        )


def _listed_classes(classes: Sequence[Label], sizes: np.ndarray) -> str:
    """Each class with its number of training samples."""
    names = [str(label) for label in classes[:MAX_CLASSES_SHOWN]]
    names = [name if name.isprintable() else ascii(name) for name in names]
    parts = [f"{name} ({size:,})" for name, size in zip(names, sizes, strict=False)]
    if len(classes) > MAX_CLASSES_SHOWN:
        parts.append("...")
    return ", ".join(parts)


def _task_name(record: Preprocessing) -> str:
    if record.table and record.table.target:
        return f"{record.task} {listed(column.name for column in record.table.targets)}"
    return task_in_words(record)


def _describe(inputs: Inputs) -> None:
    train = inputs.train
    record = train.preprocessing
    bagged = record.table and record.table.bagged
    parts = zip(
        ("training", "out-of-fold" if bagged else "validation", "test"), inputs, strict=True
    )
    counts = ", ".join(f"{len(part):,} {name}" for name, part in parts if part is not None)
    shape = Shape(*next(iter(record.shapes.values())))
    size = f"{shape} values" if shape[:2] == (1, 1) else str(shape)
    kind = "samples" if train.resident or record.degrade else "streamed samples"
    if record.patches:
        kind = "patches"
    log.info(f"{_task_name(record)}: {counts} {kind} of {size}")
    if classes := record.labels.get("y"):
        log.info(f"{len(classes):,} classes: {_listed_classes(classes, train.class_sizes())}")
