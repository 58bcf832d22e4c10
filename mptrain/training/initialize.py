"""The tensors that a run starts from: drawn, measured on the data, or taken from another model."""

import logging

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.raw import folded
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.model import Model, read_model
from mptrain.settings.schema import Settings
from mptrain.training.backbone import pretrained_tensors
from mptrain.training.head import RESCALE, head_tensors, rescaled_targets
from mptrain.training.whitening import is_whitening, whitening_tensors

Tensors = dict[str, np.ndarray]
# A column whose deviation has changed by more than this factor is in another unit.
MAX_DRIFT = 5.0

log = logging.getLogger("mptrain")


def starting_tensors(graph: Graph, settings: Settings, data: Dataset) -> Tensors:
    """Drawn weights, the data's statistics, and over them what --init-from gives."""
    tensors = graph.initial_tensors(settings.seed)
    record = data.preprocessing
    taken = pretrained_tensors(graph, settings)
    if settings.init_from:
        taken |= _inherited(graph, record, settings.init_from)
    for name, layer in graph.data_layers.items():
        if graph.tensor_names[name] and f"{name}.mean" not in taken:
            if layer.array in record.labels:
                raise InputError(f"layer {name}: class labels cannot be normalised")
            measured = data.statistics(layer.array, layer.normalize == "standard")
            for tensor, values in zip(graph.tensor_names[name].values(), measured, strict=False):
                tensors[tensor][...] = values
    tensors |= taken
    for name, own in graph.tensor_names.items():
        if is_whitening(graph, name) and own["weight"] not in taken:
            tensors |= whitening_tensors(graph, name, tensors, data)
    return tensors | head_tensors(graph, record)


def _rescaled(graph: Graph, record: Preprocessing) -> Column | None:
    """The one target, if the network learns it standardised."""
    targets = rescaled_targets(graph, record)
    return targets[0] if len(targets) == 1 and not graph.main_loss.link else None


def _inherited(graph: Graph, record: Preprocessing, path: str) -> Tensors:
    """The tensors of the layers whose every tensor the model has, by name and shape."""
    model = read_model(path)
    theirs = model.tensors | _for_columns(model, record, path)
    theirs |= _for_target(model, _rescaled(graph, record), theirs)
    fitting = {
        k for k, v in theirs.items() if k in graph.tensors and graph.tensors[k].shape == v.shape
    }
    wanted = {
        name: set(tensor_names.values())
        for name, tensor_names in graph.tensor_names.items()
        if tensor_names
    }
    for tensor in head_tensors(graph, record):
        wanted.pop(tensor.partition(".")[0], None)
    taken = [name for name in wanted if fitting >= wanted[name]]
    fresh = [name for name in wanted if name not in taken]
    if not taken:
        raise InputError(f"--init-from: no layer of {path} matches one here in name and shape")
    rest = f"; {', '.join(fresh)} start afresh" if fresh else ""
    log.info(f"took {', '.join(taken)} from {path}{rest}")
    _warn_of_meanings(model, graph, record, path)
    return {tensor: theirs[tensor] for name in taken for tensor in wanted[name]}


def _warn_of_meanings(model: Model, graph: Graph, record: Preprocessing, path: str) -> None:
    """Weights can fit in shape, and yet have been learnt for other inputs or outputs."""
    for name, layer in graph.data_layers.items():
        old = model.graph.data_layers.get(name)
        if old and old.normalize != layer.normalize:
            log.warning(f"{path} learnt with --normalize {old.normalize}, unlike this run")
    for name, labels in record.labels.items():
        earlier = model.preprocessing.labels.get(name, ())
        if len(earlier) == len(labels) and list(map(str, earlier)) != list(map(str, labels)):
            log.warning(f"{path} learnt other classes, and its outputs are taken in their order")


def _is_affine(model: Model, name: str) -> bool:
    """Whether it is a dense layer of one input, with a bias and weights of its own."""
    own = {"weight": f"{name}.weight", "bias": f"{name}.bias"}
    return model.graph.layers[name].is_affine and model.graph.tensor_names[name] == own


def _for_columns(model: Model, record: Preprocessing, path: str) -> Tensors:
    """The layers that read a table, changed to give the same results from this one's features."""
    old = model.preprocessing.table
    new = record.table
    layers = model.graph.layers
    if not (old and new) or old.columns == new.columns or old.features or new.features:
        return {}
    sources = {name for name, layer in model.graph.data_layers.items() if layer.array == "x"}
    readers = [name for name, layer in layers.items() if sources.intersection(layer.inputs)]
    normalised = any(model.graph.tensor_names[name] for name in sources)
    if normalised or not all(_is_affine(model, name) for name in readers):
        log.warning(f"{path} learnt from columns of another order or scale: it may start badly")
        return {}
    changed: Tensors = {}
    for name in readers:
        weights, shift = _recoded(model.tensors[f"{name}.weight"], old, new)
        changed |= {
            f"{name}.weight": weights,
            f"{name}.bias": model.tensors[f"{name}.bias"] + shift,
        }
    # With no column in common, drawn weights are a better start than zeros.
    return changed if any(changed[f"{name}.weight"].any() for name in readers) else {}


def _recoded(weights: np.ndarray, old: Table, new: Table) -> tuple[np.ndarray, np.ndarray]:
    """Units × features for the new table, and what the bias gains. A new feature gets zeros."""
    ends = np.cumsum([column.width for column in old.columns])[:-1]
    parts = zip(old.columns, np.split(weights.T, ends), strict=True)
    known = {(folded(column.name), column.kind): (column, part) for column, part in parts}
    rows = []
    shift = np.zeros(len(weights), np.float32)
    for column in new.columns:
        own = np.zeros((column.width, len(weights)), np.float32)
        rows.append(own)
        if (key := (folded(column.name), column.kind)) not in known:
            continue
        was, part = known[key]
        if was.marked and column.marked:
            own[-1] = part[-1]
        if column.kind == "category":
            places = {folded(text): place for place, text in enumerate(was.categories)}
            places |= {text: place for place, text in enumerate(was.categories)}
            for place, text in enumerate(column.categories):
                if (found := places.get(text, places.get(folded(text)))) is not None:
                    own[place] = part[found]
            continue
        factor, offset = _conversion(column, was)
        own[0] = part[0] * factor
        shift += part[0] * offset
        if column.marked:  # A missing cell is 0 on both scales.
            own[-1] -= part[0] * offset
    return np.concatenate(rows).T, shift


def _conversion(source: Column, target: Column) -> tuple[float, float]:
    """The factor and the offset that turn one's standardised values into the other's."""
    factor = source.deviation / target.deviation
    if not 1 / MAX_DRIFT < factor < MAX_DRIFT:
        return 1.0, 0.0
    return factor, (source.mean - target.mean) / target.deviation


def _for_target(model: Model, target: Column | None, tensors: Tensors) -> Tensors:
    """The last layer, changed to give the same predictions through this run's `rescale`."""
    was = _rescaled(model.graph, model.preprocessing)
    if not (was and target and folded(was.name) == folded(target.name)):
        return {}
    if not _is_affine(model, last := model.graph.layers[RESCALE].inputs[0]):
        return {}
    factor, offset = _conversion(was, target)
    weight = f"{last}.weight"
    bias = f"{last}.bias"
    return {weight: tensors[weight] * factor, bias: tensors[bias] * factor + offset}
