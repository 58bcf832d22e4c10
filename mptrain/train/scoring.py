"""Runs a network over a whole data set, for its outputs or its quality."""

from collections.abc import Iterator

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.feeder import Feeder
from mptrain.engines.engine import Engine, Samples, Watch
from mptrain.errors import InputError
from mptrain.net.draws import CENTRE, View
from mptrain.net.layers.costs import CrossEntropy
from mptrain.net.layers.data import Data
from mptrain.net.model import Model
from mptrain.runtime.team import Team
from mptrain.train.metrics import Classified, class_scores
from mptrain.train.progress import Quality, Tally
from mptrain.train.settings import Crops, choices

OUTPUT_VALUES = 2**23  # In one load's outputs.
CORNERS = [View(down, across) for down in (0, 2) for across in (0, 2)]


def views_for(model: Model, crops: int) -> list[View]:
    """The centre; with 5 or 10 the corners too; with 2 or 10 each of them mirrored too."""
    if crops not in choices(Crops):
        raise InputError(f"--crops is 1, 2, 5 or 10, not {crops}")
    layers = [layer for layer in model.graph.layers.values() if isinstance(layer, Data)]
    if crops > 1 and not (model.link == "softmax" and model.target):
        raise InputError("only a classifier can be run on several crops")
    if crops > 2 and not any(layer.crop or layer.shift for layer in layers):
        raise InputError(f"{crops} crops need a model trained with --augment crop or shift")
    if crops % 2 == 0 and not any(layer.flip for layer in layers):
        raise InputError(f"{crops} crops need a model trained with --augment flip")
    views = [CENTRE, *CORNERS] if crops > 2 else [CENTRE]
    return views + [view._replace(mirrored=True) for view in views if crops % 2 == 0]


def output_feeder(model: Model, data: Dataset, team: Team, layer: str | None = None) -> Feeder:
    """A feeder whose loads are small enough for a layer's values to be held."""
    most = OUTPUT_VALUES // model.graph.shapes[layer or model.graph.output].size
    return Feeder(data, team.shared, 1, min(len(data), most))


def predictions(engine: Engine, model: Model, samples: Samples, views: list[View]) -> np.ndarray:
    """N×H×W×C, averaged over the views."""
    output = model.graph.output
    each = (engine.infer(samples, [output], False, view).outputs[output] for view in views)
    return np.mean([model.predictions(values) for values in each], 0)


def measure(
    engine: Engine, model: Model, loads: Iterator[Samples], watch: Watch | None = None
) -> Quality | None:
    """None if `watch` stopped it."""
    tally = Tally()
    for samples in loads:
        scores = engine.infer(samples, watch=watch).scores
        if len(scores.losses) < len(samples.rows):
            return None
        tally.add(scores)
    return tally.quality(model.graph.main_cost.rooted)


def evaluate(engine: Engine, model: Model, feeder: Feeder, crops: int = 1) -> Quality:
    """With several crops, the error and the plain cross-entropy of their mean probabilities."""
    if crops == 1:
        quality = measure(engine, model, (Samples(*load) for load in feeder.in_order()))
        assert quality is not None
        return quality
    return class_results(engine, model, feeder, crops).quality


def class_results(engine: Engine, model: Model, feeder: Feeder, crops: int = 1) -> Classified:
    views, output, cost = views_for(model, crops), model.graph.output, model.graph.main_cost
    tally, chances, truths = Tally(), [], []
    assert model.target is not None
    for arrays, rows in feeder.in_order():
        truth = arrays[model.target.array][rows]
        truths.append(truth if truth.ndim == 1 else truth.reshape(len(rows), -1).argmax(1))
        if crops == 1:
            scores, outputs = engine.infer(Samples(arrays, rows), [output])
            chances.append(model.predictions(outputs[output])[:, 0, 0])
        else:
            assert isinstance(cost, CrossEntropy)
            chances.append(predictions(engine, model, Samples(arrays, rows), views)[:, 0, 0])
            scores = class_scores(chances[-1], truths[-1], cost.top_k)
        tally.add(scores)
    return Classified(tally.quality(cost.rooted), np.concatenate(chances), np.concatenate(truths))
