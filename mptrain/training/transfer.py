"""Computes a frozen backbone's features once, so that only the head runs in each epoch."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np

from mptrain.data.arrays.access import LazyArray
from mptrain.data.dataset import Dataset
from mptrain.inference.feature_cache import FeatureCache
from mptrain.inference.features import each_value
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.model import Model
from mptrain.net.placement import layer_devices
from mptrain.runtime.cpus import usable_memory
from mptrain.runtime.progress import ProgressBar
from mptrain.runtime.segment import new_array
from mptrain.training.head import Head
from mptrain.training.initialize import starting_tensors
from mptrain.training.inputs import Inputs
from mptrain.training.run import Run

# Features are kept only if they take less than this share of the free memory.
MAX_MEMORY_SHARE = 0.25

log = logging.getLogger("mptrain")


def on_kept_features(run: Run, model: Model, head: Head, inputs: Inputs) -> tuple[Model, Inputs]:
    """The part of a network with a backbone that learns, and the features that it is given.

    Both come back as they were if the backbone learns too, or its features change or do not fit.
    """
    layer = _last_frozen_layer(model)
    if layer is None or not _worth_keeping(model, layer, inputs):
        return model, inputs
    seed = run.settings.optimizer.seed
    model.tensors = starting_tensors(model.graph, head, run.settings.network, seed, inputs.train)
    learner = _head(model, layer)
    return learner, _on_features(run, model, learner, layer, inputs)


def _last_frozen_layer(model: Model) -> str | None:
    """The layer whose values never change, if the rest knows the photos through that one alone."""
    graph = model.graph
    fixed: set[str] = set()
    for name, layer in graph.layers.items():
        if source := graph.data_layers.get(name):
            constant = source.array == "x" and not (source.crop or source.shift or source.flip)
        else:
            constant = fixed.issuperset(layer.inputs) and not layer.is_random
        if constant and name not in graph.requires_grad:
            fixed.add(name)
    rest = [name for name in graph.layers if name not in fixed]
    read = {source for name in rest for source in graph.layers[name].inputs} & fixed
    others = [graph.data_layers[name].array for name in rest if name in graph.data_layers]
    return read.pop() if len(read) == 1 and others == ["y"] else None


def _worth_keeping(model: Model, layer: str, inputs: Inputs) -> bool:
    photos = inputs.train.arrays["x"]
    if model.makes_images or (isinstance(photos, LazyArray) and not photos.constant):
        return False
    count = sum(len(part) for part in inputs if part)
    return 4 * count * model.graph.shapes[layer].size < MAX_MEMORY_SHARE * usable_memory()


def _head(model: Model, layer: str) -> Model:
    graph = model.graph
    body = graph.needed_for([layer])
    height, width, channels = graph.shapes[layer]
    layers = {name: each for name, each in graph.layers.items() if name not in body}
    features = Data(shape=(height, width, channels), device=layer_devices(graph)[layer] or None)
    shapes = model.preprocessing.shapes | {"x": (height, width, channels)}
    preprocessing = msgspec.structs.replace(model.preprocessing, shapes=shapes)
    return Model(Graph({layer: features, **layers}), preprocessing, {}, whole=model)


def _on_features(run: Run, model: Model, head: Model, layer: str, inputs: Inputs) -> Inputs:
    """Held-out photos pass in float32, so that they get the scores that `eval` would give them."""
    total = sum(len(part) for part in inputs if part)
    log.info(f"computing the features of {total:,} images")
    exact = replace(run, settings=run.settings.replace(int8=None))
    parts: list[Dataset | None] = []
    done = 0
    with ProgressBar(" images") as bar:
        for part, own in zip(inputs, (run, exact, exact), strict=True):
            if part is None:
                parts.append(None)
                continue
            features = new_array((len(part), *head.graph.shapes[layer]), np.float32, "the features")
            start = 0
            for values in _values(own, model, layer, part):
                features[start : start + len(values)] = values
                start += len(values)
                bar.show(done + start, total)
            done += start
            parts.append(_with_features(part, features, head))
    train, val, test = parts
    assert train
    return Inputs(train, val, test)


def _values(run: Run, model: Model, layer: str, data: Dataset) -> Iterator[np.ndarray]:
    """The layer's values, in parts. Those that an earlier run has computed come from the cache."""
    cache = FeatureCache(model.graph, model.tensors, [layer], run.settings.machine)
    with closing(run.inference_engine(model)) as engine:
        for [values] in each_value(engine, run.pool, data, [layer], cache=cache):
            yield values


def _with_features(part: Dataset, features: np.ndarray, head: Model) -> Dataset:
    ids = part.ids(np.arange(len(part)))
    labels = np.asarray(part.arrays["y"])[ids]
    targets = new_array(labels.shape, labels.dtype, "the targets")
    targets[...] = labels
    return Dataset(
        {"x": features, "y": targets},
        head.preprocessing,
        files=[part.files[row] for row in ids] if part.files else None,
        splitter=part.any_splitter().among(ids),
        origin=part,
        is_separate=part.is_separate,
    )
