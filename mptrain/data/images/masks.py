"""Photos with their masks, for segmentation and for the scoring of heat maps."""

import logging
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from mptrain.data.arrays.access import Array, LazyArray, take
from mptrain.data.dataset import RawData
from mptrain.data.images.decoded import Facts, decoded
from mptrain.data.images.listing import list_images, stem_of
from mptrain.data.images.verdicts import verdicts
from mptrain.data.preprocessing import MaskCoding, ReadOptions
from mptrain.errors import InputError
from mptrain.runtime.guard import identity

# What data sets add to a photo's name to name its mask.
MASK_ENDINGS = ("", "_mask", "-mask", "_gt", "_label", "_seg", "_segmentation")
# In MVTec's layout, the photos in this subfolder have no defect, and so no mask.
GOOD = "good"

log = logging.getLogger("mptrain")


class OneHot(LazyArray):
    """From N×H×W×1 class numbers, a channel for each class that is 255 where a pixel has it."""

    def __init__(self, numbers: Array, classes: int) -> None:
        self.numbers = numbers
        self.shape = (*numbers.shape[:3], classes)
        self.dtype = np.dtype(np.uint8)
        self.constant = getattr(numbers, "constant", True)

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        rows = np.eye(256, self.shape[3], dtype=np.uint8) * np.uint8(255)
        for target, numbers in zip(out, take(self.numbers, ids), strict=True):
            rows.take(numbers[:, :, 0], axis=0, out=target)


def is_good(folder: str | Path, name: str) -> bool:
    return Path(folder, name).parent.name.casefold() == GOOD


def find_masks(folder: Path, names: list[str], source: Path) -> list[str | None]:
    """The path of each photo's mask; None for a good photo without one."""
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


def mask_numbers(photo: str, mask: str | None, coding: MaskCoding) -> np.ndarray:
    """Each pixel's class, at the photo's own size."""
    from mptrain.data.images.decode import image_shape  # Loads Pillow.
    from mptrain.data.images.mask_coding import class_numbers, read_mask

    height, width, _ = image_shape(photo)
    if mask is None:
        return np.zeros((height, width), np.uint8)
    numbers = class_numbers(read_mask(mask), coding, mask)
    if numbers.shape != (height, width):
        raise InputError(
            f"{photo} is {height}x{width}, and its mask {mask} is "
            f"{numbers.shape[0]}x{numbers.shape[1]}: they must be of one size"
        )
    return numbers


def read_with_masks(source: Path, read_options: ReadOptions) -> RawData:
    from PIL import Image

    from mptrain.data.images.folders import images_of
    from mptrain.data.images.mask_coding import learn_coding, read_mask

    if not read_options.targets:
        raise InputError("a segmentation needs --targets: a folder with a mask for each photo")
    targets = Path(read_options.targets)
    images = images_of(source, read_options)
    find_masks(images.folder, images.names, targets)  # Before the wait for decoding.
    raw_data = images.whole(source)
    masks = find_masks(images.folder, images.names, targets)
    paths = list(filter(None, masks))
    _, height, width, _ = raw_data.arrays["x"].shape

    def write(out: BinaryIO) -> Facts:
        coding = read_options.masks or learn_coding(map(read_mask, paths), targets)
        sizes = np.zeros(256, np.int64)
        for photo, mask in zip(images.paths(), masks, strict=True):
            numbers = mask_numbers(photo, mask, coding)
            sizes += np.bincount(numbers.ravel(), minlength=256)
            out.write(
                Image.fromarray(numbers).resize((width, height), Image.Resampling.NEAREST).tobytes()
            )
        facts = {"coding": msgspec.to_builtins(coding), "shares": (sizes / sizes.sum()).tolist()}
        return {"shape": (len(masks), height, width, 1), **facts}

    options = ("masks", str(source), images.names, height, width, read_options.masks)
    numbers, facts = decoded(targets, paths, options, write)
    raw_data.masks = msgspec.convert(facts["coding"], MaskCoding)
    raw_data.arrays["y"] = OneHot(numbers, len(raw_data.masks.values))
    if not read_options.masks:
        _report(raw_data.masks, facts["shares"])
    return raw_data


def _report(coding: MaskCoding, shares: list[float]) -> None:
    classes = [f"{name} ({share:.2%})" for name, share in zip(coding.names, shares, strict=False)]
    ignored = f"; 255 ({shares[-1]:.2%}) is ignored" if coding.void else ""
    log.info(f"the masks' background is {classes[0]}; classes: {', '.join(classes[1:])}{ignored}")
