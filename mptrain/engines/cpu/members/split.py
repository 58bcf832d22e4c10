"""Finds the network that each member of an ensemble is on its own."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from mptrain.engines.engine import TrainConfig
from mptrain.net.graph import Graph
from mptrain.net.layers.base import SAME_PIXEL, Layer
from mptrain.net.layers.ensemble import members_and_fold
from mptrain.net.layers.join import Slice


class Members(NamedTuple):
    """An ensemble as `number` copies of `graph`, each with its own part of the tensors."""

    number: int
    graph: Graph
    # For each tensor that is divided, the axis along which the members' parts lie.
    axes: dict[str, int]
    fold: Slice | None  # What cuts the fold out of a sample, in a bagged ensemble.


def split_members(graph: Graph, config: TrainConfig) -> Members | None:
    """The graph's members, or None unless each can be trained without a look at the others."""
    optimizer = config.optimizer
    if optimizer.clip or optimizer.method == "muon" or config.skip_below is not None:
        return None
    if len(graph.loss_layers) != 1 or not graph.main_loss.scored(training=True):
        return None
    [(loss_name, loss)] = graph.loss_layers.items()
    learners = graph.shapes[loss.inputs[2]].width
    output, fold = members_and_fold(graph.layers, loss.inputs[2])
    count = graph.shapes[output].width
    names = graph.needed_for([output, loss.target])
    own = _own_layers(graph, names, count)
    if count < 2 or not own or output not in own or loss.target in own:
        return None
    if fold and fold.inputs[0] not in set(names) - own:
        return None
    layers = {name: _for_one_member(graph.layers[name]) for name in names}
    share = loss.coefficient / learners
    layers[loss_name] = replace(loss, inputs=(output, loss.target), coefficient=share)
    member = Graph(layers)
    axes = {}
    for name, tensor in graph.tensors.items():
        part = member.tensors.get(name, tensor).shape
        if part != tensor.shape:
            [axes[name]] = [axis for axis, size in enumerate(part) if size != tensor.shape[axis]]
        elif tensor.lr_scale:
            return None
    return Members(count, member, axes, fold)


def _has_members(layer: Layer) -> bool:
    return "members" in layer.__struct_fields__


def _for_one_member(layer: Any) -> Layer:
    return replace(layer, members=1) if _has_members(layer) else layer


def _own_layers(graph: Graph, names: list[str], count: int) -> set[str] | None:
    """The layers whose values differ by member. None if any layer joins the members."""
    own: set[str] = set()
    for name in names:
        layer = graph.layers[name]
        shapes = graph.input_shapes(name)
        if any(not full.startswith(f"{name}.") for full in graph.tensor_names[name].values()):
            return None
        if not (_has_members(layer) or own.intersection(layer.inputs)):
            if layer.is_random and layer.inputs:
                return None
            continue
        common = [graph.shapes[source] for source in layer.inputs if source not in own]
        if _has_members(layer):
            is_apart = all(shape[:2] == (1, 1) for shape in common)
        else:
            is_apart = not common and layer.receptive_field(shapes) == SAME_PIXEL
        if not is_apart or graph.shapes[name][:2] != (1, count):
            return None
        own.add(name)
    return own
