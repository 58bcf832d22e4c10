"""An anomaly detector at work: verdicts, heat maps, and its quality on MVTec's layout."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import AnomalyLevels, ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference.features import each_value
from mptrain.inference.maps import PhotoMaps, blended, each_photo, enlarged
from mptrain.inference.mistakes import MAX_SHOWN, Mistakes, sample_names
from mptrain.inference.session import InferenceSession
from mptrain.inference.uncertainty import auc_interval, share_interval
from mptrain.net.model import Model
from mptrain.tasks.anomaly.truth import Truth, defective_in

HEAT_MAP = "heat_map"
# A heat map's colours, by the way from a typical good patch (0) to the threshold (1).
HEATS = (0.5, 0.75, 1.0, 1.5)
HEAT_COLOURS = np.array([(0, 60, 255), (0, 220, 220), (255, 240, 0), (255, 0, 0)])
# Pixels are ranked by the leading bits of their float32 scores, so that memory stays flat.
DROPPED_BITS = 13


def levels_of(model: Model) -> AnomalyLevels:
    if model.preprocessing.anomaly is None or HEAT_MAP not in model.graph.layers:
        raise InputError("the model is an anomaly detector without a threshold or a heat map")
    return model.preprocessing.anomaly


def threshold_of(model: Model, given: float | None) -> float:
    """The user's threshold, or else the model's."""
    stored = levels_of(model).threshold
    return stored if given is None else given


def heat_map(photo: PhotoMaps, model: Model, threshold: float) -> Iterator[np.ndarray]:
    """Strips of the photo under its heat map, which is the second of its maps."""
    from mptrain.data.images.decode import ImageReader  # Loads Pillow.

    ranges = {k[2:]: v for k, v in model.preprocessing.pixel_ranges.items() if k.startswith("x.")}
    pixels = ImageReader([photo.path], ranges, photo.page).read(photo.path, 3)
    return _under_heat(pixels, photo.maps[1], model, threshold)


def _under_heat(
    pixels: np.ndarray, distances: np.ndarray, model: Model, threshold: float
) -> Iterator[np.ndarray]:
    typical = levels_of(model).typical
    span = max(threshold - typical, np.finfo(np.float32).eps)
    for rows, [strip] in enlarged(distances, *pixels.shape[:2]):
        heats = (strip - typical) / span
        colours = np.stack([np.interp(heats, HEATS, own) for own in HEAT_COLOURS.T], -1)
        yield blended(pixels[rows], colours, np.interp(heats, (HEATS[0], 1), (0, 1)))


def _auc(good: np.ndarray, defective: np.ndarray) -> float | None:
    """The AUROC, from the counts of each kind at each score, rising. A tie counts half."""
    pairs = float(good.sum()) * float(defective.sum())
    return float(defective @ (good.cumsum() - good / 2)) / pairs if pairs else None


def verdict_facts(
    scores: np.ndarray, defective: np.ndarray, threshold: float, units: np.ndarray | None = None
) -> dict[str, Any]:
    """The share of wrong verdicts and the AUROC, with their intervals.

    A detector that does not look has an AUROC of a half. Good photos alone cannot show it beaten.
    """
    distinct, ranks = np.unique(scores, return_inverse=True)
    counts = [np.bincount(ranks[own], minlength=len(distinct)) for own in (~defective, defective)]
    wrong = (scores > threshold) != defective
    facts: dict[str, Any] = {"error": float(wrong.mean())}
    facts |= share_interval(wrong, units).facts("error") | {"auc": _auc(*counts)}
    if interval := auc_interval(scores, defective, units):
        facts |= interval.facts("auc") | {"trivial_auc": 0.5, "beats_trivial": interval.low > 0.5}
    return facts


def report(
    session: InferenceSession, source: Source, read_options: ReadOptions, threshold: float | None
) -> dict[str, Any]:
    """The AUROC of photos and of pixels, the share of wrong verdicts, and each folder's alarms."""
    model = session.model
    truth = Truth(source, read_options, good_unless_told=False)
    threshold = threshold_of(model, threshold)
    # The good pixels and the defective ones at each score.
    pixel_counts = np.zeros((2, 2 ** (31 - DROPPED_BITS)), np.int64)
    scores = []
    defective = []
    kinds = []
    units = []
    layers = [model.graph.output, HEAT_MAP]
    photos = each_photo(session, truth.source, read_options, layers, finds_copies=True)
    with closing(photos):
        for photo in photos:
            scores.append(photo.maps[0].item())
            defective.append(truth.is_defective(photo.name))
            units.append(photo.unit)
            kinds.append(Path(photo.path).parent.name)
            if (marked := truth.marked(photo.name)) is not None:
                for rows, [distances] in enlarged(photo.maps[1], *marked.shape):
                    bins = abs(distances).view(np.int32) >> DROPPED_BITS
                    np.add.at(pixel_counts, (marked[rows].view(np.uint8), bins), 1)
    facts = verdict_facts(np.array(scores), np.array(defective), threshold, np.array(units))
    facts |= {"pixel_auc": _auc(*pixel_counts), "threshold": threshold, "samples": len(scores)}
    alarms = np.array(scores) > threshold
    facts["per_class"] = {
        kind: {
            "called_anomaly": float(alarms[np.array(kinds) == kind].mean()),
            "samples": kinds.count(kind),
        }
        for kind in sorted(set(kinds))
    }
    return facts


def wrong_verdicts(session: InferenceSession, data: Dataset) -> Mistakes:
    """The missed defects and the false alarms, farthest from the threshold first."""
    model = session.model
    threshold = threshold_of(model, None)
    with session.engine() as (engine, pool):
        parts = list(each_value(engine, pool, data, [model.graph.output, HEAT_MAP]))
    scores, maps = (np.concatenate(own) for own in zip(*parts, strict=True))
    scores = scores.ravel()
    defective = defective_in(data)
    wrong = np.flatnonzero((scores > threshold) != defective)
    worst = wrong[np.argsort(-abs(scores[wrong] - threshold), kind="stable")[:MAX_SHOWN]]
    captions = [
        [name, f"{'missed defect' if defective[n] else 'false alarm'}: {scores[n]:.3g}"]
        for name, n in zip(sample_names(data, worst), worst, strict=True)
    ]
    title = f"{len(wrong):,} of {len(data):,} verdicts are wrong, at a threshold of {threshold:.3g}"
    if not len(worst):
        return Mistakes(title, captions, [])
    photos = data.take(worst)["x"]
    heated = [
        np.concatenate(list(_under_heat(photo, own, model, threshold)))
        for photo, own in zip(photos, maps[worst], strict=True)
    ]
    return Mistakes(title, captions, [photos / 255, np.array(heated) / 255])
