"""Loads the training, validation and test data that a run's settings name."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.load import Source, load_dataset, load_like
from mptrain.data.preparation import Reading, Task, parse_sides
from mptrain.errors import InputError
from mptrain.net.layers.base import Shape
from mptrain.net.layers.costs import BinaryCrossEntropy, Cost, CrossEntropy
from mptrain.net.layers.data import Data
from mptrain.train.network import written_layers
from mptrain.train.settings import Settings

MOST_CLASSES_SHOWN = 20

log = logging.getLogger("mptrain")


class Inputs(NamedTuple):
    """Runs never change it, so any number of them may share one."""

    train: Dataset
    val: Dataset | None = None
    test: Dataset | None = None


def reading_of(settings: Settings) -> Reading:
    layers = written_layers(settings)
    data = {name: layer.array for name, layer in layers.items() if isinstance(layer, Data)}
    costs = [layer for layer in layers.values() if isinstance(layer, Cost)]
    task: Task | None = settings.task
    arrays = tuple(dict.fromkeys(data.values())) or None
    if costs and not task:
        kinds = {type(c) for c in costs if c.inputs and data.get(c.inputs[-1]) == "y"}
        if "y" not in data.values():
            task = "autoencode" if len(arrays or ()) < 2 else "regress"
        elif kinds & {CrossEntropy, BinaryCrossEntropy}:
            task = "classify" if CrossEntropy in kinds else "regress"
    if arrays and not costs:
        arrays = tuple(dict.fromkeys([*arrays, "x" if task == "autoencode" else "y"]))
    return Reading(
        task=task,
        arrays=arrays,
        labels=settings.labels,
        shape=parse_sides(settings.shape, "HxWxC", "--shape") if settings.shape else None,
        fit=settings.fit,
        patch=parse_sides(settings.patch, "HxW", "--patch") if settings.patch else None,
        skip_bad=settings.skip_bad,
    )


def inputs_key(settings: Settings) -> tuple[Any, ...]:
    """Equal for settings that `load_inputs` treats alike."""
    keys = ("data", "val", "val_labels", "val_split", "split_seed", "test", "test_labels", "stream")
    return (reading_of(settings), *(getattr(settings, key) for key in keys))


def load_inputs(settings: Settings, arrays: Mapping[str, Source] | None = None) -> Inputs:
    """`arrays` stands in for the paths `data`, `val` and `test`. What fits is put in shared
    memory."""
    sources = {key: getattr(settings, key) for key in ("data", "val", "test")} | dict(arrays or {})
    if sources["data"] is None:
        raise InputError("--data is needed")
    reading = reading_of(settings)
    whole = load_dataset(sources["data"], reading)
    if reading.patch and whole.groups is None:
        raise InputError("--patch takes a folder of images; for other data, --augment crop:SIZE")

    def more(key: str, labels: str | None) -> Dataset | None:
        if sources[key] is None:
            return None
        return load_like(sources[key], whole.preparation, replace(reading, labels=labels))

    val, test = more("val", settings.val_labels), more("test", settings.test_labels)
    train = whole if settings.stream else whole.shared()
    if val is not None:
        val = val if settings.stream else val.shared()
    elif settings.val_split:
        train, val = train.split(settings.val_split, settings.split_seed)
    inputs = Inputs(train, val, test)
    if log.isEnabledFor(logging.INFO):
        _describe(inputs)
    return inputs


def _describe(inputs: Inputs) -> None:
    train, record = inputs.train, inputs.train.preparation
    parts = zip(("training", "validation", "test"), inputs, strict=True)
    counts = ", ".join(f"{len(part):,} {name}" for name, part in parts if part is not None)
    shape = Shape(*next(iter(record.shapes.values())))
    kind = "patches" if record.patches else "samples" if train.resident else "streamed samples"
    log.info(f"{record.task}: {counts} {kind} of {shape}{' values' * (shape[:2] == (1, 1))}")
    if classes := record.labels.get("y"):
        numbers = np.asarray(train.arrays["y"])[train.ids(np.arange(len(train)))]
        sizes = np.bincount(numbers, minlength=len(classes))[:MOST_CLASSES_SHOWN]
        listed = ", ".join(f"{c} ({n:,})" for c, n in zip(classes, sizes, strict=False))
        log.info(f"{len(classes):,} classes: {listed}{', ...' * (len(classes) > len(sizes))}")
