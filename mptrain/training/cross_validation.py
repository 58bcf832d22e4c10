"""Cross-validation: for each fold, a whole run on the other samples, scored on that fold."""

import io
import logging
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mptrain.data.arrays.access import pieces
from mptrain.data.dataset import Dataset
from mptrain.data.spreadsheet import as_text, write_rows
from mptrain.data.tables.features.encode import NO_FOLD
from mptrain.data.tables.features.later import as_later
from mptrain.errors import InputError
from mptrain.inference.metrics import Metrics, decisions
from mptrain.inference.scored import Scored, joined, score_samples
from mptrain.inference.summary import Optimism, summarize
from mptrain.net.model import Model
from mptrain.runtime.files import write_whole
from mptrain.settings.groups import DataSettings
from mptrain.training.inputs import Inputs
from mptrain.training.run import Run
from mptrain.training.validation import Validation, out_of_fold, plain_share

log = logging.getLogger("mptrain")


def plan_folds(settings: DataSettings, inputs: Inputs) -> list[Inputs]:
    """Each fold's training, validation and test samples.

    A table's folds share the features of all its rows, which use no row's target.
    """
    if not settings.folds:
        return []
    whole = replace(inputs.train, subset=None)
    table = whole.preprocessing.table
    splitter = whole.any_splitter()
    share = plain_share(whole) if settings.val_split is None else settings.val_split
    planned = []
    # Another seed than the members' folds have, so that the two are independent.
    for rest, test in splitter.folds(settings.folds, settings.split_seed + 1):
        if not (len(rest) and len(test)):
            what = f"different values of {splitter.column!r}" if splitter.column else "samples"
            raise InputError(f"there are too few {what} for --folds {settings.folds}: give fewer")
        train = replace(whole, subset=rest)
        val = inputs.val if inputs.val and inputs.val.is_separate else None
        if table and table.bagged:
            val = out_of_fold(train)
        elif val is None and share:
            held = splitter.among(rest).held_out(share, settings.split_seed)
            train = replace(whole, subset=rest[~held])
            val = replace(whole, subset=rest[held]) if held.any() else None
        planned.append(Inputs(train, val, replace(whole, subset=test)))
    return planned


def as_new(data: Dataset, train: Dataset) -> Dataset:
    """The samples as a model of `train` sees new ones: a bagged model's rows are in no fold."""
    table = data.preprocessing.table
    if not (table and table.bagged):
        return data
    ids = data.ids(np.arange(len(data)))
    arrays = data.take(np.arange(len(data)))
    arrays["x"][..., -1] = NO_FOLD
    splitter = data.any_splitter().among(ids)
    if splitter.times is not None:
        assert table.features
        earlier = pieces(train.arrays["x"], train.ids(np.arange(len(train))))
        as_later(table.features, (piece[:, 0, 0] for piece in earlier), arrays["x"][:, 0, 0])
    return Dataset(dict(arrays), data.preprocessing, weights=data.sample_weights, splitter=splitter)


class CrossValidation:
    """The models of some folds, and their results on the samples that each has left out."""

    def __init__(self, run: Run, folds: list[Inputs], models: Iterable[Model]) -> None:
        self.parts: list[tuple[Model, Dataset]] = []
        self.each: list[Scored] = []
        for number, (fold, model) in enumerate(zip(folds, models, strict=True), 1):
            assert fold.test
            test = as_new(fold.test, fold.train)
            with closing(run.inference_engine(model)) as engine:
                self.each.append(score_samples(engine, model, test, run.pool, learnt=fold.train))
            self.parts.append((model, test))
            error, loss = self.each[-1].metrics
            if len(folds) > 1:
                log.info(f"fold {number} of {len(folds)} | error {error:.4g} loss {loss:.4g}")

    def validation(self) -> Validation:
        return Validation(self.parts, joined(self.each), Optimism(is_crossed=len(self.each) > 1))

    def scores(self) -> dict[str, Any]:
        """The mean and the deviation of the folds' scores, and the trivial model's mean."""
        pairs = zip(self.each, self.parts, strict=True)
        summaries = [summarize(scored, model) for scored, (model, _) in pairs]
        facts: dict[str, Any] = {}
        for name in Metrics._fields:
            scores = [summary[name] for summary in summaries]
            trivial = [summary.get(f"trivial_{name}") for summary in summaries]
            facts[f"cv_{name}"] = float(np.mean(scores))
            facts[f"cv_{name}_std"] = float(np.std(scores, ddof=1))
            is_known = None not in trivial
            facts[f"cv_trivial_{name}"] = float(np.array(trivial).mean()) if is_known else None
        return facts


def write_predictions(out: Path, each: list[Scored], model: Model) -> None:
    """Writes a CSV row for each sample, in the data's order and numbered from 1."""
    scored = joined(each)
    if scored.predictions is None or scored.targets is None:
        return
    folds = np.repeat(np.arange(len(each)) + 1, [len(own) for own in each])
    columns: dict[str, np.ndarray] = {"row": scored.rows + 1, "fold": folds}
    if model.target_is_labels:
        labels = np.array([as_text(label) for label in model.classes], object)
        columns["target"] = labels[scored.targets]
        columns["prediction"] = labels[
            decisions(scored.predictions, model.positive, model.threshold)
        ]
        for label, chances in zip(model.classes, scored.predictions.T, strict=True):
            columns[f"probability_{label}"] = chances
    else:
        for place, suffix in enumerate(_suffixes(model, scored.targets.shape[1])):
            columns[f"target{suffix}"] = scored.targets[:, place]
            columns[f"prediction{suffix}"] = scored.predictions[:, place]
    if scored.names:
        columns["file"] = np.array([as_text(name) for name in scored.names], object)
    order = np.argsort(scored.rows, kind="stable")
    with write_whole(out) as file:
        text = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
        write_rows(text, [list(columns)])
        write_rows(text, zip(*(cells[order] for cells in columns.values()), strict=True))
        text.detach()


def _suffixes(model: Model, count: int) -> list[str]:
    """What tells the columns of several targets apart."""
    table = model.preprocessing.table
    if table and table.target:
        return list(table.target_suffixes)
    names = model.preprocessing.label_names or range(count)
    return [f"_{name}" for name in names] if count > 1 else [""]
