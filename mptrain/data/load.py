"""From a path or arrays to a `Dataset`: for training, or prepared as a model's own data was."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.data import samples
from mptrain.data.arrays.access import Array, spread, take
from mptrain.data.arrays.idx import is_idx
from mptrain.data.dataset import Dataset, RawData
from mptrain.data.images.degrade import Degraded, parse_degrade
from mptrain.data.images.photo_sizes import with_photo_size
from mptrain.data.preprocessing import (
    IMAGE_SUFFIXES,
    Label,
    Preprocessing,
    ReadOptions,
    class_number,
)
from mptrain.data.sources import Source, is_photos, is_table, name_of, path_of, read_arrays
from mptrain.data.tables.formats.foreign import refuse_foreign_format
from mptrain.data.tables.formats.parts import is_label_table
from mptrain.errors import InputError

# Image to image, photographs with a longer side than this are cut into patches unasked.
LONGEST_WHOLE_SIDE = 128
PATCH_SIDE = 32
# The options that training refuses, for a table and for any other data.
NOT_FOR_TABLES = ("labels", "targets", "degrade", "shape", "patch", "backbone", "signals")
ONLY_FOR_TABLES = (
    "target",
    "drop",
    "keep",
    "categorical",
    "numeric",
    "text",
    "weight",
    "split_by",
    "split_time",
    "no_header",
    "header_line",
)
# Those that also say how to read a table of labels.
FOR_LABEL_TABLES = ("target", "no_header", "header_line", "sheet")

log = logging.getLogger("mptrain")


def load_dataset(source: Source, read_options: ReadOptions) -> Dataset:
    """Training data, from which the task, the shapes and the classes are learnt."""
    where = name_of(source)
    label_table = is_label_table(read_options.labels)
    if is_table(source, expected=bool(read_options.target) and not label_table):
        _refuse(read_options, NOT_FOR_TABLES, f"{where} is a table")
        if read_options.whole_side or read_options.target_kind == "label_sets":
            raise InputError("this --task needs a folder of images")
        from mptrain.data.tables.read import read_training_table  # Slow to import.

        contents, labels = read_training_table(source, read_options)
        kind = read_options.target_kind or samples.target_kind_of(contents.arrays.get("y"))
        read_options = replace(read_options, target_kind=kind)
        ready = samples.required(contents, read_options, where)
    else:
        refused = tuple(
            k for k in (*ONLY_FOR_TABLES, "sheet") if not (label_table and k in FOR_LABEL_TABLES)
        )
        _refuse(read_options, refused, f"{where} is not a table")
        if not read_options.shape and (path := path_of(source)) and _is_unknown_file(path):
            refuse_foreign_format(path)
        read_options = _with_patches(source, with_photo_size(source, read_options))
        if read_options.target_kind == "label_sets" and not label_table:
            raise InputError("--task multilabel needs --labels: a table of files and their labels")
        contents = read_arrays(source, _to_read(read_options))
        kind = read_options.target_kind or samples.target_kind_of(contents.arrays.get("y"))
        if contents.label_names:
            kind = "label_sets"
        read_options = replace(read_options, target_kind=kind)
        labels = {
            name: _classes_of(array, f"{name} in {where}")
            for name, array in samples.required(contents, _to_read(read_options), where).items()
            if samples.is_labels(name, array, kind)
        }
        ready = _ready(contents, read_options, labels, where)
    shapes: dict[str, Any] = {
        name: (1, 1, len(labels[name])) if name in labels else array.shape[1:]
        for name, array in ready.items()
    }
    read = shapes.get("y" if read_options.degrade else "x", ())
    if read_options.shape and not read_options.patch and read != read_options.shape:
        raise InputError(f"the samples of {where} are {_text(read)}, unlike --shape")
    sides = shapes.get("x", ())
    if len(sides) == 3 and sides[0] in (1, 3) and sides[1] == sides[2] > 4:
        log.warning(f"{where} is read as N×H×W×C: if it is N×C×H×W, use transpose(0, 2, 3, 1)")
    positive = samples.positive_of(labels["y"], np.asarray(ready["y"])) if "y" in labels else None
    if read_options.positive is not None:
        positive = class_number(labels.get("y", ()), read_options.positive)
    preprocessing = Preprocessing(
        shapes=shapes,
        labels=labels,
        fit=read_options.fit,
        patches=bool(read_options.patch),
        byte_arrays=tuple(name for name, array in ready.items() if array.dtype == np.uint8),
        resized=bool(read_options.shape) and is_photos(source),
        degrade=read_options.degrade,
        table=contents.table,
        positive=positive,
        pixel_ranges=contents.pixel_ranges,
        signals=bool(read_options.signals),
        label_names=contents.label_names,
        label_columns=read_options.target if label_table else None,
        masks=contents.masks,
    )
    return Dataset(
        ready,
        preprocessing,
        contents.files,
        contents.groups,
        weights=contents.weights,
        splitter=contents.splitter,
    )


def load_like(source: Source, record: Preprocessing, read_options: ReadOptions) -> Dataset:
    """More data, prepared as the training data was. Of `read_options`, it heeds `arrays` (by
    default all that training had), where the targets are, `skip_bad`, and how a table is spelt."""
    return _like(source, record, read_options, any_size=False)


def load_own_size(
    source: Source, record: Preprocessing, read_options: ReadOptions
) -> Iterator[Dataset]:
    """As `load_like`, but images keep their height and width. Each part has those of one size."""
    if not is_photos(source):
        yield _like(source, record, read_options, any_size=True)
        return
    from mptrain.data.images import (
        folders,  # Loads Pillow.
        pairs,  # Loads Pillow.
    )

    own = _read_options_like(record, read_options)
    size = (own.shape or ())[:2]
    if not record.patches and all(each == size for each in folders.sizes_in(Path(source))):
        yield load_like(source, record, read_options)
        return
    factor = parse_degrade(own.degrade).downscale if own.degrade else 1
    for contents in pairs.each_photo(Path(source), own):
        photo = np.asarray(contents.arrays["x"])
        height, width = (side - side % factor for side in photo.shape[1:3])
        contents.arrays["x"] = photo[:, :height, :width]
        yield Dataset(_ready(contents, own, {}, str(source)), record, contents.files)
        del photo, contents  # So that two photos are never held at once.


def _like(
    source: Source, record: Preprocessing, read_options: ReadOptions, any_size: bool
) -> Dataset:
    where = name_of(source)
    read_options = _read_options_like(record, read_options)
    table = record.table
    if is_table(source, expected=bool(table)):
        if not table:
            raise InputError(f"{where} is a table, but the model was not trained on one")
        _refuse(read_options, ("labels", "targets"), f"{where} is a table")
        from mptrain.data.tables.read import read_table_like

        contents = read_table_like(source, record, read_options)
        ready = samples.required(contents, read_options, where)
    elif read_options.id_column:
        raise InputError(f"--id names a column, but {where} is not a table")
    elif table and is_photos(source):
        raise InputError(f"{where} is not a table, and the model was trained on one")
    else:
        contents = read_arrays(source, _to_read(read_options))
        if table and "x" in contents.arrays:
            from mptrain.data.tables.read import features_of_array

            contents.arrays["x"] = features_of_array(contents.arrays["x"], table, where)
        ready = _ready(contents, read_options, record.labels, where)
    for name, array in ready.items():
        found = array.shape[1:]
        wanted = record.shapes[name]
        resizable = any_size and found[:2] != (1, 1) and found[2:] == wanted[2:]
        if name not in record.labels and found != wanted and not resizable:
            raise InputError(
                f"the samples of {name} in {where} are {_text(found)}, "
                f"but the model's are {_text(wanted)}"
            )
        floats = name in record.byte_arrays and array.dtype != np.uint8
        if floats and take(array, spread(len(array), 16)).max() > 2:
            log.warning(
                f"the model learnt from bytes, divided by 255, but {name} in {where} holds larger "
                "numbers that are used as they are: give uint8, or values from 0 to 1"
            )
    return Dataset(ready, record, contents.files, contents.groups, weights=contents.weights)


def _read_options_like(record: Preprocessing, read_options: ReadOptions) -> ReadOptions:
    arrays = read_options.arrays or tuple(record.shapes)
    if read_options.targets and ("y" not in record.shapes or "y" in record.labels):
        raise InputError("--targets needs a model that was trained from image to image")
    degrade = record.degrade if "y" in arrays and not read_options.targets else None
    shape = record.shapes.get("y" if degrade else "x")
    return replace(
        read_options,
        target_kind=record.target_kind,
        arrays=arrays,
        shape=shape,
        fit=record.fit,
        pixel_ranges=record.pixel_ranges,
        signals=record.signals,
        label_names=record.label_names,
        target=record.label_columns or read_options.target,
        masks=record.masks,
        patch=shape[:2] if shape and record.patches else None,
        degrade=degrade,
        target_channels=record.shapes["y"][2] if read_options.targets else None,
    )


def _classes_of(array: Array, what: str) -> tuple[Label, ...]:
    classes = samples.classes_of(array, what)
    return (False, True) if array.dtype == bool else classes


def _is_unknown_file(path: Path) -> bool:
    """Whether its name leaves open that it is text."""
    known = (".npy", ".npz", ".bin", ".raw", *IMAGE_SUFFIXES)
    return path.is_file() and path.suffix.lower() not in known and not is_idx(path)


def _to_read(read_options: ReadOptions) -> ReadOptions:
    return read_options.wanting(("x",)) if read_options.degrade else read_options


def _ready(
    contents: RawData,
    read_options: ReadOptions,
    labels: Mapping[str, tuple[Label, ...]],
    where: str,
) -> dict[str, Array]:
    ready = samples.converted(
        samples.required(contents, _to_read(read_options), where), labels, where
    )
    if read_options.degrade:
        return {"x": Degraded(ready["x"], parse_degrade(read_options.degrade)), "y": ready["x"]}
    return ready


def _with_patches(source: Source, read_options: ReadOptions) -> ReadOptions:
    paired = read_options.targets or read_options.degrade
    if read_options.shape or read_options.patch or not paired or not is_photos(source):
        return read_options
    from mptrain.data.images.folders import sizes_in  # Loads Pillow.

    size = next(sizes_in(Path(source)), (0, 0))
    factor = parse_degrade(read_options.degrade).downscale if read_options.degrade else 1
    side = PATCH_SIDE * factor
    large = max(size) > LONGEST_WHOLE_SIDE and min(size) >= side
    return replace(read_options, patch=(side, side)) if large else read_options


def _refuse(read_options: ReadOptions, keys: tuple[str, ...], why: str) -> None:
    for key in keys:
        if getattr(read_options, key):
            raise InputError(f"--{key.replace('_', '-')} does not apply: {why}")


def _text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape[2:] if shape[:2] == (1, 1) else shape))
