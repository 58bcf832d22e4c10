"""Rearranges a model's last layers for a run's classes, labels or targets, by their names."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.preprocessing import Preprocessing
from mptrain.data.tables.categories import places_among
from mptrain.data.tables.continuation import conversion
from mptrain.data.tables.raw import Texts, folded, listed
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.layers.tensors import TensorSpec
from mptrain.net.model import Model

Tensors = dict[str, np.ndarray]
NEW = -1  # In place of the earlier output that an output continues.

log = logging.getLogger("mptrain")


class _Head(NamedTuple):
    """The layers with tensors between a network's last hidden values and its outputs."""

    per_output: list[str]  # Each of their channels is one output.
    mixed: list[str]  # Their channels become outputs in some other way.
    rescaled: bool  # Whether a frozen layer then gives the targets' units.


def for_outputs(model: Model, run: Model, fixed: Tensors) -> Tensors:
    """The model's tensors, with each output's weights where the run has that output.

    A last layer that cannot be rearranged is left out, and so starts afresh.
    """
    tensors = dict(model.tensors)
    old_names = _output_names(model)
    new_names = _output_names(run)
    if not (old_names and new_names):
        return tensors
    places = _places(model.preprocessing, run.preprocessing, old_names, new_names)
    old = _head(model.graph, model.tensors)
    new = _head(run.graph, run.tensors | fixed)
    if list(places) != list(range(len(old_names))):
        _check_learns(run.graph, new, new_names, places)
        for name in new.per_output + new.mixed:
            movable = name in new.per_output and name in old.per_output and max(places) > NEW
            for key in model.graph.tensor_names.get(name, {}).values():
                values = tensors.pop(key, None)
                if movable and values is not None:
                    spec = model.graph.tensors[key]
                    tensors[key] = _rearranged(values, spec, len(old_names), places, run.link)
    same_head = old.per_output == new.per_output and len(new.per_output) == 1
    if same_head and old.rescaled and new.rescaled and not (model.link or run.link):
        _convert_units(model, run, new.per_output[0], tensors)
    return tensors


def _output_names(model: Model) -> Sequence[str]:
    """The name of each output's class, label or target; empty if they have none."""
    preprocessing = model.preprocessing
    names: Sequence[object] = model.classes or preprocessing.label_names
    names = names or preprocessing.target_columns
    if not names and preprocessing.table:
        names = [column.name for column in preprocessing.table.targets]
    if len(names) != model.graph.shapes[model.graph.output].channels:
        return []
    return [str(name) for name in names]


def _places(
    old: Preprocessing, new: Preprocessing, old_names: Sequence[str], new_names: Sequence[str]
) -> np.ndarray:
    """For each new output, the place of the earlier one that it continues, or NEW."""
    places = np.nan_to_num(places_among(Texts.of(new_names), old_names), nan=NEW).astype(int)
    if old.masks and new.masks:
        # Masks of another kind name the same colours differently.
        by_colour = {colour: place for place, colour in enumerate(old.masks.colours)}
        for output in np.flatnonzero(places == NEW):
            places[output] = by_colour.get(new.masks.colours[output], NEW)
    gone = sorted(set(range(len(old_names))).difference(places.tolist()))
    added = np.flatnonzero(places == NEW).tolist()
    if len(gone) == len(added) == 1:
        # If it is another class after all, these weights are as good a start as any.
        places[added] = gone
        log.info(f"{new_names[added[0]]!r} starts from the weights of {old_names[gone[0]]!r}")
    elif added:
        log.info(f"no earlier weights for {listed(new_names[output] for output in added)}")
    return places


def _head(graph: Graph, tensors: Tensors) -> _Head:
    """Follows the outputs back to the layers that compute them."""
    count = graph.shapes[graph.output].channels
    per_output = []
    mixed = []
    rescaled = False
    # For each layer on the way, whether its channels are still the outputs.
    aligned = {graph.output: True}
    for name in reversed(graph.layers):
        if name not in aligned or name in graph.data_layers:
            continue
        layer = graph.layers[name]
        own = graph.tensor_names[name]
        is_aligned = aligned[name] and graph.shapes[name].channels == count
        specs = [graph.tensors[key] for key in own.values()]
        if _only_scales(graph, name, tensors):
            rescaled |= "bias" in own
        elif specs:
            if is_aligned and all(map(_is_movable, specs)):
                per_output.append(name)
            else:
                mixed.append(name)
            # Only a layer such as batch norm, with a value for each channel, passes them on.
            if any(len(spec.shape) > 1 for spec in specs):
                continue
        aligned |= dict.fromkeys(layer.inputs, is_aligned)
    return _Head(per_output, mixed, rescaled)


def _only_scales(graph: Graph, name: str, tensors: Tensors) -> bool:
    """Whether it is a frozen layer that multiplies each channel by a factor of its own."""
    key = graph.tensor_names[name].get("weight")
    count = graph.shapes[name].channels
    if key is None or graph.tensors[key].lr_scale or graph.tensors[key].role != "weight":
        return False
    if tensors[key].size != count**2:
        return False
    matrix = tensors[key].reshape(count, count)
    return np.array_equal(matrix, np.diag(matrix.diagonal()))


def _is_movable(spec: TensorSpec) -> bool:
    """Whether each of a layer's channels has a part of this tensor to itself."""
    return len(spec.shape) == 1 or bool(spec.fan_in_axes)


def _output_axis(spec: TensorSpec) -> int:
    """The axis of a weight that runs over its layer's channels."""
    return max(set(range(len(spec.shape))).difference(spec.fan_in_axes))


def _by_output(values: np.ndarray, spec: TensorSpec, count: int) -> np.ndarray:
    """A view with the outputs last. An ensemble's bias has one member's after another's."""
    if values.ndim == 1:
        return values.reshape(-1, count)
    return np.moveaxis(values, _output_axis(spec), -1)


def _rearranged(
    values: np.ndarray, spec: TensorSpec, count: int, places: np.ndarray, link: str | None
) -> np.ndarray:
    """The tensor for the new outputs.

    A new class gets the mean of the earlier ones, so that it wins no sample before it has learnt.
    Any other new output starts from no weights.
    """
    earlier = _by_output(values, spec, count)
    moved = earlier[..., places]
    if link == "softmax":
        moved[..., places == NEW] = earlier[..., places[places > NEW]].mean(-1, keepdims=True)
    else:
        moved[..., places == NEW] = spec.start
    if values.ndim == 1:
        return moved.ravel()
    return np.ascontiguousarray(np.moveaxis(moved, -1, _output_axis(spec)))


def _check_learns(graph: Graph, head: _Head, names: Sequence[str], places: np.ndarray) -> None:
    """Refuses a new output that frozen layers alone would compute."""
    layers = head.per_output + head.mixed
    keys = [key for name in layers for key in graph.tensor_names[name].values()]
    if NEW in places and keys and not any(graph.tensors[key].lr_scale for key in keys):
        raise InputError(
            f"--init-from has no weights for {names[list(places).index(NEW)]!r}, "
            f"and layer {layers[0]} cannot learn them: take its lr_scale=0 away"
        )


def _convert_units(model: Model, run: Model, layer: str, tensors: Tensors) -> None:
    """Changes the last layer to give the same predictions through the run's own rescaling."""
    old = model.preprocessing.table
    new = run.preprocessing.table
    if not (old and new) or model.graph.layers[layer].kind != run.graph.layers[layer].kind:
        return
    earlier = {folded(column.name): column for column in old.targets}
    pairs = [(earlier.get(folded(column.name), column), column) for column in new.targets]
    factors, offsets = np.array([conversion(*pair) for pair in pairs], np.float32).T
    for key in tensors.keys() & run.graph.tensor_names[layer].values():
        spec = run.graph.tensors[key]
        tensors[key] = tensors[key].copy()
        view = _by_output(tensors[key], spec, len(factors))
        view *= factors
        if spec.role == "bias":
            view += offsets
