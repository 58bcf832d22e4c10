"""Runs any model over data, for its predictions, a layer's values, or its error and loss."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from mptrain.data.arrays.access import take
from mptrain.data.dataset import Dataset
from mptrain.data.leaks import without_leaks
from mptrain.data.load import load_like, load_parts
from mptrain.data.own_reading import OwnReading
from mptrain.data.preprocessing import ReadOptions
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Request
from mptrain.inference.scored import Scored, score_samples
from mptrain.inference.session import InferenceSession
from mptrain.inference.summary import summarize


def load_unlabelled(session: InferenceSession, request: Request) -> Dataset:
    """The request's data, without any array that its predictions do not need."""
    return load_like(request.source, session.model.preprocessing, _unlabelled(session, request))


def unlabelled_parts(session: InferenceSession, request: Request) -> Iterator[Dataset]:
    """The same in parts."""
    return load_parts(request.source, session.model.preprocessing, _unlabelled(session, request))


def _unlabelled(session: InferenceSession, request: Request) -> ReadOptions:
    model = session.model
    return request.read_options.wanting(model.arrays_for(request.layer or model.graph.output))


def keep_workers_for_chunks(session: InferenceSession) -> None:
    """Have any worker processes last until the session is closed, and not for one chunk only."""
    session.keeps_workers = session.uses_processes and session.model.preprocessing.has_rows


def each_batch(
    session: InferenceSession, request: Request
) -> Generator[PredictionBatch, None, None]:
    """The predictions or a layer's values, in parts."""
    for data in unlabelled_parts(session, request):
        yield from batches_of(session, request, data)
        del data  # Or two chunks would be held while the next is read.


def batches_of(
    session: InferenceSession, request: Request, data: Dataset
) -> Generator[PredictionBatch, None, None]:
    """The same, for one of the `unlabelled_parts`."""
    parts = session.outputs(data, request.layer, request.crops)
    if data.groups is not None and data.files:
        # A photograph gets the mean of its patches.
        values = np.concatenate(list(parts))
        _, firsts = np.unique(data.groups, return_index=True)
        means = [own.mean(0) for own in np.split(values, firsts[1:])]
        yield PredictionBatch([data.files[row] for row in firsts], np.stack(means))
        return
    start = 0
    with closing(parts):
        for values in parts:
            names = data.files[start : start + len(values)] if data.files else None
            yield PredictionBatch(names, values, start=start)
            start += len(values)


def each_whole_batch(
    session: InferenceSession, data: Dataset, compare: bool
) -> Generator[PredictionBatch, None, None]:
    """The predictions as N×H×W×C, in parts. With `compare`, each has its targets too."""
    model = session.model
    layers = [model.graph.output]
    if compare:
        layers.append(model.graph.main_loss.target)
    start = 0
    with closing(session.values(data, *layers)) as parts:
        for values in parts:
            outputs = session.predictions(values[0])
            targets = values[1] if compare else None
            ids = data.ids(np.arange(start, start + len(outputs)))
            names = [data.files[row] for row in ids] if data.files else None
            inputs = None
            if compare and model.makes_images and "x" in data.arrays:
                inputs = take(data.arrays["x"], ids)
            yield PredictionBatch(names, outputs, targets, inputs, start)
            start += len(outputs)


def with_copies_found(data: Dataset) -> Dataset:
    """The data, whose units are now its sets of copies, since those err alike."""
    if len(data) < 2 or isinstance(data.preprocessing, OwnReading):  # Its reader has found them.
        return data
    return without_leaks(data, {}, splits=True, folds=0)[0]


def scored_on(session: InferenceSession, data: Dataset) -> Scored:
    with session.engine() as (engine, pool):
        return score_samples(engine, session.model, with_copies_found(data), pool)


def error_and_loss(session: InferenceSession, data: Dataset) -> dict[str, Any]:
    """The scores that the model's own loss layers give, and the count of samples."""
    return summarize(scored_on(session, data), session.model) | {"samples": len(data)}
