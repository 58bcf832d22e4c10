"""The class of each image of a folder, which is its subfolder."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from mptrain.data.images.listing import RUN_FILES, Listing
from mptrain.errors import InputError

# The words by which the parts of a data set are usually named, and the flag that takes each.
SPLIT_FLAGS = {
    "train": "--data",
    "training": "--data",
    "dev": "--val",
    "eval": "--val",
    "val": "--val",
    "valid": "--val",
    "validation": "--val",
    "test": "--test",
    "testing": "--test",
}
# In MVTec's layout, the masks are in this folder beside train and test.
MASKS_FOLDER = "ground_truth"
PHOTOS_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos?|inputs?", re.IGNORECASE)
TARGETS_FOLDER = re.compile(
    r"masks?|labels?|annotations?|targets?|gt|ground_?truth|segmentation\w*", re.IGNORECASE
)

log = logging.getLogger("mptrain")


def split_folders(folder: Path) -> dict[str, Path]:
    """By setting, the subfolders that are the parts of a data set; none unless all plainly are.

    A run folder, annotations or masks may lie beside them, but other photos may not.
    """
    try:
        names = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())
    except (OSError, ValueError):
        return {}
    parts = [name for name in names if name.lower() in SPLIT_FLAGS]
    splits = {SPLIT_FLAGS[name.lower()].removeprefix("--"): folder / name for name in parts}
    if "data" not in splits or not 2 <= len(splits) == len(parts):
        return {}
    for name in set(names) - set(parts) - {MASKS_FOLDER}:
        other = Listing(folder / name)
        is_run = all((folder / name / file).exists() for file in RUN_FILES)
        if not (name.startswith((".", "__MACOSX")) or is_run):
            with suppress(OSError):
                other.add_folder("")
        if other.images:
            return {}
    return splits


def class_of(name: str) -> str:
    return name.partition("/")[0]


def check_classes(listing: Listing, training: bool) -> None:
    """Refuse a folder whose subfolders are not classes."""
    folder = listing.folder
    if loose := next((name for name in listing.images if "/" not in name), None):
        raise InputError(
            f"{folder / loose} is in no class's subfolder: move it, or give --task autoencode"
        )
    for name in listing.empty_subfolders():
        log.warning(f"the subfolder {name!r} of {folder} has no images, so it is not a class")
    if not training:
        return
    classes = sorted(set(map(class_of, listing.images)))
    if len(classes) == 1:
        raise InputError(
            f"{folder} has images in only one subfolder, {classes[0]!r}, so there is only one "
            f"class: give --data {folder / classes[0]} if the classes are in there, "
            "or --task autoencode"
        )
    _refuse_splits(listing, classes)
    _report_other_layouts(listing, classes)


def _report_other_layouts(listing: Listing, classes: list[str]) -> None:
    """These may be meant, so they get only a warning."""
    folder = listing.folder
    photos = next(filter(PHOTOS_FOLDER.fullmatch, classes), None)
    masks = next(filter(TARGETS_FOLDER.fullmatch, classes), None)
    if photos and masks:
        log.warning(
            f"took the subfolders {photos!r} and {masks!r} for classes: to learn one from the "
            f"other, give --data {folder / photos} --targets {folder / masks}"
        )
        return
    inner: dict[str, set[str]] = {name: set() for name in classes}
    for name in listing.images:
        if name.count("/") > 1:
            inner[class_of(name)].add(name.split("/")[1])
    shared = inner[classes[0]]
    if len(shared) > 1 and all(own == shared for own in inner.values()):
        first, second = sorted(shared)[:2]
        log.warning(
            f"each class of {folder} has the same subfolders, such as {first!r} and {second!r}, "
            f"which are all read as one: if those are the classes, give --data one of the "
            f"folders above them, such as {classes[0]!r}"
        )


def _refuse_splits(listing: Listing, classes: list[str]) -> None:
    splits: dict[str, str] = {}
    for name in classes:
        for word in re.findall("[a-z]+", name.lower()):
            if word in SPLIT_FLAGS:
                splits.setdefault(SPLIT_FLAGS[word], name)
                break
    if "--data" not in splits or len(splits) < 2:
        return
    # Among other classes, "train" and "test tube" are just two things to recognise.
    nested = any(class_of(n) == splits["--data"] and n.count("/") > 1 for n in listing.images)
    if len(splits) == len(classes) or (nested and len(classes) <= len(splits) + 2):
        flags = [flag for flag in ("--data", "--val", "--test") if flag in splits]
        advice = " ".join(f"{flag} {listing.folder / splits[flag]}" for flag in flags)
        raise InputError(
            f"the subfolders of {listing.folder} are parts of a data set, not classes: "
            f"give {advice}"
        )
