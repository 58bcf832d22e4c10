"""From a path or arrays to a `Dataset`: picks the reader, checks the samples, numbers classes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.data.arrays import Array, FileArray, LazyArray, pieces, take
from mptrain.data.binary import cifar_files, read_cifar, read_raw
from mptrain.data.dataset import Contents, Dataset
from mptrain.data.idx import is_idx, labels_beside, read_idx
from mptrain.data.numpy_files import read_npy, read_npz
from mptrain.data.preparation import (
    IMAGE_SUFFIXES,
    MOST_CLASSES,
    Label,
    Preparation,
    Reading,
    Task,
    check_sample,
)
from mptrain.errors import InputError

# A path; or an array `x`, a pair `(x, y)` or arrays by name.
Source = Any


def load_dataset(source: Source, reading: Reading) -> Dataset:
    """Training data, from which the task, the shapes and the classes are learnt."""
    contents, where = _read(source, reading)
    task = reading.task or _task_of(contents.arrays.get("y"))
    arrays = _required(contents, replace(reading, task=task), where)
    labels = {
        name: _classes(array, f"{name} in {where}")
        for name, array in arrays.items()
        if (task == "classify" and _is_column(array) if name == "y" else _is_labels(name, array))
    }
    ready = _converted(arrays, labels, where)
    shapes: dict[str, Any] = {
        name: (1, 1, len(labels[name])) if name in labels else array.shape[1:]
        for name, array in ready.items()
    }
    if reading.shape and not reading.patch and shapes.get("x") != reading.shape:
        raise InputError(f"the samples of {where} are {_text(shapes.get('x', ()))}, unlike --shape")
    preparation = Preparation(
        task=task, shapes=shapes, labels=labels, fit=reading.fit, patches=bool(reading.patch)
    )
    return Dataset(ready, preparation, contents.files, contents.groups)


def load_like(source: Source, preparation: Preparation, reading: Reading) -> Dataset:
    """More data, prepared as the training data was. Of `reading`, it heeds `arrays` (by default
    all that training had), `labels` and `skip_bad`."""
    shape = preparation.shapes.get("x")
    reading = replace(
        reading,
        task=preparation.task,
        arrays=reading.arrays or tuple(preparation.shapes),
        shape=shape,
        fit=preparation.fit,
        patch=shape[:2] if shape and preparation.patches else None,
    )
    contents, where = _read(source, reading)
    ready = _converted(_required(contents, reading, where), preparation.labels, where)
    for name, array in ready.items():
        if name not in preparation.labels and array.shape[1:] != preparation.shapes[name]:
            raise InputError(
                f"the samples of {name} in {where} are {_text(array.shape[1:])}, "
                f"but the model's are {_text(preparation.shapes[name])}"
            )
    return Dataset(ready, preparation, contents.files, contents.groups)


def _text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape[2:] if shape[:2] == (1, 1) else shape))


def _read(source: Source, reading: Reading) -> tuple[Contents, str]:
    if isinstance(source, str | os.PathLike):
        contents, where = _read_path(Path(source), reading), str(source)
    else:
        if not isinstance(source, Mapping):
            source = dict(
                zip("xy", source if isinstance(source, tuple) else (source,), strict=False)
            )
        try:
            contents = Contents({name: np.asarray(values) for name, values in source.items()})
        except ValueError as error:
            raise InputError(f"the data is not a regular array: {error}") from None
        where = "the data"
    if reading.labels and "y" in reading.wanted:
        path = Path(reading.labels)
        contents.arrays["y"] = read_npy(path) if path.suffix.lower() == ".npy" else read_idx(path)
    return contents, where


def _read_path(path: Path, reading: Reading) -> Contents:
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist")
    suffix = path.suffix.lower()
    if files := cifar_files(path, reading.shape):
        return read_cifar(path, files)
    if path.is_dir() or suffix in IMAGE_SUFFIXES:
        from mptrain.data.folders import read_folder  # Loads Pillow.

        return read_folder(path, reading)
    if suffix == ".npz":
        return Contents(read_npz(path, reading.wanted))
    if suffix == ".npy":
        return Contents({"x": read_npy(path)})
    if is_idx(path):
        arrays = {"x": read_idx(path)}
        if "y" in reading.wanted and not reading.labels and (labels := labels_beside(path)):
            arrays["y"] = read_idx(labels)
        return Contents(arrays)
    return read_raw(path, reading.shape)


def _is_column(array: Array) -> bool:
    return array.shape[1:] in ((), (1,))


def _is_labels(name: str, array: Array) -> bool:
    return name != "x" and _is_column(array) and array.dtype.kind != "f"


def _task_of(targets: Array | None) -> Task:
    return (
        "autoencode" if targets is None else "classify" if _is_labels("y", targets) else "regress"
    )


def _required(contents: Contents, reading: Reading, where: str) -> dict[str, Array]:
    """The wanted arrays, once they are known to hold the same number of samples."""
    arrays: dict[str, Array] = {}
    for name in reading.wanted:
        if (array := contents.arrays.get(name)) is None:
            hint = " (y, a subfolder for each class, or --labels)"
            raise InputError(f"{where} has no {'targets' + hint if name == 'y' else name}")
        if not array.shape or not len(array):
            raise InputError(f"{where} has no samples")
        if len(array.shape) > 4:
            raise InputError(f"{name} in {where} must be N×features or N×H×W×C, not {array.shape}")
        check_sample(array.shape[1:], f"{name} in {where}")
        arrays[name] = array
    if len(set(map(len, arrays.values()))) > 1:
        counts = " and ".join(f"{len(array):,} of {name}" for name, array in arrays.items())
        raise InputError(f"{where} has {counts}: they must be as many")
    return arrays


def _distinct(array: Array, what: str) -> tuple[list[Label], np.ndarray]:
    """The sorted labels of a column, and each row's place among them."""
    if not _is_column(array) or array.dtype.kind not in "biufUSO":
        raise InputError(f"{what} must be one label for each sample")
    column = (take(array, np.arange(len(array))) if isinstance(array, LazyArray) else array).ravel()
    if column.dtype.kind == "f" and not ((abs(column) < 2**53) & (column == column.round())).all():
        raise InputError(f"{what} has labels that are not whole numbers: try --task regress")
    if column.dtype.kind == "S":
        column = np.char.decode(column, errors="replace")
    kind = {"f": np.int64, "O": str, "b": str}.get(column.dtype.kind, column.dtype)
    found, places = np.unique(column.astype(kind, copy=False), return_inverse=True)
    return found.tolist(), places


def _classes(array: Array, what: str) -> tuple[Label, ...]:
    found = _distinct(array, what)[0]
    if not 2 <= len(found) <= MOST_CLASSES:
        raise InputError(
            f"{what} must have 2 to {MOST_CLASSES:,} classes, not {len(found):,}: "
            "--task says what to learn instead"
        )
    return tuple(found)


def _converted(
    arrays: dict[str, Array], labels: Mapping[str, tuple[Label, ...]], where: str
) -> dict[str, Array]:
    return {
        name: _class_numbers(array, labels[name], where)
        if name in labels
        else _values(array, name, where)
        for name, array in arrays.items()
    }


def _class_numbers(array: Array, classes: tuple[Label, ...], where: str) -> np.ndarray:
    numbers = {str(label): number for number, label in enumerate(classes)}
    found, places = _distinct(array, f"the labels of {where}")
    for label in found:
        if str(label) not in numbers:
            raise InputError(f"{where} has the class {label!r}, which the training data lacks")
    return np.array([numbers[str(label)] for label in found], np.int32)[places]


def _values(array: Array, name: str, where: str) -> Array:
    """N×H×W×C bytes or finite floats. Small whole numbers as targets are not image bytes."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} in {where} must hold numbers, not {array.dtype}")
    sides = array.shape[1:]
    shape = (len(array), *((*sides, 1) if len(sides) == 2 else (1, 1, 1, *sides)[-3:]))
    as_bytes = array.dtype == np.uint8 and (name != "y" or len(sides) > 1)
    if isinstance(array, FileArray) and (as_bytes or array.dtype == np.float32):
        array.shape = shape
    elif isinstance(array, FileArray):
        array = take(array, np.arange(len(array)))
    if isinstance(array, np.ndarray):
        with np.errstate(over="ignore"):
            array = np.ascontiguousarray(array, np.uint8 if as_bytes else np.float32).reshape(shape)
    row = 0
    for piece in () if as_bytes else pieces(array):
        if not np.isfinite(piece).all():
            row += int(np.argmin(np.isfinite(piece).all((1, 2, 3))))
            raise InputError(f"{name} in {where} has a NaN or infinite value, in row {row}")
        row += len(piece)
    return array
