"""The size that photos are brought to, where a task needs one and the user names none."""

import itertools
import math
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source, is_photos
from mptrain.errors import InputError

BACKBONE_SHAPE = (224, 224, 3)
# A network halves each side five times.
SIDE_UNIT = 32
MAX_MEASURED = 200


def with_photo_size(source: Source, read_options: ReadOptions) -> ReadOptions:
    largest_side = read_options.whole_side
    if not largest_side:
        unsized = read_options.backbone and not (read_options.shape or read_options.patch)
        return (
            replace(read_options, shape=BACKBONE_SHAPE)
            if unsized and is_photos(source)
            else read_options
        )
    if not is_photos(source):
        raise InputError("this --task needs a folder of images")
    if read_options.patch:
        raise InputError("this --task takes whole images: give --shape, and not --patch")
    # A crop would leave part of each photo unjudged.
    read_options = replace(read_options, fit="stretch")
    if read_options.shape:
        return read_options
    from mptrain.data.images.folders import shapes_in  # Loads Pillow.

    shapes = np.array(list(itertools.islice(shapes_in(Path(source)), MAX_MEASURED)))
    if not len(shapes):
        return read_options
    height, width = np.median(shapes[:, :2], 0)
    scale = min(1.0, largest_side / math.sqrt(height * width))
    sides = (SIDE_UNIT * max(1, round(scale * side / SIDE_UNIT)) for side in (height, width))
    return replace(read_options, shape=(*sides, int(shapes[:, 2].max())))
