"""The samples on which a model does worst."""

import dataclasses
from typing import NamedTuple

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.inference import scoring
from mptrain.inference.batches import check_finite, in_units
from mptrain.inference.metrics import decisions
from mptrain.inference.outputs import each_whole_batch
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model

MAX_SHOWN = 24


class Mistakes(NamedTuple):
    title: str
    captions: list[list[str]]  # A few lines for each sample, the worst first.
    images: list[np.ndarray]  # In 0..1: the inputs and the outputs, where they are images.


def classify(session: InferenceSession, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's probabilities, and its true class."""
    with session.engine() as (engine, pool):
        prefetcher = scoring.output_prefetcher(session.model, data, pool)
        results = scoring.class_results(engine, session.model, prefetcher)
    check_finite(results.chances, "prediction", None, 0)
    return results.chances, results.truths


def wrong_classes(session: InferenceSession, data: Dataset) -> Mistakes:
    """The wrong samples whose true class got the least probability."""
    chances, truths = classify(session, data)
    names = session.model.classes
    chosen = decisions(chances, session.model.positive, session.model.threshold)
    wrong = np.flatnonzero(chosen != truths)
    worst = wrong[np.argsort(chances[wrong, truths[wrong]], kind="stable")[:MAX_SHOWN]]
    notes = [
        [f"true: {names[truth]}", f"predicted: {names[said]} ({own[said]:.0%})"]
        for own, truth, said in zip(chances[worst], truths[worst], chosen[worst], strict=True)
    ]
    title = f"{len(wrong):,} of {len(data):,} are wrong"
    if notes:
        title += "; the worst"
    return with_samples(Mistakes(title, notes, []), session.model, data, worst)


def largest_errors(session: InferenceSession, data: Dataset) -> Mistakes:
    """The samples with the largest RMSE, and what the network made of them."""
    batches = each_whole_batch(session, data, compare=True)
    errors = np.concatenate([batch.errors(session.model)[0] for batch in batches])
    worst = np.argsort(-errors, kind="stable")[:MAX_SHOWN]
    few = dataclasses.replace(data, subset=data.ids(np.sort(worst)))
    batches = each_whole_batch(session, few, compare=True)
    pairs = [np.array([batch.outputs, batch.targets]) for batch in batches]
    worst_first = np.searchsorted(np.sort(worst), worst)
    outputs, targets = np.concatenate(pairs, 1)[:, worst_first]
    title = f"the largest errors of {len(data):,}"
    notes = [[f"RMSE {error:.4g}"] for error in errors[worst]]
    if outputs[0].size == 1:
        values = zip(targets.flat, outputs.flat, strict=True)
        notes = [[f"true: {true:.6g}", f"predicted: {made:.6g}"] for true, made in values]
    if outputs.shape[1:3] == (1, 1):
        return with_samples(Mistakes(title, notes, []), session.model, data, worst)
    return with_samples(
        Mistakes(f"{title}, with the outputs", notes, [outputs]), session.model, data, worst
    )


def sample_names(data: Dataset, places: np.ndarray) -> list[str]:
    """Each sample's file or --id, or else its number."""
    return [data.files[row] if data.files else f"sample {row + 1}" for row in data.ids(places)]


def with_samples(found: Mistakes, model: Model, data: Dataset, places: np.ndarray) -> Mistakes:
    """The mistakes with their samples' names, and with the inputs if those are images."""
    names = sample_names(data, places)
    captions = [[name, *lines] for name, lines in zip(names, found.captions, strict=True)]
    images = list(found.images)
    source = model.arrays_for(model.graph.output)[0]
    if len(places) and model.preprocessing.kind_of(source) in ("image", "sequence"):
        images.insert(0, in_units(data.take(places)[source]))
    if images:
        # Floats need not be in 0..1. One scale for all keeps inputs and outputs comparable.
        low = min(0, images[0].min())
        high = max(1, images[0].max())
        images = [(own - low) / (high - low) for own in images]
    return Mistakes(found.title, captions, images)
