"""Decides whether masks and target images must be turned with their photos.

A photo with an orientation tag is read upright. Some tools draw its mask on the upright photo
and others on the stored pixels, and neither gives the mask a tag.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from mptrain.data.arrays.access import spread
from mptrain.data.images.image_files import QUARTER_TURNS, TURNS, Tag, image_shape, opened, turned
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError

MAX_COMPARED = 200
# Edges are compared on a square of so many cells a side, each the mean of so many pixels a side.
CELLS = 32
CELL_PIXELS = 8
# One pair decides for itself if its edges correlate so much better one way than the other.
CLEAR_ADVANTAGE = 0.3
# Several decide together if their mean advantage is so many standard errors.
CLEAR_ERRORS = 3

Pair = tuple[str, str]  # The paths of a photo and of its target.


def target_turns(pairs: Sequence[Pair], read_options: ReadOptions) -> dict[str, int]:
    """Return, by path, the orientation to apply to each target that matches stored pixels."""
    page = read_options.page or 1
    tags = {pair: _orientation(pair[0], page) for pair in pairs}
    untagged = [pair for pair in pairs if tags[pair] != 1 and _orientation(pair[1], page) == 1]
    is_stored = {pair: _by_proportions(pair, tags[pair], page) for pair in untagged}
    doubtful = [pair for pair in untagged if is_stored[pair] is None]
    if doubtful and read_options.target_orientation:
        is_stored |= dict.fromkeys(doubtful, read_options.target_orientation == "stored")
    elif doubtful:
        compared = [doubtful[place] for place in spread(len(doubtful), MAX_COMPARED)]
        advantages = {pair: _advantage(pair, tags[pair], page) for pair in compared}
        for pair, advantage in advantages.items():
            if advantage is None or abs(advantage) >= CLEAR_ADVANTAGE:
                is_stored[pair] = None if advantage is None else advantage > 0
        # A target that is the same either way needs no decision.
        left = [p for p in doubtful if is_stored[p] is None and advantages.get(p, 0) is not None]
        if left:
            measured = [advantage for advantage in advantages.values() if advantage is not None]
            usual = _usual(list(is_stored.values()), np.array(measured))
            if usual is None:
                raise _unclear(left[0], tags[left[0]])
            is_stored |= dict.fromkeys(left, usual)
    return {pair[1]: tags[pair] for pair in untagged if is_stored[pair]}


def _orientation(path: str, page: int) -> int:
    with opened(path, page) as image:
        # A PNG's own method would decode all of it, in search of a tag after the pixels.
        tag = Image.Image.getexif(image).get(Tag.Orientation)
    return int(tag) if tag and tag in TURNS else 1


def _by_proportions(pair: Pair, tag: int, page: int) -> bool | None:
    """Return whether a target lies as the stored photo does, or None if both ways fit."""
    if tag not in QUARTER_TURNS:
        return None
    height, width, _ = image_shape(pair[0], page)
    if height == width:
        return None
    target_height, target_width, _ = image_shape(pair[1], page)
    return (height > width) != (target_height > target_width)


def _advantage(pair: Pair, tag: int, page: int) -> float | None:
    """Return how much better a target's edges follow the photo's once it is turned.

    The result is None for a target that turning leaves as it is.
    """
    photo, target = (_square(path, page) for path in pair)
    turned_target = turned(target, tag)
    if turned_target.tobytes() == target.tobytes():
        return None
    edges = _edges(photo)
    return float(edges @ _edges(turned_target) - edges @ _edges(target))


def _square(path: str, page: int) -> Image.Image:
    size = (CELLS * CELL_PIXELS, CELLS * CELL_PIXELS)
    with opened(path, page) as image:
        image.draft(None, size)
        ImageOps.exif_transpose(image, in_place=True)
        small = image.resize(size, Image.Resampling.NEAREST)
    return small.convert("F" if small.mode[0] in "IF" else "RGBA")


def _edges(square: Image.Image) -> np.ndarray:
    """Return the strength of the edge at each cell, with a mean of 0 and a length of 1."""
    pixels = np.nan_to_num(np.asarray(square, np.float64), posinf=0, neginf=0)
    cells = pixels.reshape(CELLS, CELL_PIXELS, CELLS, CELL_PIXELS, -1).mean((1, 3))
    strengths = np.hypot(*np.gradient(cells, axis=(0, 1))).sum(2).ravel()
    strengths -= strengths.mean()
    return strengths / (np.linalg.norm(strengths) or 1)


def _usual(decided: list[bool | None], advantages: np.ndarray) -> bool | None:
    """Return whether this set's targets match the stored pixels, or None if that is unclear."""
    if len(advantages) > 2:
        error = advantages.std(ddof=1) / np.sqrt(len(advantages))
        if abs(advantages.mean()) > CLEAR_ERRORS * error:
            return bool(advantages.mean() > 0)
    ways = set(decided) - {None}
    return ways.pop() if len(ways) == 1 else None


def _unclear(pair: Pair, tag: int) -> InputError:
    return InputError(
        f"{pair[0]} is turned by its EXIF orientation tag ({tag}), and {pair[1]} may have been "
        "drawn on its stored pixels or on the upright photo: give --target-orientation stored "
        "or --target-orientation upright"
    )
