"""Every setting of a run. Each is a flag of `train`, a key of a config and a Python argument."""

import difflib
import functools
import os
import re
import reprlib
from collections.abc import Mapping
from typing import Annotated as A
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from mptrain.data.preprocessing import Features, Fit, Task
from mptrain.data.tables.columns import DateOrder, Decimal, Year
from mptrain.errors import InputError
from mptrain.net.layers.base import Amount, Count, Margin, Positive, Proportion, Side
from mptrain.net.notation import number_or_text
from mptrain.net.optimizer import Method
from mptrain.net.schedules import Curve

Seed = A[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Size = A[int, msgspec.Meta(ge=1, le=2**40)]
Horizon = A[int, msgspec.Meta(ge=0, le=2**40)]
Length = A[float, msgspec.Meta(ge=0)]
Fraction = A[float, msgspec.Meta(gt=0, lt=1)]
HeaderLine = A[int, msgspec.Meta(ge=1, le=101)]
Crops = Literal[1, 2, 5, 10]
Metric = Literal["error", "loss", "auc", "average-precision"]
Effort = Literal["fast", "default", "best"]
Folds = A[int, msgspec.Meta(ge=2, le=100)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The text beside a type is its help. None leaves the choice to `defaults.resolve`."""

    data: A[str | None, "a table, a folder of images, .npz, .npy, IDX, CIFAR or raw bytes"] = None
    labels: A[str | None, "targets of --data: IDX, .npy, or a CSV of image files"] = None
    val: A[str | None, "validation data, which selects the best model"] = None
    val_labels: A[str | None, "as --labels, for --val"] = None
    val_split: A[Proportion | None, "the share of --data to hold out in place of --val"] = None
    split_seed: A[Seed, "the seed of that split"] = 0
    test: A[str | None, "data scored once, at the end, with the best model"] = None
    test_labels: A[str | None, "as --labels, for --test"] = None
    test_crops: A[Crops, "how many crops of each test image to average"] = 1
    task: A[Task | None, "by default, the targets decide"] = None
    shape: A[str | None, "the size of a raw file's images, or to resize a folder's to"] = None
    fit: A[Fit, "how an image is brought to --shape"] = "crop"
    patch: A[str | None, "train on random patches of images of any size"] = None
    normalize: A[Literal["none", "mean", "standard"] | None, "how the input is scaled"] = None
    augment: A[str | None, "crop:N, shift:N, flip[:alternate], zoom:X, colour:X, turn"] = None
    first_size: A[Side | None, "train the first half on images shrunk to this short side"] = None
    signals: A[bool | None, "read an array as windows × steps × channels"] = None
    skip_bad: A[bool, "leave out unreadable images"] = False
    page: A[Count | None, "the page to read of multi-page images, from 1"] = None
    allow_drift: A[bool, "go on although a column is unlike that in training"] = False
    stream: A[bool, "read the data as it is needed, even if it fits in memory"] = False

    target: A[str | None, "the column to predict; or several numbers, with commas"] = None
    effort: A[Effort | None, "trades time for quality in the default model"] = None
    features: A[Features | None, "by default rich, or plain with a --net of your own"] = None
    weight: A[str | None, "the column that says how much each row counts"] = None
    split_by: A[str | None, "validate on whole groups, which this column names"] = None
    split_time: A[str | None, "validate on the latest rows by this column"] = None
    folds: A[Folds | None, "also cross-validate, with so many folds"] = None
    drop: A[str | None, "columns to leave out, with commas"] = None
    keep: A[str | None, "columns to use although they look like identifiers"] = None
    categorical: A[str | None, "columns to take as categories, whatever they hold"] = None
    numeric: A[str | None, "columns to take as numbers, even with leading zeros"] = None
    text: A[str | None, "columns to take as texts of words"] = None
    missing: A[str | None, "more texts that mean a missing cell, with commas"] = None
    not_missing: A[str | None, "texts such as NA that are categories, with commas"] = None
    sheet: A[str | None, "a workbook's sheet; by default the first with the columns"] = None
    encoding: A[str | None, "the file's encoding, such as cp1252; by default UTF-8"] = None
    no_header: A[bool | None, "the file has no header: its columns are 1, 2, 3, ..."] = None
    header_line: A[HeaderLine | None, "the line with the columns' names, from 1"] = None
    decimal: A[Decimal | None, "settles numbers such as 1,234"] = None
    date_order: A[DateOrder | None, "settles dates such as 01/02/2024"] = None
    first_year: A[Year | None, "the earliest year that two digits mean; by default 1969"] = None

    targets: A[str | None, "a folder with a target or a mask for each image, named alike"] = None
    val_targets: A[str | None, "as --targets, for --val"] = None
    test_targets: A[str | None, "as --targets, for --test"] = None
    degrade: A[str | None, "make inputs from the images: noise:0.1, downscale:2 or both"] = None

    backbone: A[str | None, "a pretrained ResNet: timm/resnet18.a1_in1k, or a file"] = None
    finetune: A[bool | None, "train the backbone too"] = None
    false_alarms: A[Fraction | None, "the share of good photos to call anomalies (0.05)"] = None

    net: A[str | None, "layers in a line: 'conv:32:3 relu maxpool:2 dense:10'"] = None
    layers: dict[str, dict[str, Any]] | None = None  # Only in a config or from Python.
    preset: A[str | None, "a config that ships with mptrain; `mptrain info` lists them"] = None
    init_from: A[str | None, "start from this model's layers, where name and shape match"] = None
    loss: A[str | None, "of a regression: squared, absolute, quantile:0.9 or poisson"] = None
    loss_border: A[Margin, "pixels of border to leave out of a squared error"] = 0
    label_smoothing: A[Proportion, "the share of a label that is spread over all classes"] = 0.0
    class_weight: A[str | None, "balanced, or a weight for each class, with commas"] = None
    positive: A[str | None, "the class that is looked for; by default yes, 1 or the rarer"] = None

    batch_size: A[Count | None, "1 is per-sample SGD; by default 64, or 32 for small data"] = None
    accumulate: A[Count | None, "minibatches per update; by default 1, or all for rprop"] = None
    optimizer: A[Method | None, "by default Adam; Muon for the default image classifier"] = None
    lr: A[Amount | None, "the learning rate"] = None
    momentum: A[Proportion | None, "the momentum of SGD or Muon; beta1 of Adam and AdamW"] = None
    beta2: A[Fraction | None, "beta2 of Adam and AdamW; by default 0.999"] = None
    weight_decay: A[Amount | None, "the weight decay, as in PyTorch"] = None
    clip: A[Amount, "the most that the gradient's norm may be; 0 for no limit"] = 0.0
    skip_below: A[Amount | None, "a sample whose loss is under this causes no update"] = None
    schedule: A[Curve | None, "how the rate falls along the run"] = None
    schedule_factor: A[Positive, "by how much linear, exp and dexp fall"] = 100.0
    schedule_stages: A[int, msgspec.Meta(ge=2, le=2**16), "the stages of dexp"] = 3
    warmup: A[Amount, "updates over which the rate rises; below 1, a share of the run"] = 0.0
    average: A[Horizon | None, "keep the weights' average over so many updates; 0 for none"] = None
    seed: A[Seed, "seeds the weights, the order and all other random draws"] = 0
    no_shuffle: A[bool, "take the samples in their stored order"] = False

    block_size: A[Size | None, "samples between reports; by default an epoch"] = None
    first_block: A[Size | None, "start with blocks of this size, which grow to --block-size"] = None
    epochs: A[Length | None, "the length of the run; inf runs until stopped"] = None
    blocks: A[Length | None, "the length in blocks"] = None
    stop_error: A[Amount | None, "stop once the error is this low"] = None
    patience: A[Count | None, "stop after this many blocks without a new best"] = None
    max_time: A[float | str | None, "stop after a time such as 90s, 30m or 2h"] = None
    save_every: A[Count, "blocks between saves"] = 1
    metric: A[Metric | None, "selects the best model; by default error, or a table's loss"] = None

    greedy: A[bool, "undo a block that made the error rise"] = False
    back_off: A[Fraction | None, "multiply the rate by this whenever the error rises"] = None
    add_momentum: A[Fraction | None, "add this to the momentum for each block of a stall"] = None
    restart_above: A[Amount | None, "draw new weights if the error stays above this"] = None
    restart_margin: A[Positive | None, "draw new weights if the error falls by less"] = None
    restart_blocks: A[Count, "the blocks that both restart rules wait for"] = 5
    hybrid: A[Method | None, "the optimiser that takes over for a while on a stall"] = None
    hybrid_lr: A[Amount | None, "the learning rate of --hybrid; by default PyTorch's"] = None
    hybrid_blocks: A[Count, "the blocks that --hybrid runs for"] = 3
    stall: A[Proportion, "a block stalls if the error falls by no more than this share"] = 0.01

    engine: A[Literal["cpu", "xla"], "what does the arithmetic; xla can use GPUs"] = "cpu"
    workers: A[Count | None, "processes; by default one for each core"] = None
    cpus: A[str | None, "pin the workers to a list of CPUs such as 0,2-5"] = None
    profile: A[bool, "report the time of each op, and of waiting at barriers"] = False
    devices: A[Count, "with --engine xla, how many devices share each batch"] = 1
    split_dense: A[bool, "split wide dense layers across those devices"] = False
    device_wire: A[Literal["full", "half"], "send 32 or 16 bits between layers' devices"] = "full"
    bfloat16: A[bool, "multiply in bfloat16, and keep weights and sums in float32"] = False
    mpi: A[bool, "share each batch among the ranks that mpiexec starts"] = False
    sync_every: A[Count | None, "with --mpi, average the weights after so many steps"] = None
    wire: A[Literal["full", "half"], "with --mpi, send 32-bit or 16-bit values"] = "full"

    out: A[str | None, "the run's folder"] = None
    resume: A[bool, "continue the run in --out, or start it if there is none"] = False
    overwrite: A[bool, "replace the run in --out"] = False
    quiet: bool = False
    print_json: bool = False


# Text that both a path and a config file can hold.
STORABLE = r"[^\0\ud800-\udfff]+"
DATA_PATHS = (
    "data",
    "labels",
    "targets",
    "val",
    "val_labels",
    "val_targets",
    "test",
    "test_labels",
    "test_targets",
)
PATHS = (*DATA_PATHS, "init_from", "out")
COLUMNS = ("target", "weight", "split_by", "split_time")
# Each holds a list, as text with commas. The flags of the first kind add up when repeated.
COLUMN_LISTS = ("drop", "keep", "categorical", "numeric", "text", "missing", "not_missing")
LISTS = (*COLUMN_LISTS, "augment", "cpus", "degrade", "class_weight")
# Giving one of a group replaces all of the group that came from a config.
EXCLUSIVE = (
    ("net", "layers"),
    ("val", "val_split"),
    ("split_by", "split_time"),
    ("shape", "patch"),
    ("targets", "degrade"),
    ("no_header", "header_line"),
)
ALTERNATIVES = (("epochs", "blocks"), *EXCLUSIVE)
# The settings that say how to read more data, for `predict` and for `eval`.
FILE_SETTINGS = (
    "sheet",
    "encoding",
    "no_header",
    "header_line",
    "decimal",
    "date_order",
    "first_year",
)
INPUT_SETTINGS = ("skip_bad", "page", "allow_drift", "missing", "not_missing", *FILE_SETTINGS)
TARGET_SETTINGS = ("labels", "targets")
# They describe one call, not the run, and are not stored with it.
UNSTORED = ("out", "resume", "overwrite", "preset", "quiet", "print_json")
# The settings that mean something on one engine only.
ENGINE_ONLY = {
    "cpu": ("cpus", "profile"),
    "xla": ("devices", "split_dense", "device_wire"),
}
MPI_SETTINGS = ("mpi", "sync_every", "wire")
# What may differ when a run is resumed. Data may move, since its fingerprint is compared.
CHANGEABLE = (
    "epochs",
    "blocks",
    "stop_error",
    "patience",
    "max_time",
    "save_every",
    "engine",
    "workers",
    "stream",
    "bfloat16",
    *ENGINE_ONLY["cpu"],
    *ENGINE_ONLY["xla"],
    *MPI_SETTINGS,
    *DATA_PATHS,
    "test_crops",
    "allow_drift",
    "folds",
    "false_alarms",
    *FILE_SETTINGS,
)


@functools.cache
def setting_types() -> dict[str, Any]:
    return get_type_hints(Settings, include_extras=True)


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def choices(kind: Any) -> list[Any]:
    """The values that a type allows, if they are few."""
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for part in get_args(kind) for choice in choices(part)]


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings of the right types and within range, from text or from Python's values."""
    each = {key: _checked(key, value) for key, value in values.items() if value is not None}
    known = {key: value for key, value in each.items() if value is not None}
    if known.get("no_header") and known.get("header_line"):
        raise InputError("--no-header and --header-line cannot go together")
    return known


def _checked(key: str, value: Any) -> Any:
    types = setting_types()
    if key not in types:
        near = difflib.get_close_matches(key[:100].lower(), types, 1)
        raise InputError(f"{key!r} is no setting" + (f": is it {near[0]}?" if near else ""))
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, tuple | list) and key in ("shape", "patch", "target", *LISTS):
        separator = "x" if key in ("shape", "patch") else ","
        value = separator.join(map(str, value)) or None
    if isinstance(value, int) and key in (*COLUMNS, "sheet", "positive", "cpus", *COLUMN_LISTS):
        value = str(value)
    if isinstance(value, str) and choices(types[key]):
        value = value.lower().replace("_", "-")
    if isinstance(value, str) and not re.fullmatch(STORABLE, value):
        raise InputError(f"{flag(key)} cannot be {reprlib.repr(value)}")
    textual = isinstance(value, str) and not is_of_type(types[key], str)
    try:
        return msgspec.convert(
            number_or_text(value) if textual else value, types[key], strict=False
        )
    except (msgspec.ValidationError, OverflowError) as error:
        allowed = ", ".join(map(str, choices(types[key])))
        reason = f"it is one of {allowed}" if allowed else re.sub(r"`| \| null", "", str(error))
        raise InputError(
            f"{flag(key)} cannot be {reprlib.repr(value)}: {reason[0].lower()}{reason[1:]}"
        ) from None


def is_of_type(kind: Any, plain: type) -> bool:
    """Whether a setting's type is `plain`, or has it among its alternatives."""
    return kind is plain or any(is_of_type(part, plain) for part in get_args(kind))


def seconds_of(time: float | str) -> float:
    """From a number of seconds, or text such as 90s, 1.5m, 2h or 1d."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smhd]?)", str(time).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"--max-time takes a time such as 90s, 30m or 2h, not {time!r}")
    return float(match[1]) * {"m": 60, "h": 3600, "d": 86400}.get(match[2], 1)
