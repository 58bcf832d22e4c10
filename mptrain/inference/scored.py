"""Each sample's error, loss and prediction, from which scores and their error bars are made."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Engine, Samples, Scores
from mptrain.inference.metrics import Metrics, RunningMetrics, class_scores
from mptrain.inference.scoring import class_results, output_prefetcher, with_floored_errors
from mptrain.inference.trivial import trivial_scores
from mptrain.net.model import Model
from mptrain.runtime.pool import WorkerPool

# Past this many values in all, only the errors and the losses are kept.
MAX_PREDICTED_VALUES = 2**25


@dataclass
class Scored:
    """A model's results on some samples. Every array has a row for each."""

    rows: np.ndarray  # Each one's place in its table or data set, from 0.
    # Samples that are not independent share a number: copies, a group, or a stretch of time.
    units: np.ndarray
    errors: np.ndarray  # From 0 to 1, or mean squares if `is_rmse`.
    losses: np.ndarray
    is_rmse: bool
    weights: np.ndarray | None = None
    # These two are there if a prediction is a vector. A target is a class number, or a vector.
    predictions: np.ndarray | None = None
    targets: np.ndarray | None = None
    names: Sequence[str] | None = None  # Their files.
    trivial: Scores | None = None  # The trivial model's results.
    # If each row stands for many samples: the number of equal samples that all are worth.
    worth: float | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def metrics(self) -> Metrics:
        running = RunningMetrics()
        running.add(Scores(self.losses, self.errors), self.weights)
        return running.metrics(self.is_rmse)

    @property
    def digest(self) -> str:
        """Text that is equal for runs that were scored on the same samples."""
        order = np.argsort(self.rows, kind="stable")  # Folds may have dealt them in any way.
        names = [self.names[place] for place in order] if self.names else []
        total = zlib.crc32(self.rows[order].astype(np.int64).tobytes())
        total = zlib.crc32(ascii(names).encode(), total)
        if self.targets is not None:
            total = zlib.crc32(self.targets[order].tobytes(), total)
        return f"{len(self)}-{total:08x}"


def score_samples(
    engine: Engine,
    model: Model,
    data: Dataset,
    pool: WorkerPool,
    crops: int = 1,
    learnt: Dataset | None = None,
) -> Scored:
    """Runs the model, whose tensors the engine has, on data with targets.

    The trivial model knows the targets of `learnt`, the model's training data, or else the data's.
    """
    graph = model.graph
    output = graph.output
    shape = graph.shapes[output]
    is_vector = model.target is not None and (shape.height, shape.width) == (1, 1)
    keeps_values = is_vector and len(data) * shape.size <= MAX_PREDICTED_VALUES
    layers = [output, graph.main_loss.target] if keeps_values or model.floors is not None else []
    prefetcher = output_prefetcher(model, data, pool)
    parts = []
    predictions = []
    targets = []
    for arrays, rows in prefetcher.in_order():
        scores, values = engine.infer(Samples(arrays, rows), layers)
        if model.floors is not None:
            scores = with_floored_errors(model, scores, *(values[name] for name in layers))
        parts.append(scores)
        if keeps_values and model.target:
            with np.errstate(all="ignore"):  # The scores are checked.
                predictions.append(model.predictions(values[output])[:, 0, 0])
            is_labels = model.target_is_labels
            targets.append(
                arrays[model.target.array][rows] if is_labels else values[layers[1]][:, 0, 0]
            )
    if model.target and model.target.normalize != "none" and not model.tensors:
        # The trivial model needs the target's statistics.
        model = replace(model, tensors=engine.get_state(slots=False).tensors)
    ids = data.ids(np.arange(len(data)))
    scored = Scored(
        rows=data.splitter.rows[ids] if data.splitter else ids,
        units=data.units(),
        errors=np.concatenate([part.errors for part in parts]),
        losses=np.concatenate([part.losses for part in parts]),
        is_rmse=graph.main_loss.reports_rmse,
        weights=data.sample_weights,
        predictions=np.concatenate(predictions) if predictions else None,
        targets=np.concatenate(targets) if targets else None,
        names=[data.files[row] for row in ids] if data.files else None,
        trivial=trivial_scores(model, data, learnt or data),
    )
    if crops > 1:
        results = class_results(engine, model, prefetcher, crops)
        scores = class_scores(results.chances, results.truths, graph.main_loss.accepted_ranks)
        scored.losses = scores.losses
        scored.errors = scores.errors.astype(np.float32)
        scored.predictions = results.chances if keeps_values else None
    return scored


def joined(parts: Sequence[Scored]) -> Scored:
    """The results of several folds as one, fold after fold. No unit spans two of them."""

    def together(field: str) -> np.ndarray | None:
        arrays = [getattr(part, field) for part in parts]
        return None if arrays[0] is None else np.concatenate(arrays)

    firsts = np.cumsum([0, *(part.units.max() + 1 for part in parts)])
    names = [name for part in parts for name in part.names or ()]
    known = [part.trivial for part in parts if part.trivial]
    trivial = None
    if len(known) == len(parts):
        trivial = Scores(*(np.concatenate(own) for own in zip(*known, strict=True)))
    return Scored(
        rows=np.concatenate([part.rows for part in parts]),
        units=np.concatenate(
            [part.units + first for part, first in zip(parts, firsts, strict=False)]
        ),
        errors=np.concatenate([part.errors for part in parts]),
        losses=np.concatenate([part.losses for part in parts]),
        is_rmse=parts[0].is_rmse,
        weights=together("weights"),
        predictions=together("predictions"),
        targets=together("targets"),
        names=names or None,
        trivial=trivial,
    )
