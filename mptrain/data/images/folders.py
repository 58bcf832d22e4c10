"""Folders of images: flat, or with a subfolder for each class."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from mptrain.data.arrays.access import open_input
from mptrain.data.dataset import RawData
from mptrain.data.images.boxes import boxes_refusal, has_box_columns, refuse_detection_set
from mptrain.data.images.classes import classes_by_folder
from mptrain.data.images.image_set import Images
from mptrain.data.images.listing import Listing, list_images
from mptrain.data.images.photo_sizes import with_channels
from mptrain.data.images.twins import refuse_twins
from mptrain.data.images.verdicts import good_photos
from mptrain.data.paths import is_pattern
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.samples import is_labels, read_targets
from mptrain.data.tables.formats.parts import is_label_table
from mptrain.errors import InputError

if TYPE_CHECKING:
    from mptrain.data.images.labels.table import LabelFile

SEARCHED_BYTES = 2**16


class _Labelled(NamedTuple):
    """A folder's images, with a table of their labels or their classes, if they have any."""

    images: Images
    label_file: "LabelFile | None"
    classes: dict[str, str]


def _labelled(source: Path, read_options: ReadOptions) -> _Labelled:
    listing = list_images(source)
    training = not read_options.trained
    needs_labels = "y" in read_options.wanted
    # A pattern says which files are meant, and so settles what a folder leaves in doubt.
    chosen = is_pattern(source)
    if training and needs_labels and not read_options.labels:
        refuse_detection_set(listing)
        _refuse_unused_labels(listing)
    listing.report(read_options.skip_bad)
    if read_options.good_only:
        listing.images = good_photos(listing.folder, listing.images, chosen)
    if read_options.only:
        listing.images = [name for name in listing.images if name in read_options.only]
    if training and not chosen and not is_label_table(read_options.labels):
        refuse_twins(listing)
    label_file = None
    if needs_labels and is_label_table(read_options.labels):
        from mptrain.data.images.labels.table import LabelFile

        label_file = LabelFile(listing, read_options)
        listing.images = label_file.names
    by_folder = needs_labels and not read_options.labels and any("/" in n for n in listing.images)
    classes = classes_by_folder(listing, read_options.trained, chosen) if by_folder else {}
    return _Labelled(Images(listing.folder, listing.images, read_options), label_file, classes)


def classified_images(source: Path, read_options: ReadOptions) -> Images | None:
    """Return a folder's images, undecoded, if their targets are classes or sets of labels."""
    if read_options.degrade or read_options.target_kind not in (None, "classes", "label_sets"):
        return None
    images, label_file, classes = _labelled(source, read_options)
    if label_file:
        return None if label_file.kind == "numbers" else images
    if read_options.labels:
        targets = read_targets(Path(read_options.labels))
        return images if is_labels("y", targets, read_options.target_kind) else None
    return images if classes else None


def read_folder(source: Path, read_options: ReadOptions) -> RawData:
    images, label_file, classes = _labelled(source, read_options)
    is_labelled = "y" in read_options.wanted and bool(classes or read_options.labels)
    raw_data = images.read(source, stretch_dim=is_labelled or bool(read_options.whole_side))
    if label_file:
        label_file.add_targets(raw_data, images.names)
        label_file.add_groups(raw_data, images.names)
    elif classes:
        raw_data.arrays["y"] = np.array([classes[name] for name in images.names])
    if "y" in raw_data.arrays and raw_data.groups is not None:
        raw_data.arrays["y"] = np.asarray(raw_data.arrays["y"])[raw_data.groups]
    return raw_data


def _refuse_unused_labels(listing: Listing) -> None:
    """Refuse a folder without classes in which a table names the photos: it holds the labels."""
    if any("/" in name for name in listing.images):
        return
    for name in listing.others:
        if not name.lower().endswith((".csv", ".tsv", ".jsonl")):
            continue
        with open_input(listing.folder / name) as file:
            text = file.read(SEARCHED_BYTES).decode(errors="replace")
        header = text.partition("\n")[0]
        if set(re.split(r'[,;\t"\r\n/]', text)).isdisjoint(listing.images):
            continue
        if has_box_columns(re.split("[,;\t]", header)):
            raise boxes_refusal(f"{listing.folder / name} is a table of boxes")
        raise InputError(
            f"{listing.folder / name} names the images beside it: give it as --labels, "
            "or give --task autoencode"
        )


def images_of(source: Path, read_options: ReadOptions) -> Images:
    listing = list_images(source)
    listing.report(read_options.skip_bad)
    return Images(listing.folder, listing.images, read_options)


def write_raw(source: Path, read_options: ReadOptions, out: BinaryIO) -> tuple[int, ...]:
    """Write a folder's images one after another, and return their N×H×W×C."""
    images = images_of(source, with_channels(source, read_options))
    facts = images.write(out)
    images.report(facts["notices"])
    return facts["shape"]
