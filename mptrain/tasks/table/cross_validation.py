"""Cross-validation: for each fold, a whole run on the other rows, scored on that fold."""

import io
import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mptrain.data.arrays.access import take
from mptrain.data.dataset import Dataset
from mptrain.data.spreadsheet import as_text, write_rows
from mptrain.data.tables.features.encode import NO_FOLD
from mptrain.engines.engine import Samples
from mptrain.errors import InputError
from mptrain.inference.metrics import Metrics
from mptrain.inference.scoring import evaluate, output_prefetcher, predictions
from mptrain.net.model import Model, read_model
from mptrain.net.rng import CENTRE
from mptrain.runtime.files import write_whole
from mptrain.settings.groups import DataSettings, TableSettings
from mptrain.settings.settings import Settings
from mptrain.tasks.table.baseline import trivial_metrics
from mptrain.training.inputs import Inputs, out_of_fold
from mptrain.training.loop import Diverged
from mptrain.training.run import Run

# Trains with those settings on those inputs, and says whether the run came to its end.
Train = Callable[[Settings, Inputs], bool]

log = logging.getLogger("mptrain")


class FoldResult(NamedTuple):
    rows: np.ndarray  # Of the data set's arrays.
    predictions: np.ndarray
    metrics: Metrics
    trivial: dict[str, float | None]


def plan_folds(data: DataSettings, columns: TableSettings, inputs: Inputs) -> list[Inputs]:
    """Each fold's training, validation and test rows. They share the features of the whole table,
    which use no row's target."""
    if not data.folds:
        return []
    whole = replace(inputs.train, subset=None)
    table = whole.preprocessing.table
    assert table and whole.splitter
    planned = []
    # Another seed than the members' folds have, so that the two are independent.
    for rest, test in whole.splitter.folds(data.folds, data.split_seed + 1):
        train = replace(whole, subset=rest)
        val = out_of_fold(train) if table.bagged else inputs.val
        if len(rest) and not table.bagged and data.val_split:
            held = whole.splitter.among(rest).held_out(data.val_split, data.split_seed)
            train = replace(whole, subset=rest[~held])
            val = replace(whole, subset=rest[held]) if held.any() else None
        if not (len(train) and len(test)):
            column = columns.split_by or columns.split_time
            what = f"different values of {column!r}" if column else "rows"
            raise InputError(f"there are too few {what} for --folds {data.folds}: give fewer")
        planned.append(Inputs(train, val, replace(whole, subset=test)))
    return planned


def cross_validate(run: Run, folds: list[Inputs], train: Train) -> dict[str, Any] | None:
    """The folds' mean scores, or None if interrupted. Writes the out-of-fold predictions."""
    assert run.folder
    results = []
    for number, fold in enumerate(folds, 1):
        scratch = run.folder.scratch()
        own = run.settings.replace(out=str(scratch), folds=None, profile=False)
        try:
            with _silence():
                if not train(own, fold._replace(test=None)):
                    return None
        except Diverged as error:
            kept = f"The model that was trained before the folds is kept in {run.folder.path}"
            raise Diverged(f"fold {number}: {error.cause}", kept) from None
        model = read_model(scratch)
        shutil.rmtree(scratch)
        assert fold.test
        results.append(_score(run, model, fold.test))
        metrics = results[-1].metrics
        log.info(
            f"fold {number} of {len(folds)} | error {metrics.error:.4g} loss {metrics.loss:.4g}"
        )
    _write_predictions(run.folder.out_of_fold, model, folds[0].train, results)
    summary: dict[str, Any] = {}
    for name in Metrics._fields:
        scores = [getattr(result.metrics, name) for result in results]
        trivial = [result.trivial[name] for result in results]
        summary[f"cv_{name}"] = float(np.mean(scores))
        summary[f"cv_{name}_std"] = float(np.std(scores, ddof=1))
        summary[f"cv_trivial_{name}"] = (
            None if None in trivial else float(np.mean(np.array(trivial)))
        )
    return summary


@contextmanager
def _silence() -> Iterator[None]:
    """Mutes this thread's log, since a fold's run would repeat what the main one has said."""
    thread = threading.get_ident()

    def is_other(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(is_other)
    try:
        yield
    finally:
        log.removeFilter(is_other)


def _score(run: Run, model: Model, test: Dataset) -> FoldResult:
    rows = test.ids(np.arange(len(test)))
    arrays = test.take(np.arange(len(test)))
    if model.preprocessing.table and model.preprocessing.table.bagged:
        arrays["x"][..., -1] = NO_FOLD  # No member has learnt these rows.
    fresh = Dataset(dict(arrays), test.preprocessing, weights=test.sample_weights)
    with closing(run.inference_engine(model)) as engine:
        prefetcher = output_prefetcher(model, fresh, run.pool)
        metrics = evaluate(engine, model, prefetcher)
        parts = [
            predictions(engine, model, Samples(*load), [CENTRE]) for load in prefetcher.in_order()
        ]
    return FoldResult(rows, np.concatenate(parts)[:, 0, 0], metrics, trivial_metrics(model, fresh))


def _write_predictions(out: Path, model: Model, data: Dataset, results: list[FoldResult]) -> None:
    """In the order of the table's rows, which are numbered from 1."""
    assert data.splitter and data.preprocessing.table
    rows = np.concatenate([result.rows for result in results])
    order = np.argsort(rows)
    folds = np.repeat(np.arange(len(results)) + 1, [len(result.rows) for result in results])
    values = np.concatenate([result.predictions for result in results])[order]
    truths = take(data.arrays["y"], rows[order])
    columns: dict[str, Any] = {"row": data.splitter.rows[rows[order]] + 1, "fold": folds[order]}
    if model.target_is_labels:
        labels = np.array([as_text(label) for label in model.classes], object)
        columns |= {"target": labels[truths], "prediction": labels[values.argmax(1)]}
        columns |= zip((f"probability_{label}" for label in model.classes), values.T, strict=True)
    else:
        for place, suffix in enumerate(data.preprocessing.table.target_suffixes):
            columns[f"target{suffix}"] = truths[:, 0, 0, place]
            columns[f"prediction{suffix}"] = values[:, place]
    with write_whole(out) as file:
        text = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
        write_rows(text, [list(columns)])
        write_rows(text, zip(*columns.values(), strict=True))
        text.detach()
