"""What `eval` says of a segmentation: IoU, Dice, error and loss, at each photo's own size."""

from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mptrain.data.images.listing import list_images
from mptrain.data.images.masks import find_masks, mask_numbers
from mptrain.data.preprocessing import MaskCoding, ReadOptions
from mptrain.data.sources import Source, is_photos
from mptrain.engines.engine import Scores
from mptrain.errors import InputError
from mptrain.inference.maps import PhotoMaps, each_photo, enlarged
from mptrain.inference.scored import Scored
from mptrain.inference.session import InferenceSession
from mptrain.inference.summary import summarize
from mptrain.inference.trivial import LEAST_SHARE
from mptrain.inference.uncertainty import ratio_interval
from mptrain.net.layers.pixels import DICE_SMOOTHING
from mptrain.net.model import Model
from mptrain.tasks.segment.masks import chosen_classes, coding_of


class Tally(NamedTuple):
    """Sums for each class, over the pixels of a photo that its mask does not ignore."""

    true: np.ndarray
    chosen: np.ndarray
    both: np.ndarray
    chances: np.ndarray  # The class's probabilities.
    true_chances: np.ndarray  # Those in its own pixels.
    surprise: np.ndarray  # The cross-entropy of its own pixels.


def report(
    session: InferenceSession, source: Source, read_options: ReadOptions, threshold: float | None
) -> dict[str, Any]:
    """The scores, with the pixels pooled over all photos."""
    model = session.model
    coding = coding_of(model, threshold)
    if not read_options.targets or not is_photos(source):
        raise InputError("a segmentation is scored on a folder of images, with masks in --targets")
    listing = list_images(Path(source))
    found = find_masks(listing.folder, listing.images, Path(read_options.targets), read_options)
    masks = dict(zip(listing.images, found, strict=True))
    tallies = []
    units = []
    photos = each_photo(session, source, read_options, [model.graph.output], finds_copies=True)
    with closing(photos):
        for photo in photos:
            true = mask_numbers(photo.path, masks[photo.name], coding)
            tallies.append(_tally(photo, true, threshold))
            units.append(photo.unit)
    tally = Tally(*np.stack(tallies, 1))  # Each is photos × classes.
    if not tally.true.any():
        raise InputError(f"the masks in {read_options.targets} ignore every pixel")
    facts = _overlaps(tally, coding, np.array(units))
    facts |= summarize(_scored(tally, model, np.array(units)), model)
    return facts | {"samples": len(units)}


def _tally(photo: PhotoMaps, mask: np.ndarray, threshold: float | None) -> np.ndarray:
    classes = photo.maps[0].shape[2]
    sums = np.zeros((len(Tally._fields), classes))
    for rows, strip in enlarged(photo.maps[0], *photo.size):
        counted = np.flatnonzero(mask[rows] < classes)
        true = mask[rows].ravel()[counted]
        logits = strip.reshape(classes, -1).take(counted, 1)
        chosen = chosen_classes(logits, threshold)
        logits -= logits.max(0)
        odds = np.exp(logits)
        totals = odds.sum(0)
        surprise = np.log(totals) - logits[true, np.arange(len(true))]
        sums += Tally(
            true=np.bincount(true, minlength=classes),
            chosen=np.bincount(chosen, minlength=classes),
            both=np.bincount(true[true == chosen], minlength=classes),
            chances=(odds / totals).sum(1, np.float64),
            true_chances=np.bincount(true, np.exp(-surprise), classes),
            surprise=np.bincount(true, surprise, classes),
        )
    return sums


def _scored(tally: Tally, model: Model, units: np.ndarray) -> Scored:
    """Each photo's results, and the trivial model's. A photo weighs as many as its pixels."""
    pixels = tally.true.sum(1, keepdims=True)
    shares = (tally.true.sum(0) / pixels.sum()).clip(LEAST_SHARE)
    commonest = np.arange(len(shares)) == shares.argmax()
    trivial = Tally(
        true=tally.true,
        chosen=pixels * commonest,
        both=tally.true * commonest,
        chances=pixels * shares,
        true_chances=tally.true * shares,
        surprise=-tally.true * np.log(shares),
    )
    losses, errors = _scores(tally, model)
    weights = pixels[:, 0] / pixels.mean()
    scored = Scored(np.arange(len(units)), units, errors, losses, False, weights)
    scored.trivial = _scores(trivial, model)
    return scored


def _scores(tally: Tally, model: Model) -> Scores:
    """The mean cross-entropy with the loss layer's share of Dice, and the share of wrong pixels."""
    loss = model.graph.main_loss
    pixels = tally.true.sum(1).clip(1)
    dice = (2 * tally.true_chances + DICE_SMOOTHING) / (tally.chances + tally.true + DICE_SMOOTHING)
    losses = tally.surprise.sum(1) / pixels + getattr(loss, "dice", 0) * (1 - dice[:, 1:].mean(1))
    return Scores(loss.coefficient * losses, (tally.true - tally.both).sum(1) / pixels)


def _overlaps(tally: Tally, coding: MaskCoding, units: np.ndarray) -> dict[str, Any]:
    """Each class's scores, and their means without the background and any absent class."""
    sizes = tally.true + tally.chosen
    ratios = {"iou": (tally.both, sizes - tally.both), "dice": (2 * tally.both, sizes)}
    rows: list[dict[str, Any]] = [{} for _ in coding.names]
    facts: dict[str, Any] = {}
    for key, (parts, wholes) in ratios.items():
        for row, part, whole in zip(rows, parts.sum(0), wholes.sum(0), strict=True):
            row[key] = float(part / whole) if whole else None
        known = [row[key] for row in rows[1:] if row[key] is not None]
        facts[key] = float(np.mean(known)) if known else None
        if interval := ratio_interval(parts[:, 1:], wholes[:, 1:], units):
            facts |= interval.facts(key)
    for row, pixels in zip(rows, tally.true.sum(0), strict=True):
        row["pixels"] = int(pixels)
    return facts | {"per_class": dict(zip(coding.names, rows, strict=True))}
