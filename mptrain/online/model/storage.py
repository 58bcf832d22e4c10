"""Model files: safetensors with the used slots, and hyperparameters and state as metadata."""

import dataclasses
import io
import json
import logging
import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from mptrain.errors import InputError, RunError
from mptrain.net.tensor_file import TensorSummary, encode_header, verify_checksum
from mptrain.online import layout
from mptrain.online.layout import BANDIT_STATE, PENDING, PENDING_WORDS
from mptrain.online.model.cost_options import COST_NAMES
from mptrain.online.model.history import History
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.model.low_rank import DROPOUT_SEED
from mptrain.online.model.readable import is_readable_model, read_readable
from mptrain.online.model.split import SplitModel
from mptrain.online.model.state import BLOCK, Model, ModelMaker
from mptrain.online.model.vw_binary import is_vw_model, read_vw_model
from mptrain.online.model.vw_options import FORGOTTEN_BY_VW, check_writable
from mptrain.online.options import Options
from mptrain.runtime.files import write_whole
from mptrain.runtime.ranks import Ranks

if TYPE_CHECKING:
    from mptrain.online.tables.schema import Schema

KIND = "online"
VERSION = 3
# A model that needs nothing of the latest version is written in this one.
PLAIN_VERSION = 2
STATE_NAMES = [name for name in layout.STATE.names or () if not name.startswith("queue")]
PREDICTING_STATE = ["low", "high", "first_class", *BANDIT_STATE]
MAX_HEADER_BYTES = 2**24
FOR_TABLES = "give it a table with `mptrain online -d`, `mptrain predict` or `mptrain serve`"

log = logging.getLogger("mptrain")


def _write(model: Model, file: BinaryIO, predict_only: bool) -> None:
    """Write the model a block at a time; the library would need two more copies of the table."""
    state = {n: model.state[n].item() for n in (PREDICTING_STATE if predict_only else STATE_NAMES)}
    if not all(map(math.isfinite, state.values())) or not np.isfinite(model.normalizers).all():
        raise RunError("the model's state is not finite, so it was not saved")
    if not model.hyperparameters.pairs:
        state.pop("lines", None)  # It only tells which side of a pair comes first.
    recipe = dataclasses.asdict(model.hyperparameters)
    is_plain = not model.hyperparameters.as_flags(COST_NAMES)
    if is_plain:
        recipe = {name: value for name, value in recipe.items() if name not in COST_NAMES}
        state = {name: value for name, value in state.items() if name not in BANDIT_STATE}
    version = PLAIN_VERSION if is_plain and not model.schema else VERSION
    about = {"kind": KIND, "version": version, "recipe": recipe, "state": state}
    about["knows_loss"] = model.knows_loss
    if model.schema:
        about["schema"] = model.schema.as_json()
    if model.history:
        about["history"] = vars(model.history)
    extras = {} if predict_only else {"normalizers": model.normalizers, "pending": model.pending}
    summaries = {name: TensorSummary.of(array) for name, array in extras.items()}
    columns = 1 if predict_only else len(model.blank)
    summaries["slots"] = TensorSummary(np.dtype(np.uint32), (0,))
    summaries["rows"] = TensorSummary(np.dtype(np.float32), (0, columns))
    for slots, rows in model.rows(predict_only):
        summaries["slots"].append(slots)
        summaries["rows"].append(rows)
    file.write(encode_header(summaries, {"mptrain": json.dumps(about)}))
    file.writelines(array.tobytes() for array in extras.values())
    file.writelines(slots.tobytes() for slots, _ in model.rows(predict_only))
    file.writelines(rows.tobytes() for _, rows in model.rows(predict_only))


def save_model(model: Model, path: str, predict_only: bool = False) -> None:
    with write_whole(path) as file:
        _write(model, file, predict_only)


def encode_model(model: Model) -> bytes:
    """Return the bytes of the model's file."""
    file = io.BytesIO()
    _write(model, file, predict_only=False)
    return file.getvalue()


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"bad {what}")


def _restore_pending(model: Model, words: np.ndarray) -> None:
    """Restore the delayed updates. Kernels index with them, so every length is checked."""
    _require(words.dtype == np.int32 and words.ndim == 1, "pending updates")
    _require(not (len(words) and model.hyperparameters.variant), "pending updates")
    at = 0
    classes = len(model.normalizers)
    longest = 0
    while at < len(words):
        _require(at + PENDING_WORDS <= len(words), "pending updates")
        entry = layout.Record(words[at:], PENDING)
        count = int(entry.features)
        first = at + PENDING_WORDS + classes
        end = first + 2 * count
        _require(
            count >= 0 and int(entry.words) == end - at and end <= len(words), "pending update"
        )
        slots = words[first : first + count].view(np.uint32)
        _require((slots <= model.slots - classes).all(), "pending slots")
        at = end
        longest = max(longest, count)
    if len(words):
        model.requeue(words, 0)
        model.longest_pending = longest


def _restore(model: Model, state: dict[str, Any], file: Any) -> None:
    for name, value in state.items():
        _require(name in STATE_NAMES and math.isfinite(value), "state")
        model.state[name] = value
    _require(-1 <= model.state.first_class <= 1 and model.state.low <= model.state.high, "state")
    _require(all(model.state[name] >= 0 for name in BANDIT_STATE), "state")
    if "normalizers" in file.keys():  # noqa: SIM118 (it is no dict)
        normalizers = file.get_tensor("normalizers")
        _require(normalizers.shape == model.normalizers.shape, "normalizers")
        _require(np.isfinite(normalizers).all(), "normalizers")
        model.normalizers[:] = normalizers
        _restore_pending(model, file.get_tensor("pending"))
    all_slots = file.get_slice("slots")
    all_rows = file.get_slice("rows")
    (count,) = all_slots.get_shape()
    (length, columns) = all_rows.get_shape()
    _require(count == length and columns in (1, len(model.blank)), "shapes")
    _require((all_slots.get_dtype(), all_rows.get_dtype()) == ("U32", "F32"), "types")
    for start in range(0, count, BLOCK):
        end = min(start + BLOCK, count)
        model.store(all_slots[start:end], all_rows[start:end], range(columns))


def _schema_in(about: dict[str, Any]) -> "Schema | None":
    if "schema" not in about:
        return None
    from mptrain.online.tables.schema import Schema  # Slow.

    return Schema.from_json(about["schema"])


def stored_schema(path: str | None) -> "Schema | None":
    """Return how a model reads a table, from its file's header. Any other file gives None."""
    if not path or not os.path.isfile(path):
        return None
    with (
        suppress(OSError, ValueError, LookupError, TypeError, RecursionError),
        open(path, "rb") as file,
    ):
        header = file.read(min(int.from_bytes(file.read(8), "little"), MAX_HEADER_BYTES))
        about = json.loads(json.loads(header)["__metadata__"]["mptrain"])
        return _schema_in(about) if about["version"] <= VERSION else None
    return None


def _read_safetensors(path: str, make: ModelMaker) -> Model:
    import msgspec
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            verify_checksum(path)
            about = json.loads((file.metadata() or {}).get("mptrain", "{}"))
            if about.get("kind") != KIND:
                raise InputError(f"{path} is not a model of mptrain online")
            if about["version"] > VERSION:
                raise InputError(f"{path} has format {about['version']}: it needs a newer mptrain")
            stored = msgspec.convert(about["recipe"], Hyperparameters)
            model = make(stored)
            model.knows_loss = bool(about.get("knows_loss", True))
            model.history = msgspec.convert(about.get("history"), History | None)
            model.schema = _schema_in(about)
            _restore(model, about["state"], file)
    except InputError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or is not a model: {error}") from None
    except (OverflowError, RecursionError):
        raise InputError(f"{path} is damaged: its metadata is out of range") from None
    return model


def decode_model(content: bytes) -> Model:
    # The library reads metadata only from a file.
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        return _read_safetensors(file.name, lambda stored: Model(stored, shared=False))


def _read(path: str, make: ModelMaker, forgotten: Sequence[str] = ()) -> Model:
    """Read any kind of file. The log names those `forgotten` options that ours has restored."""
    try:
        with open(path, "rb"):
            pass
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from None
    if is_vw_model(path):
        return read_vw_model(path, make)
    if is_readable_model(path):
        return read_readable(path, make)
    model = _read_safetensors(path, make)
    if not model.schema and (kept := model.hyperparameters.as_flags(forgotten)):
        log.info(f"using {kept} from {path}; Vowpal Wabbit would fall back to defaults")
    return model


def read_model(path: str) -> Model:
    """Return the model in a file of any kind, only to predict."""
    model = _read(path, lambda stored: Model(stored, shared=False))
    if model.hyperparameters.frozen:
        model.state.low, model.state.high = model.hyperparameters.first_range
    model.fold()
    return model


def open_model(
    options: Options, shared: bool, ranks: Ranks | None = None, schema: "Schema | None" = None
) -> Model:
    """Return the model that `-i` names, under this run's flags, or a new one.

    `--split-table` needs `ranks`, and gives this rank's share of the model. A run on a table
    gives its `schema`.
    """

    def make(hyperparameters: Hyperparameters) -> Model:
        options.check_against(hyperparameters)
        if options.vw_model:
            check_writable(hyperparameters, options.vw_model)
        if ranks and options.split_table:
            return SplitModel(hyperparameters, shared, ranks)
        return Model(hyperparameters, shared)

    if not schema:
        options.check_for_lines()
    flags = options.learning
    path = options.initial_regressor
    if path is None:
        model = make(Hyperparameters(**flags))
    else:
        forgotten = [name for name in FORGOTTEN_BY_VW if name not in flags]
        model = _read(path, lambda stored: make(stored.continued(flags)), forgotten)
        model.knows_loss |= "loss_function" in flags
    if model.schema and not schema:
        raise InputError(f"{path} has learned from a table, and reads no lines: {FOR_TABLES}")
    model.schema = schema
    if schema and not options.testonly:
        model.keep_scales()
    if options.indexing is not None:
        if model.state.first_class not in (layout.UNDECIDED, options.indexing):
            raise InputError(
                f"--indexing is {options.indexing}, but the classes of {path} start at "
                f"{model.state.first_class}"
            )
        model.state.first_class = options.indexing
    if model.hyperparameters.frozen:
        model.state.low, model.state.high = model.hyperparameters.first_range
    if not model.hyperparameters.modes.normalized:
        model.state.multiplier = 1
    if not model.state.random:
        dropout_bits = DROPOUT_SEED if model.hyperparameters.lrqdropout else 0
        model.state.random = options.random_seed | dropout_bits
    if options.testonly:
        model.fold()
    return model
