"""Sharper held-out predictions for a few photos, from a frozen backbone's last blocks.

A fold of a run learns four fifths of the photos, wrong labels included, from one layer. Here each
photo is predicted from all others but the doubtful ones, by ridge regression on several layers.
A transformer's vector is sharp enough alone, and the cache of features still has it from the run.
"""

from collections import Counter

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.inference.feature_cache import FeatureCache
from mptrain.inference.features import each_value
from mptrain.inference.session import InferenceSession
from mptrain.net.backbones.base import VECTOR
from mptrain.net.model import Model
from mptrain.runtime.progress import ProgressBar

# With more photos the run's own predictions are good enough, and another pass takes long.
MAX_PHOTOS = 1000
MIN_PHOTOS_A_CLASS = 8
BLOCKS = 3
PHOTOS_AT_ONCE = 16
RIDGE = 0.4
SHRINKAGE = 0.05
ROUNDS = 4
# A photo whose label is less likely than this is not learnt from in the next round.
DOUBTFUL = 0.15
# The share of labels that calibration takes to be random, and the scales of logits that it tries.
NOISE = 0.03
SCALES = np.geomspace(0.01, 10, 80)


def can_help(model: Model, data: Dataset) -> bool:
    """Whether the model is a classifier of few whole photos, on a backbone that has learnt none."""
    if not (model.backbone and model.target_is_labels and model.link == "softmax"):
        return False
    is_few = MIN_PHOTOS_A_CLASS * len(model.classes) <= data.stored <= MAX_PHOTOS
    return is_few and not data.preprocessing.patches and bool(_layers(model))


def _layers(model: Model) -> list[str]:
    """The last frozen maps where the graph forks, or else a frozen transformer's vector."""
    graph = model.graph
    frozen = [name for name in graph.needed_for([graph.output]) if name not in graph.requires_grad]
    maps = [name for name in frozen if min(graph.shapes[name][:2]) > 1]
    readers = Counter(source for layer in graph.layers.values() for source in layer.inputs)
    blocks = [name for name in maps if readers[name] > 1 or name == maps[-1]]
    if len(blocks) >= BLOCKS:
        return blocks[-BLOCKS:]
    return [VECTOR] if VECTOR in frozen else []


def similarities(session: InferenceSession, data: Dataset) -> np.ndarray:
    """Photos × photos: the mean cosine of their blocks' average and largest values."""
    model = session.model
    layers = _layers(model)
    cache = FeatureCache(model.graph, model.tensors, layers, session.options)
    parts = []
    with session.engine() as (engine, pool), ProgressBar(" images") as bar:
        at_once = max(PHOTOS_AT_ONCE, 2 * pool.workers)
        for maps in each_value(engine, pool, data, layers, at_once, cache):
            parts.append([each(own, (1, 2)) for own in maps for each in (np.mean, np.max)])
            bar.show(min(len(data), len(parts) * at_once), len(data))
    cosines = np.zeros((len(data), len(data)))
    for view in zip(*parts, strict=True):
        features = np.concatenate(view).astype(np.float64)
        # The root keeps a few strong channels from deciding alone.
        features = np.sign(features) * np.sqrt(abs(features))
        features -= features.mean(0)
        features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-12
        cosines += features @ features.T
    return cosines / len(parts[0])


def chances(kernel: np.ndarray, truths: np.ndarray, units: np.ndarray, classes: int) -> np.ndarray:
    """Each photo's probabilities, from the photos of the other units."""
    is_trusted = np.ones(len(truths), bool)
    for _ in range(ROUNDS):
        outputs = _left_out(kernel, np.eye(classes)[truths] - 1 / classes, units, is_trusted)
        logits = _discriminated(outputs, truths, is_trusted)
        found = _softmax(logits)
        own = found[np.arange(len(truths)), truths]
        is_trusted = (own >= DOUBTFUL) | (own == found.max(1))
        # A class that is hard to tell must not be doubted away.
        kept = np.bincount(truths, is_trusted, classes) / np.bincount(truths, None, classes).clip(1)
        is_trusted |= kept[truths] < 0.5
    # The two err differently, so their mean ranks better than either.
    return _calibrated(_standardised(logits) + _standardised(outputs), truths)


def _left_out(
    kernel: np.ndarray, targets: np.ndarray, units: np.ndarray, is_learnt: np.ndarray
) -> np.ndarray:
    """The outputs of kernel ridge regression, with each unit left out in turn, in closed form."""
    learnt = np.flatnonzero(is_learnt)
    inverse = np.linalg.inv(kernel[np.ix_(learnt, learnt)] + RIDGE * np.eye(len(learnt)))
    weights = inverse @ targets[learnt]
    outputs = kernel[:, learnt] @ weights
    for unit in np.unique(units[learnt]):
        own = np.flatnonzero(units[learnt] == unit)
        undone = np.linalg.solve(inverse[np.ix_(own, own)], weights[own])
        photos = np.flatnonzero(units == unit)
        outputs[photos] -= kernel[np.ix_(photos, learnt)] @ inverse[:, own] @ undone
    return outputs


def _discriminated(outputs: np.ndarray, truths: np.ndarray, is_trusted: np.ndarray) -> np.ndarray:
    """Logits by linear discriminant analysis, which learns what classes look alike."""
    classes = outputs.shape[1]
    members = np.eye(classes)[truths] * is_trusted[:, None]
    sizes = members.sum(0).clip(1e-6)
    means = members.T @ outputs / sizes[:, None]
    scatter = (outputs - means[truths])[is_trusted]
    covariance = scatter.T @ scatter / len(scatter)
    covariance += (SHRINKAGE * np.trace(covariance) / classes + 1e-12) * np.eye(classes)
    directions = np.linalg.solve(covariance, means.T)
    return outputs @ directions - (means * directions.T).sum(1) / 2 + np.log(sizes)


def _standardised(logits: np.ndarray) -> np.ndarray:
    """The logits in units of the usual gap between a photo's first class and its second."""
    second, first = np.sort(logits, 1)[:, -2:].T
    return logits / (np.median(first - second) + 1e-12)


def _calibrated(logits: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """The probabilities that explain the labels best, if a few of those were given at random."""

    def likelihood(found: np.ndarray) -> float:
        own = found[np.arange(len(truths)), truths]
        return float(np.log((1 - NOISE) * own + NOISE / logits.shape[1]).sum())

    return max((_softmax(logits * scale) for scale in SCALES), key=likelihood)


def _softmax(logits: np.ndarray) -> np.ndarray:
    found = np.exp(logits - logits.max(1, keepdims=True))
    return found / found.sum(1, keepdims=True)
