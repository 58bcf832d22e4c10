"""Recognises annotations of boxes, which no task learns, so that they are refused by name."""

import itertools
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mptrain.data.images.listing import Listing, suffix_of
from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.errors import InputError

END_BYTES = 2**16  # So much of each end of a file is searched.
MAX_SEARCHED_FILES = 50
# By suffix: the name of a format, and what only its files hold.
_FORMATS = (
    (".txt", "YOLO", rb"\A\s*(\d+([ \t]+[01](\.[\d.eE-]+)?){4,}[ \t]*(\r?\n\s*|\Z))+\Z"),
    (".yaml", "YOLO", rb"(?ms)\A(?=.*^train\s*:)(?=.*^(names|nc)\s*:)"),
    (".xml", "Pascal VOC", rb"<bndbox>"),
    (".xml", "CVAT", rb"<box [^>]*xtl="),
    (".json", "COCO", rb'(?s)\A\s*\{(?=.*"(images|annotations)"\s*:\s*\[)(?=.*"bbox"\s*:\s*\[)'),
    (".json", "LabelMe", rb'"shape_type"\s*:\s*"(rectangle|polygon)"'),
)
# The names of the folders that hold annotations, and of those that hold their photos.
ANNOTATIONS_FOLDER = re.compile(r"labels?|annotations?|anns?", re.IGNORECASE)
NO_CLASS = re.compile(
    r"((jpeg)?_?images?|imgs?|photos?|data|(train|val|test|segmentation)\w*)", re.IGNORECASE
)
# Columns that locate a box, in lower case and without punctuation.
_BOX_COLUMNS = (
    {"xmin", "ymin", "xmax", "ymax"},
    {"minx", "miny", "maxx", "maxy"},
    {"xmin", "ymin", "width", "height"},
    {"x1", "y1", "x2", "y2"},
    {"x0", "y0", "x1", "y1"},
    {"x", "y", "w", "h"},
    {"x", "y", "width", "height"},
    {"cx", "cy", "w", "h"},
    {"xc", "yc", "w", "h"},
    {"xcenter", "ycenter", "width", "height"},
    {"xcenter", "ycenter", "w", "h"},
    {"centerx", "centery", "width", "height"},
    {"left", "top", "right", "bottom"},
    {"left", "top", "width", "height"},
    {""},  # A column that is named only "bbox" or "boxes".
)


def boxes_refusal(what: str) -> InputError:
    return InputError(
        f"{what}: boxes (object detection) are not supported, only labels of whole photos and masks"
    )


def has_box_columns(names: Iterable[str]) -> bool:
    words = (re.sub(r"[\W_]", "", name.lower()) for name in names)
    columns = {re.sub("^(bounding|b)?box(es)?", "", word) for word in words if word}
    return any(box <= columns for box in _BOX_COLUMNS)


def refuse_boxes(path: Path) -> None:
    """Refuse a file of annotations, or a folder that has such files in place of images."""
    _refuse_any(_files_unless_images(path) if path.is_dir() else [path])


def refuse_detection_set(listing: Listing) -> None:
    """Refuse photos whose subfolders are no classes, and that have boxes among or beside them."""
    subfolders = {part for name in listing.images for part in name.split("/")[:-1]}
    if len(subfolders) > 1 and not all(map(NO_CLASS.fullmatch, subfolders)):
        return
    suffixes = {suffix for suffix, _, _ in _FORMATS}
    for suffix in sorted(suffixes):
        _refuse_any(listing.folder / name for name in listing.others if suffix_of(name) == suffix)
    folder = listing.folder.absolute()
    # The photos may be in set/images/train, with their boxes in set/labels/train.
    while NO_CLASS.fullmatch(folder.name) and folder.name.lower() != "data":
        folder = folder.parent
        with suppress(OSError):
            for beside in sorted(folder.iterdir()):
                if ANNOTATIONS_FOLDER.fullmatch(beside.stem):
                    refuse_boxes(beside)


def _files_unless_images(folder: Path) -> list[Path]:
    files: list[Path] = []
    for parent, _, names in os.walk(folder):
        if any(suffix_of(name) in IMAGE_SUFFIXES for name in names):
            return []
        files += (Path(parent, name) for name in sorted(names))
    return files


def _refuse_any(files: Iterable[Path]) -> None:
    for file in itertools.islice(files, MAX_SEARCHED_FILES):
        suffix = file.suffix.lower().replace(".yml", ".yaml")
        for own, name, content in _FORMATS:
            if own == suffix and re.search(content, _ends(file)):
                raise boxes_refusal(f"{file} has annotations in {name} format")


def _ends(file: Path) -> bytes:
    """Return the start and the end of a file. Its reader reports one that cannot be read."""
    if not os.path.isfile(file):
        return b""
    with suppress(OSError), open(file, "rb") as stream:
        start = stream.read(END_BYTES)
        stream.seek(max(len(start), file.stat().st_size - END_BYTES))
        return start + stream.read()
    return b""
