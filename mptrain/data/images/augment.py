"""Augmentation that changes whole photos: random resized crops, turns and colours."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mptrain.data.arrays.access import Array, LazyArray, take
from mptrain.data.dataset import Dataset
from mptrain.data.images.degrade import Degraded
from mptrain.data.images.masks import OneHot
from mptrain.errors import InputError
from mptrain.runtime.threads import MIN_THREADED_VALUES, map_blocks

WORDS = re.compile(r"turn|(zoom|colou?r):(0?\.0*[1-9][0-9]*)")
MAX_ASPECT = 4 / 3
LUMA = np.array([0.299, 0.587, 0.114])
# Keeps these draws apart from others that are seeded by a sample's id.
STREAM = 0xA06
BLOCK_IMAGES = 4


class Augmentation(NamedTuple):
    zoom: float = 1.0  # The least share of the area that a crop keeps.
    colour: float = 0.0  # By which share brightness, contrast and saturation may change.
    turn: bool = False


def parse_photo_augment(text: str | None) -> Augmentation:
    """Return what --augment asks of whole photos. Its other words are a data layer's."""
    chosen = Augmentation()
    for part in (text or "").lower().split(","):
        if not (match := WORDS.fullmatch(part.strip())):
            continue
        if match[1] is None:
            chosen = chosen._replace(turn=True)
        elif match[1] == "zoom":
            chosen = chosen._replace(zoom=float(match[2]))
        else:
            chosen = chosen._replace(colour=float(match[2]))
    return chosen


def augmented(data: Dataset, augmentation: Augmentation, seed: int) -> Dataset:
    """Return the data augmented. Target images get their inputs' crop and turn, not colour."""
    if augmentation == Augmentation():
        return data
    inputs = data.arrays.get("x")
    images = {k: v for k, v in data.arrays.items() if len(v.shape) == 4 and min(v.shape[1:3]) > 1}
    if "x" not in images or any(array.dtype != np.uint8 for array in images.values()):
        raise InputError("--augment zoom, colour and turn need images of bytes")
    if augmentation.colour and images["x"].shape[3] not in (1, 3):
        raise InputError("--augment colour needs grey or RGB images")
    arrays = dict(data.arrays)
    geometric = augmentation._replace(colour=0.0)
    for name, array in images.items():
        if isinstance(array, OneHot):
            arrays[name] = OneHot(Augmented(array.numbers, geometric, seed, True), array.shape[3])
        else:
            arrays[name] = Augmented(array, augmentation if name == "x" else geometric, seed)
    if isinstance(inputs, Degraded):
        arrays["y"] = Augmented(inputs.clean, augmentation, seed)
        arrays["x"] = Degraded(arrays["y"], inputs.degradation)
    return replace(data, arrays=arrays, origin=data)


class Augmented(LazyArray):
    """Augmented images. Draws depend only on the seed and the id, so pairs stay paired."""

    constant = False

    def __init__(
        self, images: Array, augmentation: Augmentation, seed: int, nearest: bool = False
    ) -> None:
        self.images = images
        self.augmentation = augmentation
        self.seed = seed
        self.nearest = nearest
        self.shape = images.shape
        self.dtype = images.dtype

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        out[...] = take(self.images, ids)
        # Pillow lets other threads run while it resizes, which counts only for larger images.
        size = BLOCK_IMAGES if math.prod(self.shape[1:]) >= MIN_THREADED_VALUES else len(ids) + 1
        blocks = [slice(start, start + size) for start in range(0, len(ids), size)]
        map_blocks(lambda block: self._change(out[block], ids[block]), blocks)

    def _change(self, out: np.ndarray, ids: np.ndarray) -> None:
        zoom, colour, turn = self.augmentation
        for image, sample_id in zip(out, ids.tolist(), strict=True):
            draws = np.random.default_rng([STREAM, self.seed, sample_id]).random(8)
            if zoom < 1:
                _resize_crop(image, _crop_box(zoom, *draws[:4]), self.nearest)
            if colour:
                _change_colours(image, *(1 + colour * (2 * draws[4:7] - 1)))
            if turn:
                image[...] = _turned(image, int(8 * draws[7]))


def _crop_box(least: float, area: float, aspect: float, down: float, across: float) -> np.ndarray:
    """Return left, top, right and bottom as shares of the sides, from four draws of 0 to 1."""
    side = math.sqrt(least + (1 - least) * area)
    stretch = MAX_ASPECT ** (aspect - 0.5)
    width = min(1.0, side * stretch)
    height = min(1.0, side / stretch)
    left = across * (1 - width)
    top = down * (1 - height)
    return np.array([left, top, left + width, top + height]).clip(0, 1)


def _resize_crop(image: np.ndarray, box: np.ndarray, nearest: bool) -> None:
    from PIL import Image

    height, width, channels = image.shape
    pixels = tuple((box * (width, height, width, height)).tolist())
    method = Image.Resampling.NEAREST if nearest else Image.Resampling.BILINEAR
    planes = [image] if channels == 3 else [image[:, :, n] for n in range(channels)]
    for plane in planes:
        plane[...] = Image.fromarray(plane).resize((width, height), method, pixels)


def _change_colours(
    image: np.ndarray, brightness: float, contrast: float, saturation: float
) -> None:
    """Change brightness, contrast and saturation. They are linear, so one matrix does it."""
    from PIL import Image

    gain = brightness * contrast
    offset = brightness * (1 - contrast) * float(image[::4, ::4].mean())
    if image.shape[2] == 1:
        levels = np.rint(gain * np.arange(256) + offset).clip(0, 255).astype(np.uint8)
        image[...] = levels[image]
        return
    mixing = gain * (saturation * np.eye(3) + (1 - saturation) * LUMA)
    matrix = np.column_stack([mixing, np.full(3, offset)])
    image[...] = Image.fromarray(image).convert("RGB", tuple(matrix.ravel().tolist()))


def _turned(image: np.ndarray, choice: int) -> np.ndarray:
    """Return one of a square's eight symmetries, or of the four that any other image has."""
    if choice & 1:
        image = image[::-1]
    if choice & 2:
        image = image[:, ::-1]
    if choice & 4 and image.shape[0] == image.shape[1]:
        image = image.swapaxes(0, 1)
    return image.copy()
