"""The samples on which a model does worst."""

import dataclasses
from typing import NamedTuple

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.inference import scoring
from mptrain.inference.batches import check_finite
from mptrain.inference.images import make
from mptrain.inference.session import InferenceSession

MAX_SHOWN = 24


class Mistakes(NamedTuple):
    title: str
    captions: list[list[str]]  # A few lines for each sample, the worst first.
    images: list[np.ndarray]  # In 0..1: the inputs and the outputs, where they are images.


def classify(session: InferenceSession, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's probabilities, and its true class."""
    with session.engine() as (engine, pool):
        prefetcher = scoring.output_prefetcher(session.model, data, pool)
        _, chances, truths, _ = scoring.class_results(engine, session.model, prefetcher)
    check_finite(chances, "prediction", None, 0)
    return chances, truths


def _wrong_classes(session: InferenceSession, data: Dataset) -> tuple[np.ndarray, Mistakes]:
    chances, truths = classify(session, data)
    names = session.model.classes
    wrong = np.flatnonzero(chances.argmax(1) != truths)
    worst = wrong[np.argsort(chances[wrong, truths[wrong]], kind="stable")[:MAX_SHOWN]]
    notes = [
        [f"true: {names[truth]}", f"predicted: {names[own.argmax()]} ({own.max():.0%})"]
        for own, truth in zip(chances[worst], truths[worst], strict=True)
    ]
    title = f"{len(wrong):,} of {len(data):,} are wrong"
    if notes:
        title += "; the worst"
    return worst, Mistakes(title, notes, [])


def _largest_errors(session: InferenceSession, data: Dataset) -> tuple[np.ndarray, Mistakes]:
    batches = make(session, [data], compare=True)
    errors = np.concatenate([batch.errors(session.model)[0] for batch in batches])
    worst = np.argsort(-errors, kind="stable")[:MAX_SHOWN]
    few = dataclasses.replace(data, subset=data.ids(np.sort(worst)))
    batches = make(session, [few], compare=True)
    pairs = [np.array([batch.outputs, batch.targets]) for batch in batches]
    worst_first = np.searchsorted(np.sort(worst), worst)
    outputs, targets = np.concatenate(pairs, 1)[:, worst_first]
    title = f"the largest errors of {len(data):,}"
    notes = [[f"RMSE {error:.4g}"] for error in errors[worst]]
    if outputs[0].size == 1:
        values = zip(targets.flat, outputs.flat, strict=True)
        notes = [[f"true: {true:.6g}", f"predicted: {made:.6g}"] for true, made in values]
    if outputs.shape[1:3] == (1, 1):
        return worst, Mistakes(title, notes, [])
    return worst, Mistakes(f"{title}, with the outputs", notes, [outputs])


def worst_samples(session: InferenceSession, data: Dataset) -> Mistakes:
    """The wrong samples whose true class got the least probability, or the largest errors."""
    model = session.model
    find = _wrong_classes if model.classes and model.target else _largest_errors
    worst, found = find(session, data)
    for caption, row in zip(found.captions, data.ids(worst), strict=True):
        caption.insert(0, data.files[row] if data.files else f"sample {row + 1}")
    source = model.arrays_for(model.graph.output)[0]
    if len(worst) and model.preprocessing.shapes[source][:2] != (1, 1):
        inputs = data.take(worst)[source]
        found.images.insert(0, inputs / 255 if inputs.dtype == np.uint8 else inputs)
    # Floats need not be in 0..1. One scale for all keeps inputs and outputs comparable.
    if found.images:
        low = min(0, found.images[0].min())
        high = max(1, found.images[0].max())
        found.images[:] = [(images - low) / (high - low) for images in found.images]
    return found
