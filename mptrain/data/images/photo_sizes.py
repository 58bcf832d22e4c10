"""The size that photos are brought to, as far as the user leaves it open."""

import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from mptrain.data.images.degrade import parse_degrade
from mptrain.data.images.image_files import BadImage, image_shape
from mptrain.data.images.listing import list_images
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError

# A network halves each side five times.
SIDE_UNIT = 32
MAX_MEASURED = 200
# Image to image, photographs with a longer side than this are cut into patches unasked.
LONGEST_WHOLE_SIDE = 128
PATCH_SIDE = 32

log = logging.getLogger("mptrain")


def shapes_in(source: Path, read_options: ReadOptions) -> Iterator[tuple[int, ...]]:
    """Yield the shape of each image that can be read."""
    listing = list_images(source)
    for name in listing.images:
        with suppress(BadImage):
            yield image_shape(f"{listing.folder}/{name}", read_options.page or 1)


def with_photo_size(source: Path, read_options: ReadOptions) -> ReadOptions:
    """Return the options for training, with the `shape` or the `patch` that the task needs."""
    read_options = with_channels(source, read_options)
    if read_options.whole_side:
        return _for_whole_photos(source, read_options, read_options.whole_side)
    if read_options.shape or read_options.patch:
        return read_options
    if read_options.backbone_size:
        return replace(read_options, shape=(*read_options.backbone_size, 3))
    if read_options.targets or read_options.degrade:
        return _with_patches(source, read_options)
    return read_options


def with_channels(source: Path, read_options: ReadOptions) -> ReadOptions:
    """Return the options with a `shape` of H×W completed: one channel if all photos are grey."""
    if not read_options.shape or len(read_options.shape) == 3:
        return read_options
    any_colour = any(shape[2] == 3 for shape in shapes_in(source, read_options))
    return replace(read_options, shape=(*read_options.shape, 3 if any_colour else 1))


def _for_whole_photos(source: Path, read_options: ReadOptions, largest_side: int) -> ReadOptions:
    if read_options.patch:
        raise InputError("this --task takes whole images: give --shape, and not --patch")
    # A crop would leave part of each photo unjudged.
    read_options = replace(read_options, fit="stretch")
    if read_options.shape:
        return _in_whole_patches(read_options)
    shapes = np.array(list(itertools.islice(shapes_in(source, read_options), MAX_MEASURED)))
    if not len(shapes):
        return read_options
    height, width = np.median(shapes[:, :2], 0)
    scale = min(1.0, largest_side / math.sqrt(height * width))
    unit = read_options.side_unit or SIDE_UNIT
    sides = (_nearest_multiple(scale * side, unit) for side in (height, width))
    return replace(read_options, shape=(*sides, int(shapes[:, 2].max())))


def _in_whole_patches(read_options: ReadOptions) -> ReadOptions:
    """Return the options with a `shape` of which a transformer's patches leave no border out."""
    assert read_options.shape
    *sides, channels = read_options.shape
    unit = read_options.side_unit or 1
    height, width = (_nearest_multiple(side, unit) for side in sides)
    if [height, width] != sides:
        log.info(f"the backbone has patches of {unit} pixels, so photos get {height}x{width}")
    return replace(read_options, shape=(height, width, channels))


def _nearest_multiple(side: float, unit: int) -> int:
    return unit * max(1, round(side / unit))


def _with_patches(source: Path, read_options: ReadOptions) -> ReadOptions:
    size = next(shapes_in(source, read_options), (0, 0))[:2]
    factor = parse_degrade(read_options.degrade).downscale if read_options.degrade else 1
    side = PATCH_SIDE * factor
    large = max(size) > LONGEST_WHOLE_SIDE and min(size) >= side
    return replace(read_options, patch=(side, side)) if large else read_options
