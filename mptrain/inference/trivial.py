"""The trivial model, which knows only some targets: it gives their mean, or each class's share."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
from msgspec.structs import replace

from mptrain.data.arrays.access import take
from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Samples, Scores, State
from mptrain.engines.factory import make_engine
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.model import Model
from mptrain.runtime.pool import WorkerPool
from mptrain.settings.groups import MachineSettings

# Before the name of a score, it names that of the trivial model.
PREFIX = "trivial_"
# It learns from no more values than this, and scores so many at a time.
MAX_VALUES = 2**22
# Each class that occurs is scored on all classes, which takes too long past so many pairs.
MAX_CLASS_PAIRS = 2**24
# The least share that it gives anything. Data that it has not seen may have what it never saw.
LEAST_SHARE = 1e-6


def is_judged_by_loss(model: Model) -> bool:
    """Whether a good model may have the trivial one's error or worse, since it aims elsewhere.

    Such is one that looks for a rare class, for labels or for pixels, or for a quantile.
    """
    return not model.graph.main_loss.follows_error or model.threshold is not None


def trivial_scores(model: Model, data: Dataset, known: Dataset) -> Scores | None:
    """Each sample's loss and error under the trivial model that has the targets of `known`.

    The losses are those of the main loss alone. None if the target is an inner layer.
    """
    classes = len(model.classes)
    if model.target is None or classes * min(len(data), classes) > MAX_CLASS_PAIRS:
        return None
    with closing(_Constant(model)) as constant:
        return constant.both(*constant.fitted(known), data)


@contextmanager
def scorer(
    model: Model, mean: np.ndarray | None, count: int, some: np.ndarray
) -> Iterator[Callable[[np.ndarray], Scores] | None]:
    """What gives the `trivial_scores` of targets, of which there are too many to hold.

    It knows the `mean` of `count` targets, or each class's share, and `some` of them.
    """
    if model.target is None or mean is None or len(model.classes) ** 2 > MAX_CLASS_PAIRS:
        yield None
        return
    name = model.target.array
    with closing(_Constant(model)) as constant:
        if model.target_is_labels:
            plain, best = constant.of_shares(mean, count)
        else:
            rough, best = constant.fitted(Dataset({name: some}, model.preprocessing))
            plain, best = mean, mean if best is rough else best
        yield lambda own: constant.both(plain, best, Dataset({name: own}, model.preprocessing))


class _Constant:
    """The model's own target and loss layers, with one prediction for every sample and pixel."""

    def __init__(self, model: Model) -> None:
        target = model.target
        assert target
        self._model = model
        self._array = target.array
        self._loss = model.graph.main_loss
        self._shape = model.graph.shapes[self._loss.target]
        self._step = max(1, MAX_VALUES // self._shape.size)
        name = self._loss.target
        layers = {
            f"{name}_said": Data(array="said", shape=self._shape),
            name: replace(target, array="true"),
            f"{name}_cost": replace(self._loss, inputs=(f"{name}_said", name)),
        }
        graph = Graph(layers)
        self._engine = make_engine(MachineSettings(), graph, None, WorkerPool())
        self._engine.set_state(State({key: model.tensors[key] for key in graph.tensors}))

    def close(self) -> None:
        self._engine.close()

    def fitted(self, known: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean target, and the prediction of least loss, which is often the same."""
        loss = self._loss
        if self._model.target_is_labels:
            counts = known.class_sizes(known.sample_weights, self._array)
            return self.of_shares(counts / counts.sum(), len(known))
        fits = len(known) <= self._step and not known.in_runs
        most = self._step // 8 if known.in_runs else self._step  # A long table has little room.
        places = np.arange(len(known)) if fits else known.representatives(most)
        samples = self._samples(np.zeros(self._shape.channels), self._targets(known, places))
        values = self._engine.infer(samples, [loss.target], scored=False).outputs[loss.target]
        means = values.mean((1, 2), np.float64)
        mean = np.average(means, 0, known.sample_weights if fits else None)
        if loss.best_quantile:
            return mean, np.quantile(values, loss.best_quantile, (0, 1, 2))
        return mean, mean

    def of_shares(self, shares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The same, from each class's share of so many samples."""
        shares = np.maximum(shares, (shares == 0) / (2 * count))
        weights = self._loss.weights_of_classes
        return shares, shares * weights if weights else shares

    def both(self, plain: np.ndarray, best: np.ndarray, data: Dataset) -> Scores:
        """The errors of the one prediction, with the losses of the other."""
        scores = self.scores(plain, data)
        return scores if best is plain else scores._replace(losses=self.scores(best, data).losses)

    def scores(self, prediction: np.ndarray, data: Dataset) -> Scores:
        output = self._output_for(prediction)
        if not self._model.target_is_labels:
            return self._scores(output, self._each_part(data))
        present, places = np.unique(self._targets(data, np.arange(len(data))), return_inverse=True)
        scores = self._scores(output, iter([present]))
        return Scores(scores.losses[places], scores.errors[places])

    def _each_part(self, data: Dataset) -> Iterator[np.ndarray]:
        for start in range(0, len(data), self._step):
            yield self._targets(data, np.arange(start, min(start + self._step, len(data))))

    def _scores(self, output: np.ndarray, parts: Iterator[np.ndarray]) -> Scores:
        each = [self._engine.infer(self._samples(output, targets)).scores for targets in parts]
        return Scores(*(np.concatenate(own) for own in zip(*each, strict=True)))

    def _targets(self, data: Dataset, places: np.ndarray) -> np.ndarray:
        return take(data.arrays[self._array], data.ids(places))

    def _samples(self, output: np.ndarray, targets: np.ndarray) -> Samples:
        said = np.empty((len(targets), *self._shape), np.float32)
        said[...] = output
        arrays = {"said": said, "true": np.ascontiguousarray(targets)}
        return Samples(arrays, np.arange(len(targets)))

    def _output_for(self, prediction: np.ndarray) -> np.ndarray:
        """What an output layer would give for that prediction."""
        if self._loss.link == "sigmoid":
            shares = prediction.clip(LEAST_SHARE, 1 - LEAST_SHARE)
            return np.log(shares / (1 - shares))
        return np.log(prediction.clip(LEAST_SHARE**2)) if self._loss.link else prediction


def ranking_scores(
    model: Model, truths: np.ndarray, weights: np.ndarray | None, top_k: int | None
) -> dict[str, float | None]:
    """A classifier's other measures, for the trivial model that knows those very truths."""
    shares = np.bincount(truths, weights, len(model.classes)).astype(np.float64)
    shares /= shares.sum()
    present = np.flatnonzero(shares)
    ranked = np.array([model.positive]) if model.positive in present else present
    several = len(present) > 1
    scores = {
        "auc": 0.5 if several else None,
        "average_precision": float(shares[ranked].mean()) if several else None,
        "calibration_error": 0.0,
    }
    if top_k:
        scores["top_k_error"] = float(np.sort(shares)[::-1][top_k:].sum())
    return scores
