"""A checked network: named layers in the order that they run, with shapes and tensors."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np

from mptrain.errors import InputError
from mptrain.net.layers import KINDS
from mptrain.net.layers.base import Layer, Shape
from mptrain.net.layers.data import Data, data_layers
from mptrain.net.layers.losses import Loss, loss_layers
from mptrain.net.layers.tensors import TensorSpec

MAX_LAYERS = 500
MAX_VALUES = 2**27  # In one sample at one layer.
MAX_WEIGHTS = 2**30  # In one tensor: kernels index with 32 bits.
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, msgspec.ValidationError) as error:
        raise InputError(f"layer {name}: {error}") from None


def decode_layers(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Layer]:
    """Layers from plain tables, as in a config or a model file; numbers may be given as text."""
    layers = {}
    for name, table in tables.items():
        with _blaming(name if NAME.fullmatch(name) else repr(name)):
            kind = table.get("kind")
            if not isinstance(kind, str) or kind not in KINDS:
                raise InputError(f"its kind is {kind!r}, not one of {', '.join(KINDS)}")
            layers[name] = msgspec.convert(table, KINDS[kind], strict=False)
    return layers


def encode_layers(layers: Mapping[str, Layer]) -> dict[str, dict[str, Any]]:
    """The inverse of `decode_layers`."""
    return msgspec.to_builtins(dict(layers))


class Graph:
    """A network that can run. Any other raises InputError, which names the layer at fault.

    The first loss is the main one: it gives the network's error, and its first input is the
    network's `output`. A network without a loss only infers, and its last layer is its output.
    """

    def __init__(self, layers: Mapping[str, Layer]) -> None:
        if len(layers) > MAX_LAYERS:
            raise InputError(f"the network has {len(layers)} layers; the limit is {MAX_LAYERS}")
        if not layers:
            raise InputError("the network has no layers")
        wired = _wired(layers)
        self.loss_layers = loss_layers(wired)
        self.layers = {name: wired[name] for name in _ordered(wired)}
        self.data_layers = data_layers(self.layers)
        self.output = self.main_loss.prediction if self.has_loss else next(reversed(wired))
        self.shapes: dict[str, Shape] = {}
        # Every stored array by its full name; and for each layer, the full names of its own.
        self.tensors: dict[str, TensorSpec] = {}
        self.tensor_names: dict[str, dict[str, str]] = {}
        used = self.needed_for(self.loss_layers or [self.output])
        declared = {}
        for name, written in self.layers.items():
            layer = self.layers[name] = written.with_implied_inputs(self.layers, self.shapes)
            with _blaming(name):
                if name not in used and self.has_loss:
                    raise InputError("it reaches no loss layer")
                if name not in used:
                    raise InputError(f"it does not reach the last layer, {self.output}")
                shape = layer.output_shape(self.input_shapes(name))
                self.shapes[name] = shape
                if shape.size > MAX_VALUES:
                    raise InputError(f"{shape} is past the limit of {MAX_VALUES:,} values")
                declared[name] = layer.tensors(self.input_shapes(name))
        for name in self.layers:
            with _blaming(name):
                self._add_tensors(name, declared)
        self._mark_hidden()
        # The layers whose gradient is needed: those that learn, and all that follow them.
        self.requires_grad: set[str] = set()
        for name, layer in self.layers.items():
            own = any(self.tensors[tensor].lr_scale for tensor in self.tensor_names[name].values())
            if own or self.requires_grad.intersection(layer.inputs):
                self.requires_grad.add(name)

    @property
    def has_loss(self) -> bool:
        return bool(self.loss_layers)

    @property
    def main_loss(self) -> Loss:
        """The first loss layer. Code that also serves networks without one asks `has_loss`."""
        if not self.has_loss:
            raise InputError("the network has no loss layer")
        return next(iter(self.loss_layers.values()))

    def _add_tensors(self, name: str, declared: dict[str, dict[str, TensorSpec]]) -> None:
        self.tensor_names[name] = {}
        for part, tensor in declared[name].items():
            if tensor.size > MAX_WEIGHTS:
                raise InputError(f"{tensor.size:,} weights are past the limit of {MAX_WEIGHTS:,}")
            owner = tensor.shared_from or name
            if tensor.shared_from:
                _check_shareable(owner, part, tensor, declared.get(owner, {}))
            self.tensor_names[name][part] = f"{owner}.{part}"
            self.tensors[f"{owner}.{part}"] = declared[owner][part]

    def _mark_hidden(self) -> None:
        weights = {name for name, t in self.tensors.items() if t.role == "weight" and t.lr_scale}
        users = [name for name, own in self.tensor_names.items() if weights & set(own.values())]
        for name in self.needed_for(source for n in users for source in self.layers[n].inputs):
            for tensor in weights.intersection(self.tensor_names[name].values()):
                self.tensors[tensor] = self.tensors[tensor]._replace(hidden=True)

    def input_shapes(self, name: str) -> list[Shape]:
        return [self.shapes[source] for source in self.layers[name].inputs]

    def needed_for(self, names: Iterable[str]) -> list[str]:
        """The named layers and all that they depend on, in running order."""
        needed = set(names)
        for name in reversed(self.layers):
            if name in needed:
                needed.update(self.layers[name].inputs)
        return [name for name in self.layers if name in needed]

    def data_for(self, names: Iterable[str]) -> list[Data]:
        """The data layers that the named layers depend on."""
        return [self.data_layers[n] for n in self.needed_for(names) if n in self.data_layers]

    def macs(self, names: Iterable[str]) -> int:
        """The multiply-adds with weights in the named layers, for one sample's forward pass."""
        return sum(self.layers[name].macs(self.input_shapes(name)) for name in names)

    def initial_tensors(self, seed: int) -> dict[str, np.ndarray]:
        """Each tensor's starting values, which depend only on the seed, its name and settings."""
        values = {}
        for name, tensor in self.tensors.items():
            values[name] = tensor.draw(np.random.default_rng([seed, zlib.crc32(name.encode())]))
        return values


def _check_shareable(
    owner: str, part: str, wanted: TensorSpec, offered: dict[str, TensorSpec]
) -> None:
    parameters = [tensor for tensor in offered.values() if tensor.is_parameter]
    if not parameters or any(tensor.shared_from for tensor in parameters):
        raise InputError(f"{owner!r} is no layer with weights of its own to share")
    if part not in offered or offered[part].shape != wanted.shape:
        raise InputError(f"{owner} has no {part} of shape {wanted.shape} to share")


def _wired(layers: Mapping[str, Layer]) -> dict[str, Layer]:
    """The layers with every input named and known."""
    wired: dict[str, Layer] = {}
    losses = loss_layers(layers)
    for name, layer in layers.items():
        if not NAME.fullmatch(name):
            raise InputError(f"layer {name!r}: a name is up to 64 letters, digits, _ and -")
        least, most = layer.arity
        if least and not layer.inputs and wired:
            layer = msgspec.structs.replace(layer, inputs=(next(reversed(wired)),))
        with _blaming(name):
            if not least <= len(layer.inputs) <= most:
                wanted = least if least == most else f"{least} to {most}"
                raise InputError(f"{layer.kind} takes {wanted} inputs, not {len(layer.inputs)}")
            for source in layer.inputs:
                if source not in layers:
                    raise InputError(f"its input {source!r} is not a layer")
                if source in losses:
                    raise InputError(f"its input {source} is a loss layer")
        wired[name] = layer
    return wired


def _ordered(layers: dict[str, Layer]) -> list[str]:
    """The names in running order: inputs before their readers, and otherwise as written.

    Nothing reads a loss layer, so those keep their order, and the main one stays the first.
    """
    order: dict[str, None] = {}

    def visit(name: str, path: list[str]) -> None:
        if name in path:
            cycle = " reads ".join([*path[path.index(name) :], name])
            raise InputError(f"layer {name}: it is part of a cycle ({cycle})")
        if name not in order:
            for source in layers[name].inputs:
                visit(source, [*path, name])
            order[name] = None

    for name in layers:
        visit(name, [])
    return list(order)
