"""Chooses the tensors that a run takes from the model that it starts from."""

import logging
from pathlib import Path

import numpy as np

from mptrain.errors import InputError
from mptrain.net.blend import networks_of
from mptrain.net.graph import Graph
from mptrain.net.model import Model, read_model
from mptrain.runs.ownership import NETWORKS
from mptrain.training.warm_start.inputs import for_inputs
from mptrain.training.warm_start.outputs import Tensors, for_outputs

log = logging.getLogger("mptrain")


def inherited_tensors(path: str, run: Model, fixed: Tensors, pretrained: Tensors) -> Tensors:
    """The tensors of each layer of `run` that the model at `path` has, by name and shape.

    Those that read columns or give classes are first rearranged by the names of these. `run` has
    drawn values. The layers in `fixed` follow from the data, and `pretrained` is the backbone.
    """
    model = networks_in(path)
    if not model:
        log.info(f"{path} has no networks to start from, so these start afresh")
        return {}
    graph = run.graph
    _check_backbone(model, pretrained, path)
    theirs = for_inputs(model, run, for_outputs(model, run, fixed))
    candidates = [
        name
        for name, own in graph.tensor_names.items()
        if own and not fixed.keys() & own.values() and name not in graph.data_layers
    ]
    taken = [name for name in candidates if _fits(graph, name, theirs)]
    if not taken:
        raise InputError(
            f"--init-from: no layer of {path} has weights for this network, its columns and its "
            "classes: give the --net or --effort that made it"
        )
    fresh = [name for name in candidates if name not in taken]
    # An input is scaled as before only if the weights that read it are the earlier ones.
    for name in _sources_of(graph, taken):
        _check_normalize(model, graph, name, path)
        if _fits(graph, name, theirs):
            taken.append(name)
    tensors = {key: theirs[key] for name in taken for key in graph.tensor_names[name].values()}
    # A frozen backbone's layers would fill the screen, and are the same in both.
    shown = [name for name in taken if _is_own(graph, name, pretrained)]
    fresh = [name for name in fresh if _is_own(graph, name, pretrained)]
    rest = f"; {', '.join(fresh)} start afresh" if fresh else ""
    log.info(f"took {', '.join(shown) or 'the backbone'} from {path}{rest}")
    return tensors


def networks_in(path: str) -> Model | None:
    """The model without a blend's other members. Its run's folder has networks that it lacks."""
    left_out = Path(path, NETWORKS)
    return networks_of(read_model(left_out if left_out.is_file() else path))


def _fits(graph: Graph, name: str, tensors: Tensors) -> bool:
    """Whether those tensors have all of a layer's, in their shapes."""
    return all(
        key in tensors and tensors[key].shape == graph.tensors[key].shape
        for key in graph.tensor_names[name].values()
    )


def _is_own(graph: Graph, name: str, pretrained: Tensors) -> bool:
    """Whether a layer has tensors that are not a backbone's."""
    return bool(set(graph.tensor_names[name].values()) - pretrained.keys())


def _sources_of(graph: Graph, readers: list[str]) -> list[str]:
    """The data layers whose values reach one of those layers before any other weights."""
    needed = {source for name in readers for source in graph.layers[name].inputs}
    for name in reversed(graph.layers):
        if name in needed and not graph.tensor_names[name]:
            needed.update(graph.layers[name].inputs)
    return [name for name in graph.data_layers if name in needed]


def _check_normalize(model: Model, graph: Graph, name: str, path: str) -> None:
    layer = graph.data_layers[name]
    earlier = model.graph.data_layers.get(name)
    if earlier and earlier.normalize != layer.normalize:
        raise InputError(
            f"--init-from: the weights of {path} are for inputs with "
            f"--normalize {earlier.normalize}, not {layer.normalize}: give that too"
        )


def _check_backbone(model: Model, pretrained: Tensors, path: str) -> None:
    """Refuses another backbone, whose layers have the same names but other features."""
    if not (model.backbone and pretrained):
        return
    for key, values in pretrained.items():
        earlier = model.graph.tensors.get(key)
        if not earlier or earlier.role != "weight" or earlier.lr_scale:
            continue
        if earlier.shape == values.shape and not np.allclose(model.tensors[key], values):
            raise InputError(
                f"--init-from: {path} learnt on another backbone, {model.backbone.name}: "
                "give that one as --backbone"
            )
