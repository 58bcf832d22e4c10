"""Checks what a reader found, and gives it the types and shapes that engines take."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mptrain.data.arrays.access import Array, FileArray, LazyArray, pieces, take
from mptrain.data.arrays.idx import read_idx
from mptrain.data.arrays.numpy_files import read_npy
from mptrain.data.dataset import RawData
from mptrain.data.preprocessing import MAX_CLASSES, Label, ReadOptions, TargetKind, check_sample
from mptrain.errors import InputError

AFFIRMING = ("1", "true", "t", "yes", "y", "positive")
# Fewer float32 values than this, between the least and the greatest, flatten a column.
MIN_FLOAT32_STEPS = 100
FLOAT64_NOISE = 1e-14


def is_column(array: Array) -> bool:
    return array.shape[1:] in ((), (1,))


def read_targets(path: Path) -> Array:
    """Return the array in a file of --labels that is no table."""
    return read_npy(path) if path.suffix.lower() == ".npy" else read_idx(path)


def is_labels(name: str, array: Array, kind: TargetKind | None = None) -> bool:
    if name == "y" and kind:
        return kind == "classes" and is_column(array)
    return name != "x" and is_column(array) and array.dtype.kind != "f"


def target_kind_of(targets: Array | None) -> TargetKind:
    if targets is None:
        return "none"
    return "classes" if is_labels("y", targets) else "numbers"


def required(raw_data: RawData, read_options: ReadOptions, where: str) -> dict[str, Array]:
    """Return the wanted arrays, once they are known to hold the same number of samples."""
    arrays: dict[str, Array] = {}
    for name in read_options.wanted:
        if (array := raw_data.arrays.get(name)) is None:
            hint = " (y, a subfolder for each class, --labels, --targets or --degrade)"
            raise InputError(f"{where} has no {'targets' + hint if name == 'y' else name}")
        if not array.shape:
            raise InputError(f"{name} in {where} is not a dense array of samples")
        if not len(array):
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
    """Return the sorted labels of a column, and each row's place among them."""
    if not is_column(array) or array.dtype.kind not in "biufUSO":
        raise InputError(f"{what} must be one label for each sample")
    column = (take(array, np.arange(len(array))) if isinstance(array, LazyArray) else array).ravel()
    if column.dtype.kind == "f" and not ((abs(column) < 2**53) & (column == column.round())).all():
        raise InputError(f"{what}: some are not whole numbers, as classes are; see --task")
    if column.dtype.kind == "S":
        column = np.char.decode(column, errors="replace")
    kind = {"f": np.int64, "O": str, "b": str}.get(column.dtype.kind, column.dtype)
    found, places = np.unique(column.astype(kind, copy=False), return_inverse=True)
    return found.tolist(), places


def classes_of(array: Array, what: str) -> tuple[Label, ...]:
    found = _distinct(array, what)[0]
    if not 2 <= len(found) <= MAX_CLASSES:
        raise InputError(
            f"{what} must have 2 to {MAX_CLASSES:,} classes, not {len(found):,}: "
            "--task says what to learn instead"
        )
    return (False, True) if array.dtype == bool else tuple(found)


def positive_of(classes: tuple[Label, ...], numbers: np.ndarray) -> int | None:
    """Return which of two classes is looked for: a 1 or a yes if there is one, else the rarer."""
    if len(classes) != 2:
        return None
    affirming = [str(label).lower() in AFFIRMING for label in classes]
    if affirming.count(True) == 1 and classes != (1, 2):
        return affirming.index(True)
    return 1 if 2 * numbers.sum() <= len(numbers) else 0


def converted(
    arrays: dict[str, Array],
    labels: Mapping[str, tuple[Label, ...]],
    where: str,
    training: bool = True,
) -> dict[str, Array]:
    """Return the arrays as class numbers, or as N×H×W×C bytes or float32."""
    for name, array in arrays.items():
        # New inputs may well lie close together, within the wide range of training's.
        if name not in labels and (training or name == "y"):
            _check_precision(array, name, where)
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
    """Return N×H×W×C bytes or finite floats. Small whole numbers as targets are not image bytes."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} in {where} must hold numbers, not {array.dtype}")
    sides = array.shape[1:]
    shape = (len(array), *_three_sides(sides))
    as_bytes = array.dtype == np.uint8 and (name != "y" or len(sides) > 1)
    if isinstance(array, FileArray) and (as_bytes or array.dtype == np.float32):
        array.shape = shape
    elif isinstance(array, FileArray):
        array = take(array, np.arange(len(array)))
    if isinstance(array, np.ndarray):
        with np.errstate(over="ignore"):
            array = np.ascontiguousarray(array, np.uint8 if as_bytes else np.float32).reshape(shape)
    if not as_bytes:
        _check_finite(array, name, where)
    return array


def _three_sides(sides: tuple[int, ...]) -> tuple[int, ...]:
    """Return the H×W×C of a number, a vector, a grey image or one with channels."""
    if len(sides) < 2:
        return 1, 1, math.prod(sides)
    return (*sides, 1) if len(sides) == 2 else sides


def _check_finite(array: Array, name: str, where: str) -> None:
    row = 0
    for piece in pieces(array):
        if not np.isfinite(piece).all():
            row += int(np.argmin(np.isfinite(piece).all((1, 2, 3))))
            raise InputError(f"{name} in {where} has a NaN or infinite value, in row {row}")
        row += len(piece)


def _check_precision(array: Array, name: str, where: str) -> None:
    """Refuse values such as 1.7e9 ± 3, which are all one float32."""
    if array.dtype.kind not in "iuf" or np.can_cast(array.dtype, np.float32):
        return
    if isinstance(array, LazyArray):
        array = take(array, np.arange(len(array)))
    columns = array.reshape(len(array), -1) if array.ndim <= 2 else array.reshape(-1, 1)
    lows = columns.min(0).astype(np.float64)
    highs = columns.max(0).astype(np.float64)
    with np.errstate(all="ignore"):
        sizes = np.maximum(abs(lows), abs(highs))
        spans = highs - lows
        coarse = spans < MIN_FLOAT32_STEPS * np.spacing(sizes.astype(np.float32))
        # A constant that was computed differs in its last digits, which are no loss.
        varied = spans > FLOAT64_NOISE * sizes
    for column in np.flatnonzero(coarse & varied):
        values = columns[:, column]
        if (values.astype(np.float32) == values).all():
            continue
        raise InputError(
            f"{name} in {where} has values from {lows[column]:.15g} to {highs[column]:.15g}, "
            "which float32 can hardly tell apart: subtract their mean first"
        )
