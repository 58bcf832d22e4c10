"""Which photos of a folder are defective, and where: by their folders' names, or by their masks."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.images.classes import MASKS_FOLDER, split_folders
from mptrain.data.images.listing import list_images
from mptrain.data.images.masks import find_masks, mask_numbers
from mptrain.data.images.verdicts import defective_photos, verdicts
from mptrain.data.leaks import with_own_copies
from mptrain.data.load import load_like
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.sources import Source, is_photos
from mptrain.errors import InputError
from mptrain.settings.groups import DataSettings


class Truth:
    """The verdicts and masks of a folder. In MVTec's layout, that is its subfolder `test`."""

    def __init__(self, source: Source, read_options: ReadOptions, good_unless_told: bool) -> None:
        """With `good_unless_told`, a folder that says nothing of its photos has only good ones."""
        from mptrain.data.images.mask_coding import learn_coding, read_mask  # Loads Pillow.

        if not is_photos(source):
            raise InputError("an anomaly detector is scored on a folder of images")
        self.source = split_folders(Path(source)).get("test", Path(source))
        listing = list_images(self.source)
        self._folder = listing.folder
        told = verdicts(listing.folder, listing.images)
        beside = listing.folder.resolve().parent / MASKS_FOLDER
        all_good = set(told) == {False} or (good_unless_told and set(told) == {None})
        self._masks = {}
        if read_options.targets or (beside.is_dir() and not all_good):
            folder = Path(read_options.targets or beside)
            found = find_masks(listing.folder, listing.images, folder, read_options)
            self._masks = dict(zip(listing.images, found, strict=True))
            self._coding = learn_coding(map(read_mask, filter(None, found)), folder)
        elif not all_good and defective_photos(listing.folder, listing.images) is None:
            raise InputError(
                f"{self.source} does not say which photos are defective: put the others in a "
                "subfolder named good, or give masks with --targets"
            )
        # Where no photo is named as good, an empty mask says that one is.
        by_name = False in told and None not in told
        self._told = (
            dict(zip(listing.images, told, strict=True)) if by_name or not self._masks else {}
        )

    def marked(self, name: str) -> np.ndarray | None:
        """Which pixels of a photo are defective, or None if there are no masks."""
        if not self._masks:
            return None
        return mask_numbers(f"{self._folder}/{name}", self._masks[name], self._coding) > 0

    def is_defective(self, name: str) -> bool:
        return bool(self._told[name] if self._told else np.any(self.marked(name)))


def load_labelled(
    source: Source, preprocessing: Preprocessing, read_options: ReadOptions, good_unless_told: bool
) -> Dataset:
    """Photos to score a detector on. If any is defective, `y` says of each whether it is."""
    truth = Truth(source, read_options, good_unless_told)
    photos = msgspec.structs.replace(read_options, targets=None, good_only=False, arrays=("x",))
    data = load_like(truth.source, preprocessing, photos)
    assert data.files
    defective = np.array([truth.is_defective(name) for name in data.files], np.int32)
    return replace(data, arrays=data.arrays | {"y": defective}) if defective.any() else data


def load_defects(
    settings: DataSettings, good: Dataset, read_options: ReadOptions
) -> Dataset | None:
    """The photos that are named as defective beside the good ones of --data, if there are any."""
    assert settings.data and good.files
    listing = list_images(Path(settings.data))
    told = zip(listing.images, verdicts(listing.folder, listing.images), strict=True)
    names = {name for name, is_defective in told if is_defective} - set(good.files)
    if not names:
        return None
    photos = msgspec.structs.replace(read_options, good_only=False, only=frozenset(names))
    data = load_like(settings.data, good.preprocessing, photos)
    data = replace(data, arrays=data.arrays | {"y": np.ones(len(data), np.int32)})
    return data if settings.split == "random" else with_own_copies(data)


def defective_in(data: Dataset) -> np.ndarray:
    """Whether each photo is defective, in data from `load_labelled` or held out of training."""
    if "y" not in data.arrays:
        return np.zeros(len(data), bool)
    return np.asarray(data.arrays["y"])[data.ids(np.arange(len(data)))] > 0
