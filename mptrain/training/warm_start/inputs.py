"""Rearranges a model's first layers for the columns and categories of a run's table."""

from collections.abc import Sequence

import numpy as np

from mptrain.data.tables.columns import Table
from mptrain.data.tables.continuation import column_key, conversion, spelt_as
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Key, Layer
from mptrain.net.layers.weighted import weight_name
from mptrain.net.model import Model
from mptrain.training.warm_start.keys import channel_keys, id_keys
from mptrain.training.warm_start.outputs import Tensors

Rows = dict[Key, np.ndarray]
LOOKED_UP = ("table", "embedding")


def for_inputs(model: Model, run: Model, tensors: Tensors) -> Tensors:
    """Those tensors of the model, changed to give the same results from the run's features.

    A new column or category starts with no effect. A layer that knows none of the run's features
    is left out, and so starts afresh.
    """
    old = model.preprocessing.table
    new = run.preprocessing.table
    if not (old and new):
        return tensors
    mover = _Mover(model, run, old, spelt_as(new, old), tensors)
    changed = dict(tensors)
    for name, own in run.graph.tensor_names.items():
        if own and (moved := mover.moved(name)) is not None:
            for key in own.values():
                changed.pop(key, None)
            changed |= moved
    return changed


def _role(graph: Graph, name: str) -> str | None:
    """The role of that layer's `weight`, if the graph has both."""
    key = graph.tensor_names.get(name, {}).get("weight")
    return graph.tensors[key].role if key else None


def _rows(values: np.ndarray, axis: int, keys: Sequence[Key]) -> Rows:
    """A view of each key's part of a tensor."""
    parts = np.split(np.moveaxis(values, axis, 0), len(keys))
    return dict(zip(keys, parts, strict=True))


def _fill(values: np.ndarray, axis: int, keys: Sequence[Key], earlier: Rows) -> bool:
    """Copies in the parts that were learnt before, and says whether there were any."""
    found = False
    for key, part in zip(keys, np.split(np.moveaxis(values, axis, 0), len(keys)), strict=True):
        if key in earlier and earlier[key].shape == part.shape:
            part[...] = earlier[key]
            found = True
    return found


class _Mover:
    """Moves the tensors of one layer at a time. An empty result means a fresh start."""

    def __init__(self, model: Model, run: Model, old: Table, new: Table, tensors: Tensors) -> None:
        self._model = model
        self._run = run
        self._old = old
        self._new = new
        self._tensors = tensors
        self._old_keys = channel_keys(model.graph, old)
        self._new_keys = channel_keys(run.graph, new)

    def moved(self, name: str) -> Tensors | None:
        """The tensors for one of the run's layers, or None if it does not read the features."""
        layer = self._run.graph.layers[name]
        if _role(self._run.graph, name) == "weight":
            reads_features = self._new_keys.keys() & layer.inputs
            return self._weighted(name, layer) if reads_features else None
        if name not in self._new_keys:
            return None
        if _role(self._run.graph, name) in LOOKED_UP:
            return self._lookup(name, layer)
        return self._per_channel(name)

    def _per_channel(self, name: str) -> Tensors:
        """The values of a layer such as batch norm, or a normalised input."""
        moved = {}
        for key in self._run.graph.tensor_names[name].values():
            if key in self._tensors and name in self._old_keys:
                moved[key] = self._run.tensors[key].copy()
                earlier = _rows(self._tensors[key], 0, self._old_keys[name])
                _fill(moved[key], 0, self._new_keys[name], earlier)
        return moved

    def _lookup(self, name: str, layer: Layer) -> Tensors:
        """An embedding's vectors. Layers are numbered, so a new column may have renamed it."""
        key = self._run.graph.tensor_names[name]["weight"]
        read = self._new_keys[layer.inputs[0]]
        layers = self._model.graph.layers
        alike = [
            other
            for other in (name, *layers)
            if type(layers.get(other)) is type(layer)
            and not set(self._old_keys.get(other, ())).isdisjoint(self._new_keys[name])
        ]
        if not alike:
            return {}
        earlier = self._model.tensors[self._model.graph.tensor_names[alike[0]]["weight"]]
        values = self._run.tensors[key].copy()
        if _role(self._run.graph, name) == "table":
            rows = _rows(earlier, 1, self._old_keys[layers[alike[0]].inputs[0]])
            return {key: values} if _fill(values, 1, read, rows) else {}
        old_ids = id_keys(self._old)
        new_ids = id_keys(self._new)
        if read[0][-1] != "id" or len(earlier) < len(old_ids) or len(values) < len(new_ids):
            return {key: earlier}
        if earlier.shape[1:] != values.shape[1:]:
            return {}
        # A new category starts as the unseen one that it was.
        places = {id_key: place for place, id_key in enumerate(old_ids)}
        for place, id_key in enumerate(new_ids):
            if (found := places.get(id_key, places.get((id_key[0], "other")))) is not None:
                values[place] = earlier[found]
        return {key: values}

    def _weighted(self, name: str, layer: Layer) -> Tensors:
        """The weights of a layer that mixes features, with zeros for those that are new."""
        own = self._run.graph.tensor_names[name]
        earlier = self._model.graph.layers.get(name)
        if type(earlier) is not type(layer) or not self._tensors.keys() & own.values():
            return {}
        moved = {key: self._tensors[key] for key in own.values() if key in self._tensors}
        axis = self._run.graph.tensors[own["weight"]].fan_in_axes[0]
        rows = self._earlier_rows(name, axis)
        found = False
        for index, source in enumerate(layer.inputs):
            key = own[weight_name(index)]
            keys = self._new_keys.get(source)
            if keys and self._run.tensors[key].shape[axis] % len(keys) == 0:
                moved[key] = np.zeros_like(self._run.tensors[key])
                found |= _fill(moved[key], axis, keys, rows)
                self._convert_units(_rows(moved[key], axis, keys), moved, own.get("bias"))
            elif not keys:  # Hidden values, beside a path from the features.
                found |= key in moved
        return moved if found else {}

    def _earlier_rows(self, name: str, axis: int) -> Rows:
        """The model's weights in that layer for each feature, from whichever input it came."""
        graph = self._model.graph
        rows: Rows = {}
        for index, source in enumerate(graph.layers[name].inputs):
            values = self._tensors.get(graph.tensor_names[name][weight_name(index)])
            keys = self._old_keys.get(source)
            if keys and values is not None and values.shape[axis] % len(keys) == 0:
                rows |= _rows(values, axis, keys)
        return rows

    def _convert_units(self, rows: Rows, moved: Tensors, bias: str | None) -> None:
        """Makes up for the new mean and deviation of each plain number."""
        earlier = {column_key(column): column for column in self._old.columns}
        for column in self._new.columns:
            key = column_key(column)
            weights = rows.get((key, "standardised"))
            if weights is None or key not in earlier:
                continue
            factor, offset = conversion(column, earlier[key])
            if bias in moved and moved[bias].size == weights.size:
                moved[bias] = moved[bias] + weights.ravel() * offset
                if (key, "missing") in rows:  # A missing cell is 0 on both scales.
                    rows[key, "missing"] -= weights * offset
            weights *= factor
