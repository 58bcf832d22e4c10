"""Which pixel values of a set of masks are classes, and which are only the edges between them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from mptrain.data.images.image_files import opened, turned
from mptrain.data.preprocessing import MaskCoding, unpacked
from mptrain.errors import InputError

MAX_CLASSES = 255
VOID = 255  # Among class numbers, as in Pascal VOC: a pixel that nobody labelled.
GREY = 0x010101  # Times a level, that grey as a packed colour.
# A value is a class if this share of its pixels have it in all four neighbours too.
MIN_FLAT_SHARE = 0.25
MIN_FLAT_PIXELS = 9
# JPEG leaves flat patches that are up to so many levels off.
JPEG_LEVELS = 12


class MaskFile(NamedTuple):
    path: str
    orientation: int = 1  # Its photo's, if it was drawn on that photo's stored pixels.
    page: int | None = None


class Mask(NamedTuple):
    colours: np.ndarray  # H×W, as 0xRRGGBB.
    indices: np.ndarray | None  # Of an image with a palette that is not simply the greys.
    lossy: bool
    values: np.ndarray  # The numbers that the file holds, or else its colours.


def read_mask(file: MaskFile | str) -> Mask:
    """Return a mask upright, with transparent pixels black."""
    path, orientation, page = MaskFile(file) if isinstance(file, str) else file
    with opened(path, page) as stored:
        lossy = stored.format in ("JPEG", "MPO", "AVIF")
        ImageOps.exif_transpose(stored, in_place=True)
        image = turned(stored, orientation)
        if image.mode[0] in "IF":
            values = np.nan_to_num(np.asarray(image))
            levels = values * (255 / values.max()) if values.max() > 255 else values
            return Mask(np.rint(levels.clip(0)).astype(np.int32) * GREY, None, lossy, values)
        if image.mode in ("1", "L"):
            values = np.asarray(image.convert("L"))
            return Mask(values * np.int32(GREY), None, lossy, values)
        indices = np.asarray(image) if image.mode == "P" else None
        rgba = image.convert("RGBA")
        flat = Image.alpha_composite(Image.new("RGBA", rgba.size, "black"), rgba)
        colours = _packed(np.asarray(flat)[:, :, :3])
    if indices is not None and np.array_equal(colours, indices * np.int32(GREY)):
        return Mask(colours, None, lossy, indices)
    if indices is not None and not colours[indices == 0].any():
        return Mask(colours, indices, lossy, indices)
    return Mask(colours, indices, lossy, colours if (colours % GREY).any() else colours // GREY)


def _packed(rgb: np.ndarray) -> np.ndarray:
    return rgb @ np.array([2**16, 2**8, 1], np.int32)


def _counts(values: np.ndarray) -> dict[int, int]:
    distinct, counts = np.unique(values, return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def _flat(colours: np.ndarray) -> np.ndarray:
    middle = colours[1:-1, 1:-1]
    same = (middle == colours[:-2, 1:-1]) & (middle == colours[2:, 1:-1])
    same &= (middle == colours[1:-1, :-2]) & (middle == colours[1:-1, 2:])
    return middle[same]


def learn_coding(masks: Iterable[Mask], where: object) -> MaskCoding:
    pixels: Counter[int] = Counter()
    flat: Counter[int] = Counter()
    palette: set[tuple[int, int]] = set()  # Pairs of an index and its colour.
    all_indexed = True
    lossy = False
    has_void = False
    for mask in masks:
        counts = _counts(mask.colours)
        pixels.update(counts)
        flat.update(_counts(_flat(mask.colours)))
        lossy |= mask.lossy
        has_void |= VOID * GREY in counts and len(counts.keys() - {0}) > 1
        if mask.indices is None:
            all_indexed &= counts.keys() == {0}
        else:
            indices, firsts = np.unique(mask.indices, return_index=True)
            palette.update(zip(indices.tolist(), mask.colours.flat[firsts].tolist(), strict=True))
    colour_of = dict(sorted(palette))
    all_grey = all(colour % GREY == 0 for colour in pixels)
    # An optimiser gives each file a palette of its own, whose indices mean nothing.
    agreed = all_indexed and len(colour_of) == len(palette) == len(set(colour_of.values()))
    if palette and agreed and not all_grey:
        colour_of = {0: 0} | colour_of
        void = len(colour_of) > 2 and colour_of.pop(VOID, None) is not None
        coding = MaskCoding("index", tuple(colour_of), tuple(colour_of.values()), void)
    elif all_grey and not lossy and (numbers := _class_numbers(pixels, flat, has_void)):
        coding = numbers
    else:
        colours = _flat_colours(pixels, flat, lossy)
        values = [c // GREY for c in colours] if all_grey else range(len(colours))
        coding = MaskCoding("grey" if all_grey else "colour", tuple(values), tuple(colours))
    if not 2 <= len(coding.values) <= MAX_CLASSES:
        raise InputError(
            f"the masks in {where} must show 2 to {MAX_CLASSES} classes with the background, "
            f"not {len(coding.values):,}"
        )
    return coding


def _class_numbers(pixels: Counter[int], flat: Counter[int], has_void: bool) -> MaskCoding | None:
    """Return the coding of grey masks that hold 0, 1, 2 and so on, perhaps with a void."""
    levels = sorted({0, *(colour // GREY for colour in pixels)} - {VOID})
    filled = sum(flat[level * GREY] > 0 for level in levels[1:])
    # The edges of a white shape may use the same levels, but fill no area.
    if VOID * GREY in pixels and (not filled or levels[1] > JPEG_LEVELS):
        return None
    if VOID * GREY in pixels and not has_void and levels == [0, 1]:
        return None  # Some masks are of 0 and 1, and others of 0 and 255.
    if 2 * filled < len(levels) - 1 and len(levels) > 4:
        return None
    colours = tuple(level * GREY for level in levels)
    return MaskCoding("grey", tuple(levels), colours, VOID * GREY in pixels)


def _flat_colours(pixels: Counter[int], flat: Counter[int], lossy: bool) -> list[int]:
    """Return the colours that fill areas, led by the background: black, or else the commonest."""
    colours: list[int] = []
    for colour, count in flat.most_common():
        if count >= max(MIN_FLAT_PIXELS, MIN_FLAT_SHARE * pixels[colour]):
            apart = abs(unpacked(colours) - unpacked([colour])).max(1) if colours else np.ones(0)
            if (apart > JPEG_LEVELS).all():
                colours.append(colour)
    if not colours:
        colours = [pixels.most_common(1)[0][0]]
    background = 0 if 0 in colours else colours[0]
    # Thin lines fill no area, and JPEG leaves few flat pixels in a small shape.
    seen = list(pixels)
    farthest = seen[np.square(unpacked(seen) - unpacked([background])).sum(1).argmax()]
    if len(colours) == 1 and farthest != background:
        colours.append(farthest)
    if lossy and len(colours) == 2 and all(colour % GREY == 0 for colour in colours):
        colours = [background, farthest]
    return [background, *sorted(set(colours) - {background})]


def class_numbers(mask: Mask, coding: MaskCoding, path: str) -> np.ndarray:
    """Return H×W bytes. A pixel between two classes gets the nearer, and an ignored one VOID."""
    if coding.objects:
        numbers = (mask.values > 0).astype(np.uint8)
        # In a mask of so many objects, or of no others, 255 is an object too.
        if coding.void and 0 < mask.values[mask.values != VOID].max(initial=0) < VOID - 1:
            numbers[mask.values == VOID] = VOID
        return numbers
    exact = coding.kind == "index" and mask.indices is not None
    found = mask.indices if exact else mask.colours
    assert found is not None
    distinct = np.unique(found)
    if len(coding.values) == 2 and not coding.void and not exact and coding.colours[0] == 0:
        # Either way of writing a binary mask is taken, whichever the training masks had.
        if distinct[-1] == GREY:
            return (found > 0).astype(np.uint8)
        if coding.values[1] == 1 and coding.kind == "grey" and distinct[-1] > 127 * GREY:
            return (found > 127 * GREY).astype(np.uint8)
    if exact:
        distances = abs(distinct[:, None] - np.array(coding.values))
    else:
        distances = np.square(unpacked(distinct)[:, None] - unpacked(coding.colours)).sum(2)
    numbers = distances.argmin(1).astype(np.uint8)
    void = (distinct == (VOID if exact else VOID * GREY)) & coding.void
    numbers[void] = VOID
    numbered = exact or (coding.kind == "grey" and coding.values[1] <= JPEG_LEVELS)
    unknown = (distances.min(1) > 0) & ~void
    if numbered and unknown.any():
        value = int(distinct[unknown][0]) % 256
        raise InputError(f"{path} has the class {value}, which the training masks lack")
    return numbers[np.searchsorted(distinct, found)]
