"""Model files: safetensors with the used slots, and the recipe and state as metadata."""

import dataclasses
import json
import logging
import math
import re
from typing import Any

import numpy as np

from mptrain.errors import InputError, RunError
from mptrain.online import layout
from mptrain.online.layout import PENDING, PENDING_WORDS, SLOT_FLOATS
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.model.readable import read_readable
from mptrain.online.model.state import BLOCK, Model
from mptrain.online.options import Options
from mptrain.runtime.files import write_whole

KIND, VERSION = "online", 1
STATE_NAMES = [name for name in layout.STATE.names or () if not name.startswith("queue")]
PREDICTING_STATE = ["low", "high", "first_class"]
FORGOTTEN_BY_VW = (
    *("loss_function", "quantile_tau", "l1", "l2"),
    *("min_prediction", "max_prediction", "decay_learning_rate"),
)

log = logging.getLogger("mptrain")


def save_model(model: Model, path: str, predict_only: bool = False) -> None:
    """Written a block at a time; the library would need two more copies of the table."""
    state = {n: model.state[n].item() for n in (PREDICTING_STATE if predict_only else STATE_NAMES)}
    if not all(map(math.isfinite, state.values())) or not np.isfinite(model.normalizers).all():
        raise RunError("the model's state is not finite, so it was not saved")
    about = {"kind": KIND, "version": VERSION, "recipe": dataclasses.asdict(model.hyperparameters)}
    header: dict[str, Any] = {"__metadata__": {"mptrain": json.dumps(about | {"state": state})}}
    count = sum(len(slots) for slots, _ in model.rows(predict_only))
    extras = {} if predict_only else {"normalizers": model.normalizers, "pending": model.pending}
    shapes = {name: (array.dtype, array.shape) for name, array in extras.items()}
    shapes["slots"] = np.dtype(np.uint32), (count,)
    shapes["rows"] = np.dtype(np.float32), (count, 1 if predict_only else SLOT_FLOATS)
    end = 0
    for name, (dtype, shape) in shapes.items():
        start, end = end, end + math.prod(shape) * dtype.itemsize
        code = f"{dtype.kind.upper()}{8 * dtype.itemsize}"
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with write_whole(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(array.tobytes() for array in extras.values())
        for part in range(2):
            file.writelines(pair[part].tobytes() for pair in model.rows(predict_only))


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"bad {what}")


def _restore_pending(model: Model, words: np.ndarray) -> None:
    """Kernels index with these, so every length and slot is checked."""
    _require(words.dtype == np.int32 and words.ndim == 1, "pending updates")
    at, classes, longest = 0, len(model.normalizers), 0
    while at < len(words):
        _require(at + PENDING_WORDS <= len(words), "pending updates")
        entry = layout.record_at(words[at:], PENDING)
        count, first = int(entry.features), at + PENDING_WORDS + classes
        end = first + 2 * count
        _require(
            count >= 0 and int(entry.words) == end - at and end <= len(words), "pending update"
        )
        slots = words[first : first + count].view(np.uint32)
        _require((slots <= len(model.table) - classes).all(), "pending slots")
        at, longest = end, max(longest, count)
    if len(words):
        model.requeue(words, 0)
        model.longest_pending = longest


def _restore(model: Model, state: dict[str, Any], file: Any) -> None:
    for name, value in state.items():
        _require(name in STATE_NAMES and math.isfinite(value), "state")
        model.state[name] = value
    _require(-1 <= model.state.first_class <= 1 and model.state.low <= model.state.high, "state")
    if "normalizers" in file.keys():  # noqa: SIM118 (it is no dict)
        normalizers = file.get_tensor("normalizers")
        _require(normalizers.shape == model.normalizers.shape, "normalizers")
        _require(np.isfinite(normalizers).all(), "normalizers")
        model.normalizers[:] = normalizers
        _restore_pending(model, file.get_tensor("pending"))
    all_slots, all_rows = file.get_slice("slots"), file.get_slice("rows")
    (count,), (length, columns) = all_slots.get_shape(), all_rows.get_shape()
    _require(count == length and columns in (1, SLOT_FLOATS), "shapes")
    _require((all_slots.get_dtype(), all_rows.get_dtype()) == ("U32", "F32"), "types")
    for start in range(0, count, BLOCK):
        end = min(start + BLOCK, count)
        slots, rows = all_slots[start:end], all_rows[start:end]
        _require(slots.max() < len(model.table) and np.isfinite(rows).all(), "rows")
        model.table[slots, :columns] = rows


def _read_safetensors(path: str, flags: dict[str, Any], shared: bool) -> Model:
    import msgspec
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            about = json.loads((file.metadata() or {}).get("mptrain", "{}"))
            if about.get("kind") != KIND:
                raise InputError(f"{path} is not a model of mptrain online")
            if about["version"] > VERSION:
                raise InputError(f"{path} has format {about['version']}: it needs a newer mptrain")
            stored = msgspec.convert(about["recipe"], Hyperparameters)
            model = Model(stored.continued(flags), shared)
            _restore(model, about["state"], file)
    except InputError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or is not a model: {error}") from None
    except (OverflowError, RecursionError):
        raise InputError(f"{path} is damaged: its metadata is out of range") from None
    if kept := stored.as_flags(name for name in FORGOTTEN_BY_VW if name not in flags):
        log.warning(f"warning: using {kept} from {path}; Vowpal Wabbit would fall back to defaults")
    return model


def open_model(options: Options, shared: bool) -> Model:
    """The model that `-i` names, under this run's flags, or a new one."""
    path = options.initial_regressor
    if path is None:
        model = Model(Hyperparameters(**options.learning), shared)
    else:
        try:
            with open(path, "rb") as file:
                head = file.read(16)
        except OSError as error:
            raise InputError(f"cannot read the model {path}: {error.strerror}") from None
        if re.match(rb".\0\0\0\d+\.\d+\.", head, re.DOTALL):
            raise InputError(
                f"{path} is a binary model of Vowpal Wabbit: convert it with "
                f"vw -i {path} --no_stdin --readable_model FILE, and give that to -i"
            )
        read = read_readable if b"Version" in head[:10] else _read_safetensors
        model = read(path, options.learning, shared)
    options.check_against(model.hyperparameters)
    if model.hyperparameters.frozen:
        model.state.low, model.state.high = model.hyperparameters.first_range
    if not model.hyperparameters.modes[1]:
        model.state.multiplier = 1
    if options.random_seed:
        model.state.random = model.state.random or options.random_seed
    if options.testonly:
        model.fold()
    return model
