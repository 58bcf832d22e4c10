"""The class of each image of a folder, which is its subfolder."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from mptrain.data.images.listing import RUN_FILES, Listing
from mptrain.data.preprocessing import Preprocessing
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
# A numbered or dated part of a collection, such as fold1, batch_02 or 2024-05-01.
BATCH_FOLDER = re.compile(
    r"(fold|batch|lot|run|session|set|shard|split|cam(era)?|line|day|week)([-_ ]?\d+|[-_ ][a-z])"
    r"|(19|20)\d\d[-_.]?\d\d([-_.]?\d\d)?",
    re.IGNORECASE,
)

log = logging.getLogger("mptrain")


def split_folders(folder: Path) -> dict[str, Path]:
    """Return by setting the subfolders that are a data set's parts, if all plainly are.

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


def classes_by_folder(
    listing: Listing, trained: Preprocessing | None, chosen: bool
) -> dict[str, str]:
    """Return each image's class. `chosen` says that a pattern named the images."""
    _check_classes(listing, training=not trained)
    tops = {name: class_of(name) for name in listing.images}
    inner = {name: name.split("/")[1] for name in listing.images if name.count("/") > 1}
    if trained:
        known = set(map(str, trained.labels.get("y", ())))
        are_batches = known.isdisjoint(tops.values()) and known.issuperset(inner.values())
        return inner if are_batches and len(inner) == len(tops) else tops
    if not chosen:
        _refuse_masks(listing, sorted(set(tops.values())))
    if len(inner) == len(tops) and _are_inner_classes(listing, inner, chosen):
        return inner
    return tops


def class_of(name: str) -> str:
    return name.partition("/")[0]


def _check_classes(listing: Listing, training: bool) -> None:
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


def _refuse_masks(listing: Listing, classes: list[str]) -> None:
    """Refuse subfolders that are named as photos and their masks are."""
    photos = next(filter(PHOTOS_FOLDER.fullmatch, classes), None)
    masks = next(filter(TARGETS_FOLDER.fullmatch, classes), None)
    if photos and masks:
        folder = listing.folder
        raise InputError(
            f"the subfolders {photos!r} and {masks!r} seem to be no classes: give --task segment "
            f"--data {folder / photos} --targets {folder / masks}, or --data '{folder}/**' if "
            "they are"
        )


def _are_inner_classes(listing: Listing, inner: dict[str, str], chosen: bool) -> bool:
    """Return whether the classes are one level down, as in fold1/cat and fold2/cat."""
    children: dict[str, set[str]] = {}
    for name, child in inner.items():
        children.setdefault(class_of(name), set()).add(child)
    shared = set(inner.values())
    if len(shared) < 2 or all(map(_is_batch, shared)):
        return False
    if all(map(_is_batch, children)):
        repeated = sum(map(len, children.values())) > len(shared)
        if repeated:
            log.info(f"the classes are the folders within {min(children)!r} and its like")
        return repeated
    are_numbered = "".join(shared).isdecimal()
    if all(own == shared for own in children.values()) and not (chosen or are_numbered):
        folder = listing.folder
        first, second = sorted(shared)[:2]
        raise InputError(
            f"each subfolder of {folder} has the same subfolders, such as {first!r} and "
            f"{second!r}: if those are the classes, give --labels or one subfolder, such as "
            f"--data {folder / min(children)}; if the upper ones are, give --data '{folder}/**'"
        )
    return False


def _is_batch(name: str) -> bool:
    return name.lower() in SPLIT_FLAGS or bool(BATCH_FOLDER.fullmatch(name))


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
