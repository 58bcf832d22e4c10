"""From a source to a `Dataset`: for training, or prepared as a model's own data was."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.data import samples
from mptrain.data.arrays.access import Array, pieces
from mptrain.data.arrays.layout import channels_last
from mptrain.data.arrays.scales import on_trained_scale, value_range
from mptrain.data.dataset import Dataset, RawData
from mptrain.data.images.degrade import Degraded, parse_degrade
from mptrain.data.own_reading import OwnReading
from mptrain.data.paths import Source, name_of
from mptrain.data.pipes import Pipe
from mptrain.data.preprocessing import Label, Preprocessing, ReadOptions, class_number
from mptrain.data.reader import Reader
from mptrain.data.signals import as_signals
from mptrain.data.sources import reader_of
from mptrain.data.tables.chunking import WHOLE, ChunkSize
from mptrain.data.tables.formats.parts import is_label_table
from mptrain.errors import InputError
from mptrain.runtime.ahead import one_ahead

# A chunk's features are made as it is read, if they take no more than this.
MAX_READY_BYTES = 2**25

Labels = dict[str, tuple[Label, ...]]


def load_dataset(source: Source, read_options: ReadOptions) -> Dataset:
    """Return training data, from which the task, the shapes and the classes are learnt."""
    where = name_of(source)
    expects_table = bool(read_options.target) and not is_label_table(read_options.labels)
    reader, read_options = _prepared(source, replace(read_options, expects_table=expects_table))
    contents = _read(reader, source, read_options)
    kind = read_options.target_kind or samples.target_kind_of(contents.arrays.get("y"))
    read_options = replace(read_options, target_kind="label_sets" if contents.label_names else kind)
    labels = contents.classes if contents.table else _learn_classes(contents, read_options, where)
    ready = _ready(contents, read_options, labels, where)
    preprocessing = _learn_preprocessing(contents, ready, labels, read_options)
    name = "y" if read_options.degrade else "x"
    asked = read_options.shape
    sides = preprocessing.shapes.get(name, ())
    if asked and not read_options.patch and sides[: len(asked)] != asked:
        raise InputError(f"the samples of {where} are {_text(sides)}, unlike --shape")
    data = _dataset(contents, ready, preprocessing)
    if data.splitter and not contents.table and "y" in labels:
        data.splitter = data.splitter._replace(classes=np.asarray(ready["y"]))
    return data


def load_like(source: Source, preprocessing: Preprocessing, read_options: ReadOptions) -> Dataset:
    """Return more data, prepared as the training data was.

    Of `read_options`, it heeds `arrays` (by default all that training had), where the targets
    are, which files and pages to take, and how a table is spelt. A `Dataset` is taken as it is.
    """
    if isinstance(source, Dataset):
        return source
    if isinstance(preprocessing, OwnReading):
        [data] = preprocessing.reader.parts(source, preprocessing, read_options, WHOLE)
        return data
    reader, read_options = _prepared(source, _read_options_like(preprocessing, read_options))
    return _like(_read(reader, source, read_options), source, preprocessing, read_options)


def load_parts(
    source: Source,
    preprocessing: Preprocessing,
    read_options: ReadOptions,
    first: ChunkSize | None = None,
) -> Iterator[Dataset]:
    """Yield the data of `load_like`: a table in chunks, and anything else in one part."""
    if isinstance(source, Dataset):
        yield source
        return
    if isinstance(preprocessing, OwnReading):
        yield from preprocessing.reader.parts(source, preprocessing, read_options, first)
        return
    reader, read_options = _prepared(source, _read_options_like(preprocessing, read_options))
    chunks = reader.each_part(source, read_options, first)
    if chunks is None:
        yield _like(_read(reader, source, read_options), source, preprocessing, read_options)
        return

    def ready(contents: RawData) -> Dataset:
        data = _like(contents, source, preprocessing, read_options)
        is_quick = data.preprocessing.table and not data.preprocessing.table.encoder
        fits = len(data) * data.sample_bytes <= MAX_READY_BYTES
        return data.shared() if is_quick and fits and not (data.is_whole or is_pipe) else data

    is_pipe = isinstance(source, Pipe)
    parts = map(ready, chunks)
    made = [next(parts)]
    # A pipe may keep its reader waiting for ever.
    is_read_ahead = not (made[0].is_whole or is_pipe)
    yield made.pop()
    yield from one_ahead(parts) if is_read_ahead else parts


def load_own_size(
    source: Source, preprocessing: Preprocessing, read_options: ReadOptions
) -> Iterator[Dataset]:
    """Yield the data of `load_like`, but with images at their own sizes: one size to a part."""
    reader, read_options = _prepared(source, _read_options_like(preprocessing, read_options))
    photos = reader.each_own_size(source, read_options)
    if photos is None:
        contents = _read(reader, source, read_options)
        yield _like(contents, source, preprocessing, read_options, any_size=True)
        return
    factor = parse_degrade(read_options.degrade).downscale if read_options.degrade else 1
    for contents in photos:
        photo = np.asarray(contents.arrays["x"])
        height, width = (side - side % factor for side in photo.shape[1:3])
        contents.arrays["x"] = photo[:, :height, :width]
        yield Dataset(
            _ready(contents, read_options, {}, str(source)), preprocessing, contents.files
        )
        del photo, contents  # So that two photos are never held at once.


def _prepared(source: Source, read_options: ReadOptions) -> tuple[Reader, ReadOptions]:
    reader = reader_of(source, read_options)
    return reader, reader.prepare(source, read_options)


def _read(reader: Reader, source: Source, read_options: ReadOptions) -> RawData:
    """Return what the reader finds, with what the options add to any reader's arrays."""
    read_options = _to_read(read_options)
    contents = reader.read(source, read_options)
    if read_options.signals and "x" in contents.arrays:
        contents.arrays["x"] = as_signals(contents.arrays["x"], read_options.shape, name_of(source))
        contents.kinds["x"] = "sequence"
    labels = read_options.labels
    if labels and "y" in read_options.wanted and not is_label_table(labels):
        contents.arrays["y"] = samples.read_targets(Path(labels))
    return contents


def _to_read(read_options: ReadOptions) -> ReadOptions:
    return read_options.wanting(("x",)) if read_options.degrade else read_options


def _learn_classes(contents: RawData, read_options: ReadOptions, where: str) -> Labels:
    return {
        name: samples.classes_of(array, f"{name} in {where}")
        for name, array in samples.required(contents, _to_read(read_options), where).items()
        if samples.is_labels(name, array, read_options.target_kind)
    }


def _ready(
    contents: RawData,
    read_options: ReadOptions,
    labels: Mapping[str, tuple[Label, ...]],
    where: str,
) -> dict[str, Array]:
    """Return the wanted arrays as engines take them."""
    arrays = samples.required(contents, _to_read(read_options), where)
    if contents.table:  # Its reader has numbered the classes and checked the values.
        return arrays
    trained = read_options.trained
    ready = samples.converted(arrays, labels, where, training=not trained)
    for name, array in arrays.items():
        is_undeclared = name not in contents.kinds and not contents.files
        if is_undeclared and len(array.shape) == 4:
            shape = _expected_shape(name, ready, read_options)
            ready[name] = channels_last(ready[name], shape, f"{name} in {where}")
        if trained and name not in labels:
            ready[name] = on_trained_scale(ready[name], name, trained, where)
    if read_options.degrade:
        return {"x": Degraded(ready["x"], parse_degrade(read_options.degrade)), "y": ready["x"]}
    return ready


def _expected_shape(
    name: str, ready: dict[str, Array], read_options: ReadOptions
) -> tuple[int, ...] | None:
    if name == "x":
        return read_options.shape
    if read_options.trained:
        return read_options.trained.shapes[name]
    # The targets of images usually have their height and width.
    size = ready["x"].shape[1:3] if "x" in ready else None
    return size if size in (ready[name].shape[1:3], ready[name].shape[2:]) else None


def _learn_preprocessing(
    contents: RawData, ready: dict[str, Array], labels: Labels, read_options: ReadOptions
) -> Preprocessing:
    shapes: dict[str, Any] = {
        name: (1, 1, len(labels[name])) if name in labels else array.shape[1:]
        for name, array in ready.items()
    }
    positive = samples.positive_of(labels["y"], np.asarray(ready["y"])) if "y" in labels else None
    if read_options.positive is not None:
        positive = class_number(labels.get("y", ()), read_options.positive)
    # Tables and photos have scales of their own.
    is_plain = "x" in ready and not (contents.table or contents.files or read_options.degrade)
    has_label_table = is_label_table(read_options.labels)
    preprocessing = Preprocessing(
        shapes=shapes,
        labels=labels,
        fit=read_options.fit,
        patches=bool(read_options.patch),
        byte_arrays=tuple(name for name, array in ready.items() if array.dtype == np.uint8),
        value_ranges={"x": value_range(ready["x"])} if is_plain else {},
        resized=contents.resized,
        page=read_options.page,
        degrade=read_options.degrade,
        table=contents.table,
        positive=positive,
        pixel_ranges=contents.pixel_ranges,
        signals=bool(read_options.signals),
        label_names=contents.label_names,
        label_columns=(read_options.target or contents.label_columns) if has_label_table else None,
        target_columns=contents.target_columns,
        masks=contents.masks,
    )
    kinds = {
        name: kind
        for name, kind in contents.kinds.items()
        if preprocessing.kind_of(name) not in (kind, None)
    }
    preprocessing = replace(preprocessing, kinds=kinds)
    if preprocessing.target_kind == "numbers" and preprocessing.kind_of("y") == "vector":
        return replace(preprocessing, nonnegative=_never_negative(ready["y"]))
    return preprocessing


def _never_negative(targets: Array) -> tuple[bool, ...]:
    lowest = np.min([piece.min(0) for piece in pieces(targets)], 0)
    return tuple((lowest >= 0).ravel().tolist())


def _like(
    contents: RawData,
    source: Source,
    preprocessing: Preprocessing,
    read_options: ReadOptions,
    any_size: bool = False,
) -> Dataset:
    where = name_of(source)
    if preprocessing.table and not contents.table and "x" in contents.arrays:
        from mptrain.data.tables.read import features_of_array  # Slow to import.

        contents.arrays["x"] = features_of_array(
            contents.arrays["x"], preprocessing.table, read_options, where
        )
    ready = _ready(contents, read_options, preprocessing.labels, where)
    for name, array in ready.items():
        found = array.shape[1:]
        wanted = preprocessing.shapes[name]
        kind = preprocessing.kind_of(name)
        resizable = any_size and kind != "vector" and found[2:] == wanted[2:]
        if kind != "labels" and found != wanted and not resizable:
            raise InputError(
                f"the samples of {name} in {where} are {_text(found)}, "
                f"but the model's are {_text(wanted)}"
            )
    return _dataset(contents, ready, preprocessing)


def _dataset(contents: RawData, ready: dict[str, Array], preprocessing: Preprocessing) -> Dataset:
    return Dataset(
        ready,
        preprocessing,
        contents.files,
        contents.groups,
        weights=contents.weights,
        splitter=contents.splitter,
        is_whole=contents.is_whole,
        in_runs=contents.in_runs,
    )


def _read_options_like(preprocessing: Preprocessing, read_options: ReadOptions) -> ReadOptions:
    arrays = read_options.arrays or tuple(preprocessing.shapes)
    if read_options.targets and preprocessing.kind_of("y") in (None, "labels"):
        raise InputError("--targets needs a model that was trained from image to image")
    degrade = preprocessing.degrade if "y" in arrays and not read_options.targets else None
    shape = preprocessing.shapes.get("y" if degrade else "x")
    return replace(
        read_options,
        trained=preprocessing,
        expects_table=bool(preprocessing.table),
        target_kind=preprocessing.target_kind,
        arrays=arrays,
        shape=shape,
        fit=preprocessing.fit,
        page=read_options.page or preprocessing.page,
        pixel_ranges=preprocessing.pixel_ranges,
        signals=preprocessing.signals,
        label_names=preprocessing.label_names,
        target=preprocessing.label_columns or read_options.target,
        masks=preprocessing.masks,
        patch=shape[:2] if shape and preprocessing.patches else None,
        degrade=degrade,
        target_channels=preprocessing.shapes["y"][2] if read_options.targets else None,
    )


def _text(shape: tuple[int, ...]) -> str:
    """Return a shape as users write it, which for a vector is its length alone."""
    return "x".join(map(str, shape)).removeprefix("1x1x")
