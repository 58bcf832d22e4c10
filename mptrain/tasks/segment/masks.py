"""A segmentation at work: each photo's mask at its own size."""

from collections.abc import Iterator

import numpy as np

from mptrain.data.preprocessing import MaskCoding, unpacked
from mptrain.errors import InputError
from mptrain.inference.maps import PhotoMaps, enlarged
from mptrain.inference.requests import Picture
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
        yield rows, chosen_classes(logits, threshold)


def chosen_classes(logits: np.ndarray, threshold: float | None) -> np.ndarray:
    """The class of each pixel, from logits with the classes first."""
    if threshold is None:
        return logits.argmax(0)
    return (logits[1] - np.log(threshold / (1 - threshold)) > logits[0]).astype(np.int64)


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
