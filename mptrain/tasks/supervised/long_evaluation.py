"""What `evaluation` says of a table, for one that comes in chunks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.inference import measures, scoring, trivial
from mptrain.inference.batches import check_finite
from mptrain.inference.long.ranking import Histogram
from mptrain.inference.long.tally import Rows, Tally, weights_of
from mptrain.inference.metrics import Classified, class_facts, class_scores, decisions
from mptrain.inference.requests import Request
from mptrain.inference.scored import score_samples
from mptrain.inference.session import InferenceSession
from mptrain.inference.summary import summarize
from mptrain.net.model import Model
from mptrain.tasks.supervised.evaluation import beside_trivial, predicts_values

# So many probabilities are held at a time.
MAX_PROBABILITIES = 2**21


def report(session: InferenceSession, parts: Iterator[Dataset], request: Request) -> dict[str, Any]:
    model = session.model
    sums = _ClassSums(model, request) if model.classes and model.target else _ValueSums(model)
    tally = Tally()
    for data in parts:
        tally.add(data, sums.add(session, data))
        del data  # Or two chunks would be held while the next is read.
    some = tally.sample(lambda rows: rows.targets)
    with trivial.scorer(model, sums.mean_target(), tally.count, some) as of_trivial:
        scored = tally.scored(model.graph.main_loss.reports_rmse, of_trivial)
    facts = summarize(scored, model) | {"samples": tally.count}
    return facts | sums.facts(tally) if math.isfinite(facts["loss"]) else facts


class _ValueSums:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._weight = 0.0
        # Measuring from the first targets keeps a large offset from swamping a small variance.
        self._first: np.ndarray | None = None
        # For each target: of the errors' squares and sizes, and of the targets and their squares.
        self._sums: Any = 0.0
        self._varies: Any = False

    def add(self, session: InferenceSession, data: Dataset) -> Rows:
        with session.engine() as (engine, pool):
            plain = replace(data, weights=None, splitter=None)
            scored = score_samples(engine, self._model, plain, pool)
        weights = weights_of(data)
        targets = np.zeros((len(data), 0))
        if scored.predictions is not None and scored.targets is not None:
            targets = scored.targets.astype(np.float64)
            errors = targets - scored.predictions
            self._first = targets[0] if self._first is None else self._first
            away = targets - self._first
            each = np.array([np.square(errors), abs(errors), away, np.square(away)])
            self._sums += (each * weights[:, None]).sum(1)
            self._varies |= away[weights > 0].any(0)
        self._weight += float(weights.sum())
        stored = np.asarray(data.arrays.get("y", targets))
        return Rows(weights, scored.errors, scored.losses, stored, targets.astype(np.float32))

    def mean_target(self) -> np.ndarray | None:
        return None if self._first is None else self._first + self._sums[2] / self._weight

    def facts(self, tally: Tally) -> dict[str, Any]:
        if not predicts_values(self._model) or (mean := self.mean_target()) is None:
            return {}
        squares, sizes, away, away_squares = self._sums / self._weight
        with np.errstate(all="ignore"):
            r2s = 1 - squares / (away_squares - np.square(away))
        r2 = float(r2s[self._varies].mean()) if self._varies.any() else None
        facts: dict[str, Any] = {"mae": float(sizes.mean()), "r2": r2}
        table = self._model.preprocessing.table
        if table and len(mean) > 1:
            facts["per_target"] = {
                column.name: measures.RegressionScores(
                    math.sqrt(squares[n]),
                    float(sizes[n]),
                    float(r2s[n]) if self._varies[n] else None,
                )._asdict()
                for n, column in enumerate(table.targets)
            }
        distances = (rows.weights * abs(rows.marks - mean).mean(1) for *_, rows in tally.each())
        mae = float(sum(own.sum() for own in distances)) / self._weight
        return beside_trivial(facts, {"mae": mae, "r2": None if r2 is None else 0.0})


class _ClassSums:
    def __init__(self, model: Model, request: Request) -> None:
        self._model = model
        self._request = request
        classes = len(model.classes)
        self._histogram = Histogram(classes)
        self._weights = np.zeros(classes)
        self._counts = np.zeros((3, classes), int)  # Of the right rows, the true and the said.
        self._confusion = np.zeros((classes, classes) if request.confusion else 0, int)
        self._bins = measures.Bins(*np.zeros((3, 0)))
        self._top_k_misses = 0.0

    def add(self, session: InferenceSession, data: Dataset) -> Rows:
        step = MAX_PROBABILITIES // len(self._model.classes)
        pieces = []
        for start in range(0, len(data), step):
            rows = np.arange(start, min(start + step, len(data)))
            with session.engine() as (engine, pool):
                some = replace(data, subset=rows, weights=None)
                prefetcher = scoring.output_prefetcher(self._model, some, pool)
                results = scoring.class_results(engine, self._model, prefetcher)
            check_finite(results.chances, "prediction", None, 0)
            pieces.append(self._added(results, weights_of(data)[rows]))
        return Rows(*map(np.concatenate, zip(*pieces, strict=True)))

    def _added(self, results: Classified, weights: np.ndarray) -> Rows:
        _, chances, truths, _, scores = results
        assert scores
        request = self._request
        classes = len(self._weights)
        chosen = decisions(chances, self._model.positive, request.threshold)
        self._histogram.add(chances, truths, weights)
        self._weights += np.bincount(truths, weights, classes)
        each = (truths[truths == chosen], truths, chosen)
        self._counts += [np.bincount(own, minlength=classes) for own in each]
        if request.confusion:
            np.add.at(self._confusion, (truths, chosen), 1)
        if request.top_k:
            self._top_k_misses += weights[class_scores(chances, truths, request.top_k).errors].sum()
        new = measures.calibration_bins(chances.max(1), chances.argmax(1) == truths, weights)
        both = map(np.concatenate, zip(self._bins, new, strict=True))
        self._bins = measures.calibration_bins(*both)
        errors = scores.errors if request.threshold is None else chosen != truths
        marks = self._histogram.bins_of(chances[:, self._model.positive or 0])
        return Rows(weights, errors, scores.losses, truths, marks)

    def mean_target(self) -> np.ndarray:
        return self._weights / self._weights.sum()

    def facts(self, tally: Tally) -> dict[str, Any]:
        model = self._model
        request = self._request
        facts: dict[str, Any] = {}
        if request.threshold is not None:
            facts["threshold"] = request.threshold
        if request.top_k:
            error = float(self._top_k_misses / self._weights.sum())
            facts |= {"top_k": request.top_k, "top_k_error": error}
        facts["auc"], facts["average_precision"] = self._histogram.ranking(model.positive)
        has_interval = facts["auc"] is not None and model.positive is not None
        if has_interval and (ends := self._histogram.auc_interval(model.positive or 0, tally)):
            facts |= ends.facts("auc")
        gaps = abs(self._bins.said - self._bins.found)
        facts["calibration_error"] = float(np.average(gaps, weights=self._bins.sizes))
        numbers = np.arange(len(model.classes))
        of_trivial = trivial.ranking_scores(model, numbers, self._weights, request.top_k)
        facts = beside_trivial(facts, of_trivial)
        if model.positive is not None:
            facts["positive"] = model.classes[model.positive]
        facts["per_class"] = class_facts(model.classes, *self._counts.tolist())
        if request.confusion:
            facts |= {"classes": list(model.classes), "confusion": self._confusion.tolist()}
        return facts
