"""Masks drawn over their photos: a run's previews, and a model's worst mistakes."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.inference.maps import blended
from mptrain.inference.mistakes import MAX_SHOWN, Mistakes, sample_names
from mptrain.inference.session import InferenceSession
from mptrain.runs.previews import Panels, Previews

CLASS_COLOURS = np.array(
    [(230, 25, 75), (0, 130, 200), (60, 180, 75), (255, 225, 25), (145, 30, 180), (245, 130, 48)]
)


def with_classes(photos: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The photos' middles, tinted by each pixel's likeliest class unless that is the background."""
    height, width = scores.shape[1:3]
    top = (photos.shape[1] - height) // 2
    left = (photos.shape[2] - width) // 2
    middles = photos[:, top : top + height, left : left + width]
    numbers = scores.argmax(-1)
    return blended(middles, CLASS_COLOURS[(numbers - 1) % len(CLASS_COLOURS)], numbers > 0)


class MaskPreviews(Previews):
    def panels(self, outputs: np.ndarray, targets: np.ndarray) -> Panels:
        photos = self.samples.arrays["x"]
        made = with_classes(photos, outputs)
        return Panels([with_classes(photos, targets), made], made)


def worst_masks(session: InferenceSession, data: Dataset) -> Mistakes:
    """The photos with the most wrong pixels: each under its true mask, and under the predicted."""
    layers = (session.model.graph.output, session.model.graph.main_loss.target)
    with closing(session.values(data, *layers)) as parts:
        errors = np.concatenate([_wrong_shares(*part) for part in parts])
    worst = np.argsort(-errors, kind="stable")[:MAX_SHOWN]
    rising = np.sort(worst)
    parts_of_few = list(session.values(replace(data, subset=data.ids(rising)), *layers))
    order = np.searchsorted(rising, worst)
    outputs, targets = (np.concatenate(own)[order] for own in zip(*parts_of_few, strict=True))
    photos = data.take(worst)["x"]
    names = sample_names(data, worst)
    captions = [[name, f"{errors[n]:.1%} wrong"] for name, n in zip(names, worst, strict=True)]
    images = [with_classes(photos, scores) / 255 for scores in (targets, outputs)]
    return Mistakes(f"the worst of {len(data):,}: true masks beside predicted", captions, images)


def _wrong_shares(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each photo's share of wrong pixels. A pixel that is to be ignored has no class."""
    wrong = (outputs.argmax(-1) != targets.argmax(-1)) & targets.any(-1)
    return wrong.mean((1, 2))
