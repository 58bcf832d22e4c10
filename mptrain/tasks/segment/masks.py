"""A segmentation at work: each photo's mask at its own size, and IoU and Dice."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mptrain.data.images.listing import list_images
from mptrain.data.images.masks import find_masks, mask_numbers
from mptrain.data.preprocessing import MaskCoding, ReadOptions, unpacked
from mptrain.data.sources import Source, is_photos
from mptrain.errors import InputError
from mptrain.inference.maps import PhotoMaps, each_photo, enlarged
from mptrain.inference.requests import Picture
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model


def coding_of(model: Model, threshold: float | None) -> MaskCoding:
    coding = model.preprocessing.masks
    if coding is None or len(coding.values) != model.graph.shapes[model.graph.output].channels:
        raise InputError("the model's classes do not match its output")
    if threshold is not None and (len(coding.values) > 2 or not 0 < threshold < 1):
        raise InputError("--threshold is a probability between 0 and 1, for masks of two classes")
    return coding


def class_strips(photo: PhotoMaps, threshold: float | None) -> Iterator[tuple[slice, np.ndarray]]:
    """The class of each pixel, from the logits that are the photo's first map."""
    for rows, logits in enlarged(photo.maps[0], *photo.size):
        if threshold is not None:
            logits[1] -= np.log(threshold / (1 - threshold))
        yield rows, logits.argmax(0)


def mask_picture(photo: PhotoMaps, coding: MaskCoding, threshold: float | None) -> Picture:
    """A photo's mask in the training masks' values, with their colours as a palette if any."""
    values = np.array([0, *coding.values[1:]], np.uint8)
    palette = None
    if coding.kind != "grey":
        palette = np.zeros((values.max() + 1, 3), np.uint8)
        palette[values] = unpacked(coding.colours)
    elif coding.values[0]:
        # The training masks had another background, which changes places with 0.
        values[1:][values[1:] == 0] = coding.values[0]
    strips = (values[numbers, np.newaxis] for _, numbers in class_strips(photo, threshold))
    return Picture(photo.name, strips, photo.size[0], palette)


def report(
    session: InferenceSession, source: Source, read_options: ReadOptions, threshold: float | None
) -> dict[str, Any]:
    """IoU and Dice, with the pixels pooled over all photos at their own sizes."""
    coding = coding_of(session.model, threshold)
    if not read_options.targets or not is_photos(source):
        raise InputError("a segmentation is scored on a folder of images, with masks in --targets")
    listing = list_images(Path(source))
    found = find_masks(listing.folder, listing.images, Path(read_options.targets), read_options)
    masks = dict(zip(listing.images, found, strict=True))
    classes = len(coding.values)
    counts = np.zeros(256 * classes, np.int64)  # By true class, then predicted.
    samples = 0
    with closing(each_photo(session, source, read_options, [session.model.graph.output])) as photos:
        for photo in photos:
            true = mask_numbers(photo.path, masks[photo.name], coding)
            for rows, chosen in class_strips(photo, threshold):
                pairs = true[rows].astype(np.int64) * classes + chosen
                counts += np.bincount(pairs.ravel(), minlength=len(counts))
            samples += 1
    return _overlaps(counts.reshape(256, classes)[:classes], coding) | {"samples": samples}


def _overlaps(confusion: np.ndarray, coding: MaskCoding) -> dict[str, Any]:
    """Each class's scores, and their means without the background and any absent class."""
    per_class: dict[str, dict[str, Any]] = {}
    for number, name in enumerate(coding.names):
        both = int(confusion[number, number])
        true = int(confusion[number].sum())
        either = true + int(confusion[:, number].sum()) - both
        per_class[name] = {
            "iou": both / either if either else None,
            "dice": 2 * both / (either + both) if either else None,
            "pixels": true,
        }
    facts: dict[str, Any] = {}
    for key in ("iou", "dice"):
        known = [own[key] for own in list(per_class.values())[1:] if own[key] is not None]
        facts[key] = float(np.mean(known)) if known else None
    error = 1 - confusion.trace() / max(1, confusion.sum())
    return facts | {"error": float(error), "per_class": per_class}
