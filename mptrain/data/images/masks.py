"""Photos with their masks, for segmentation and for the scoring of heat maps."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec
import numpy as np

from mptrain.data.arrays.access import Array, LazyArray, spread, take
from mptrain.data.dataset import RawData
from mptrain.data.images.boxes import refuse_detection_set
from mptrain.data.images.decoded import Facts, decoded
from mptrain.data.images.listing import MASK_ENDINGS, list_images, stem_of
from mptrain.data.images.verdicts import verdicts
from mptrain.data.preprocessing import MaskCoding, ReadOptions
from mptrain.errors import InputError
from mptrain.runtime.guard import identity

if TYPE_CHECKING:
    from mptrain.data.images.mask_coding import MaskFile

# So many masks show whether their values are classes.
MAX_EXAMINED = 48
# In MVTec's layout, the photos in this subfolder have no defect, and so no mask.

log = logging.getLogger("mptrain")


class OneHot(LazyArray):
    """N×H×W×1 class numbers, as a channel for each class that is 255 where a pixel has it."""

    def __init__(self, numbers: Array, classes: int) -> None:
        self.numbers = numbers
        self.shape = (*numbers.shape[:3], classes)
        self.dtype = np.dtype(np.uint8)
        self.constant = getattr(numbers, "constant", True)

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        rows = np.eye(256, self.shape[3], dtype=np.uint8) * np.uint8(255)
        for target, numbers in zip(out, take(self.numbers, ids), strict=True):
            rows.take(numbers[:, :, 0], axis=0, out=target)


def find_masks(
    folder: Path, names: list[str], source: Path, read_options: ReadOptions | None = None
) -> list["MaskFile | None"]:
    """Return each photo's mask, or None for a good photo without one."""
    from mptrain.data.images.mask_coding import MaskFile  # Loads Pillow.
    from mptrain.data.images.orientation import target_turns

    read_options = read_options or ReadOptions()
    paths = _mask_paths(folder, names, source)
    pairs = [(f"{folder}/{name}", path) for name, path in zip(names, paths, strict=True) if path]
    turns = target_turns(pairs, read_options)
    page = read_options.page
    return [MaskFile(path, turns.get(path, 1), page) if path else None for path in paths]


def _mask_paths(folder: Path, names: list[str], source: Path) -> list[str | None]:
    listing = list_images(source)
    photos = {identity(folder / name) for name in names}
    by_stem: dict[str, list[str]] = {}
    for name in listing.images:
        if identity(listing.folder / name) not in photos:
            by_stem.setdefault(stem_of(name), []).append(f"{listing.folder}/{name}")
    if not by_stem:
        raise InputError(
            "--data and --targets name the same files. If one folder holds both, give patterns "
            f"such as --data '{folder}/*.jpg' --targets '{folder}/*.png'"
        )
    if source.is_file() and len(names) == 1:
        return [str(source)]
    masks: list[str | None] = []
    for name, defective in zip(names, verdicts(folder, names), strict=True):
        candidates = (by_stem.get(stem_of(name) + ending) for ending in MASK_ENDINGS)
        found = next(filter(None, candidates), [])
        if len(found) > 1 or not (found or defective is False):
            raise InputError(f"{listing.folder} has {len(found) or 'no'} masks named like {name}")
        masks.append(found[0] if found else None)
    return masks


def mask_numbers(photo: str, mask: "MaskFile | None", coding: MaskCoding) -> np.ndarray:
    """Return each pixel's class, at the photo's own size."""
    from mptrain.data.images.image_files import image_shape  # Loads Pillow.
    from mptrain.data.images.mask_coding import class_numbers, read_mask

    if mask is None:
        return np.zeros(image_shape(photo)[:2], np.uint8)
    height, width, _ = image_shape(photo, mask.page or 1)
    numbers = class_numbers(read_mask(mask), coding, mask.path)
    if numbers.shape != (height, width):
        raise InputError(
            f"{photo} is {height}x{width}, and its mask {mask.path} is "
            f"{numbers.shape[0]}x{numbers.shape[1]}: they must be of one size"
        )
    return numbers


def read_with_masks(source: Path, read_options: ReadOptions) -> RawData:
    from PIL import Image

    from mptrain.data.images.folders import images_of

    if not read_options.targets:
        refuse_detection_set(list_images(source))
        raise InputError("a segmentation needs --targets: a folder with a mask for each photo")
    targets = Path(read_options.targets)
    images = images_of(source, read_options)
    _mask_paths(images.folder, images.names, targets)  # Before the wait for decoding.
    raw_data = images.read(source, stretch_dim=True)
    masks = find_masks(images.folder, images.names, targets, read_options)
    _, height, width, _ = raw_data.arrays["x"].shape

    def write(out: BinaryIO) -> Facts:
        coding = read_options.masks or _learn(raw_data.arrays["x"], masks, read_options)
        sizes = np.zeros(256, np.int64)
        for photo, mask in zip(images.paths(), masks, strict=True):
            numbers = mask_numbers(photo, mask, coding)
            sizes += np.bincount(numbers.ravel(), minlength=256)
            out.write(
                Image.fromarray(numbers).resize((width, height), Image.Resampling.NEAREST).tobytes()
            )
        facts = {"coding": msgspec.to_builtins(coding), "shares": (sizes / sizes.sum()).tolist()}
        return {"shape": (len(masks), height, width, 1), **facts}

    paths = [mask.path for mask in masks if mask]
    options = (str(source), masks, height, width, read_options.masks, read_options.mask_values)
    numbers, facts = decoded(targets, paths, options, write)
    raw_data.masks = msgspec.convert(facts["coding"], MaskCoding)
    raw_data.arrays["y"] = OneHot(numbers, len(raw_data.masks.values))
    if not read_options.masks:
        _report(raw_data.masks, facts["shares"])
    return raw_data


def _learn(photos: Array, masks: list["MaskFile | None"], read_options: ReadOptions) -> MaskCoding:
    from mptrain.data.images.instances import number_objects, object_coding  # Loads Pillow.
    from mptrain.data.images.mask_coding import learn_coding, read_mask

    found = [(row, mask) for row, mask in enumerate(masks) if mask]
    are_objects = read_options.mask_values == "objects"
    if found and not read_options.mask_values:
        some = (found[place] for place in spread(len(found), MAX_EXAMINED))
        samples = ((take(photos, np.array([row]))[0], read_mask(mask)) for row, mask in some)
        are_objects = number_objects(samples, read_options.targets)
    each = (read_mask(mask) for _, mask in found)
    return object_coding(each) if are_objects else learn_coding(each, read_options.targets)


def _report(coding: MaskCoding, shares: list[float]) -> None:
    if coding.objects:
        log.info("the masks number their objects, so all objects are one class")
    classes = [f"{name} ({share:.2%})" for name, share in zip(coding.names, shares, strict=False)]
    ignored = f"; 255 ({shares[-1]:.2%}) is ignored" if coding.void else ""
    log.info(f"the masks' background is {classes[0]}; classes: {', '.join(classes[1:])}{ignored}")
