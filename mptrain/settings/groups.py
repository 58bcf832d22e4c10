"""The settings that all tasks share, in groups.

Each field is a flag of `train`, a key of a config and a Python argument. The text beside its type
is its help. A default of None leaves the choice to the task's recipe.
"""

from typing import Annotated as A
from typing import Any, ClassVar, Literal

import msgspec

from mptrain.data.preprocessing import Features, Fit
from mptrain.data.tables.columns import DateOrder, Decimal, Year
from mptrain.net.layers.base import Amount, Count, Margin, Positive, Proportion, Side
from mptrain.net.optimizer import Method
from mptrain.net.schedules import Curve

Seed = A[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Size = A[int, msgspec.Meta(ge=1, le=2**40)]
Horizon = A[int, msgspec.Meta(ge=0, le=2**40)]
Length = A[float, msgspec.Meta(ge=0)]
Fraction = A[float, msgspec.Meta(gt=0, lt=1)]
Rate = A[float, msgspec.Meta(gt=0, le=1)]
HeaderLine = A[int, msgspec.Meta(ge=1, le=101)]
Crops = Literal[1, 2, 5, 10]
Metric = Literal["error", "loss", "auc", "average-precision"]
MaskValues = Literal["classes", "objects"]
Orientation = Literal["stored", "upright"]
Folds = A[int, msgspec.Meta(ge=2, le=100)]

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
# The flags of these lists add up when they are repeated.
COLUMN_LISTS = ("drop", "keep", "categorical", "numeric", "text", "missing", "not_missing")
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
TARGET_SETTINGS = ("labels", "targets", "mask_values", "target_orientation")
# The settings that mean something on one engine only.
ENGINE_ONLY = {
    "cpu": ("cpus", "profile"),
    "xla": ("devices", "split_dense", "device_wire"),
}
# Each says how a model of two classes decides, so only one may be given.
VERDICT_SETTINGS = ("recall", "precision", "likeliest")
MPI_SETTINGS = ("mpi", "sync_every", "wire")
# A recipe may turn these on, so False is a choice, and each has a flag that starts with --no-.
NEGATABLE = ("int8",)


class Group(msgspec.Struct, frozen=True, kw_only=True):
    """Some settings that are used together. A task's own options are a group too."""

    # The heading of its flags in the help.
    title: ClassVar[str] = ""
    # For a task's options: what else a run needs in order to take them, for the refusal.
    needs: ClassVar[str] = "another --task"
    # The keys that may differ when a run is resumed.
    changeable: ClassVar[tuple[str, ...]] = ()
    # The keys whose text is a list with commas, for which a config may give an array.
    lists: ClassVar[tuple[str, ...]] = ()
    # What the help shows for a flag's value, where its type does not say.
    value_names: ClassVar[dict[str, str]] = {}


class DataSettings(Group, frozen=True):
    """Where the data is, how images and arrays are read, and what is held out."""

    title = "data"
    # Data may move, since its fingerprint is compared.
    changeable = (*DATA_PATHS, "test_crops", "folds", "stream", "allow_drift", *VERDICT_SETTINGS)
    value_names: ClassVar = {"shape": "HxWxC", "patch": "HxW", "positive": "CLASS"}

    data: A[str | None, "a table, a folder of images, .npz, .npy, IDX, CIFAR or raw bytes"] = None
    labels: A[str | None, "targets of --data: IDX, .npy, or a CSV of image files"] = None
    targets: A[str | None, "a folder with a target or a mask for each image, named alike"] = None
    val: A[str | None, "validation data, which selects the best model"] = None
    val_labels: A[str | None, "as --labels, for --val"] = None
    val_targets: A[str | None, "as --targets, for --val"] = None
    val_split: A[Proportion | None, "the share of --data to hold out in place of --val"] = None
    split: A[Literal["auto", "random"], "random looks for no copies, groups or dates"] = "auto"
    split_seed: A[Seed, "the seed of that split"] = 0
    folds: A[Folds | None, "cross-validate, with so many folds"] = None
    test: A[str | None, "data scored once, at the end, with the best model"] = None
    test_labels: A[str | None, "as --labels, for --test"] = None
    test_targets: A[str | None, "as --targets, for --test"] = None
    test_crops: A[Crops, "how many crops of each test image to average"] = 1
    positive: A[str | None, "the class that is looked for; by default yes, 1 or the rarer"] = None
    recall: A[Rate | None, "of two classes: find this share of the rare one"] = None
    precision: A[Rate | None, "or be right so often in naming it; by default, the best F1"] = None
    likeliest: A[bool | None, "or predict the likeliest class, even if one is rare"] = None
    shape: A[str | None, "the size of a raw file's images, or to resize a folder's to"] = None
    fit: A[Fit, "how an image is brought to --shape"] = "crop"
    patch: A[str | None, "train on random patches of images of any size"] = None
    signals: A[bool | None, "read an array as windows × steps × channels"] = None
    skip_bad: A[bool, "leave out unreadable images"] = False
    page: A[Count | None, "the page to read of multi-page images, from 1"] = None
    allow_drift: A[bool, "go on although a column is unlike that in training"] = False
    mask_values: A[MaskValues | None, "whether masks number classes or objects"] = None
    target_orientation: A[Orientation | None, "what the masks of turned photos match"] = None
    stream: A[bool, "read the data as it is needed, even if it fits in memory"] = False


class TableSettings(Group, frozen=True):
    """How a table's file is spelt, and what each of its columns is for."""

    title = "tables"
    changeable = FILE_SETTINGS
    lists = ("target", *COLUMN_LISTS)
    value_names: ClassVar = {
        **dict.fromkeys(("target", "weight", "split_by", "split_time"), "COLUMN"),
        **dict.fromkeys(("drop", "keep", "categorical", "numeric", "text"), "COLUMNS"),
        **dict.fromkeys(("missing", "not_missing"), "TEXTS"),
        **dict.fromkeys(("sheet", "encoding"), "NAME"),
        "first_year": "YEAR",
    }

    target: A[str | None, "the column to predict; or several numbers, with commas"] = None
    features: A[Features | None, "by default rich, or plain with a --net of your own"] = None
    weight: A[str | None, "the column that says how much each row counts"] = None
    split_by: A[str | None, "validate on whole groups, which this column names"] = None
    split_time: A[str | None, "validate on the latest rows by this column"] = None
    drop: A[str | None, "columns to leave out, with commas"] = None
    keep: A[str | None, "columns to use although they look like ids or the target"] = None
    categorical: A[str | None, "columns to take as categories, whatever they hold"] = None
    numeric: A[str | None, "columns to take as numbers, even with leading zeros"] = None
    text: A[str | None, "columns to take as texts of words"] = None
    missing: A[str | None, "more texts that mean a missing cell, with commas"] = None
    not_missing: A[str | None, "real values that look missing, such as NA or -999"] = None
    sheet: A[str | None, "a workbook's sheets, or the key of a JSON file's rows"] = None
    encoding: A[str | None, "the file's encoding, such as cp1252; by default UTF-8"] = None
    no_header: A[bool | None, "the file has no header: its columns are 1, 2, 3, ..."] = None
    header_line: A[HeaderLine | None, "the line with the columns' names, from 1"] = None
    decimal: A[Decimal | None, "settles numbers such as 1,234"] = None
    date_order: A[DateOrder | None, "settles dates such as 01/02/2024"] = None
    whole_table: A[bool | None, "hold even a long table in memory, and judge all its rows"] = None
    first_year: A[Year | None, "the earliest year that two digits can mean"] = None


class NetworkSettings(Group, frozen=True):
    """The layers, what they start from, what is done to their input, and the loss."""

    title = "network and loss"
    lists = ("augment", "class_weight")
    value_names: ClassVar = {"net": "LAYERS", "preset": "NAME", "backbone": "NAME", "loss": "KIND"}

    net: A[str | None, "layers in a line: 'conv:32:3 relu maxpool:2 dense:10'"] = None
    layers: dict[str, dict[str, Any]] | None = None  # Only in a config or from Python.
    preset: A[str | None, "a config that ships with mptrain; `mptrain info` lists them"] = None
    init_from: A[str | None, "start from this model's layers, where name and shape match"] = None
    backbone: A[str | None, "a pretrained network: its Hub name, a folder, or none"] = None
    finetune: A[bool | None, "train the backbone too"] = None
    normalize: A[Literal["none", "mean", "standard"] | None, "how the input is scaled"] = None
    augment: A[str | None, "crop:N, shift:N, flip[:alternate], zoom:X, colour:X, turn"] = None
    first_size: A[Side | None, "train the first half on images shrunk to this short side"] = None
    loss: A[str | None, "of a regression: squared, absolute, quantile:0.9 or poisson"] = None
    loss_border: A[Margin, "pixels of border to leave out of a squared error"] = 0
    label_smoothing: A[Proportion, "the share of a label that is spread over all classes"] = 0.0
    class_weight: A[str | None, "balanced, or a weight for each class, with commas"] = None

    @property
    def has_layers(self) -> bool:
        """Whether the layers have been written out, by the user or by a recipe."""
        return self.net is not None or self.layers is not None


class OptimizerSettings(Group, frozen=True):
    """The batches, the optimiser and its schedule."""

    title = "optimiser"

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
    warmup: A[Amount | None, "updates over which the rate rises; below 1, a share of all"] = None
    average: A[Horizon | None, "keep the weights' average over so many updates; 0 for none"] = None
    seed: A[Seed, "seeds the weights, the order and all other random draws"] = 0
    no_shuffle: A[bool, "take the samples in their stored order"] = False


class StoppingSettings(Group, frozen=True):
    """The length of the run and of its blocks, and what makes a block the best."""

    title = "length and stopping"
    changeable = ("epochs", "blocks", "stop_error", "patience", "max_time", "save_every")
    value_names: ClassVar = {"max_time": "TIME"}

    block_size: A[Size | None, "samples between reports; by default an epoch"] = None
    first_block: A[Size | None, "start with blocks of this size, which grow to --block-size"] = None
    epochs: A[Length | None, "the length of the run; inf runs until stopped"] = None
    blocks: A[Length | None, "the length in blocks"] = None
    stop_error: A[Amount | None, "stop once the error is this low"] = None
    patience: A[Count | None, "stop after this many blocks without a new best"] = None
    max_time: A[float | str | None, "stop after a time such as 90s, 30m or 2h"] = None
    save_every: A[Count | None, "blocks between saves; by default 1"] = None
    metric: A[Metric | None, "selects the best model; by default error, or a table's loss"] = None

    @property
    def lengths(self) -> list[float]:
        """The lengths that are set: in epochs, in blocks, or both."""
        return [length for length in (self.epochs, self.blocks) if length is not None]

    @property
    def is_open(self) -> bool:
        """Whether nothing says yet when the run ends, so that a recipe may."""
        return not (self.lengths or self.max_time or self.patience)


class StrategySettings(Group, frozen=True):
    """The rules that change training after a block that did badly."""

    title = "when learning stalls"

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


class MachineSettings(Group, frozen=True):
    """The engine, and the processes and devices that it runs on."""

    title = "machine"
    changeable = (
        "engine",
        "workers",
        "bfloat16",
        "int8",
        *ENGINE_ONLY["cpu"],
        *ENGINE_ONLY["xla"],
        *MPI_SETTINGS,
    )
    lists = ("cpus",)

    engine: A[Literal["cpu", "xla"], "what does the arithmetic; xla can use GPUs"] = "cpu"
    workers: A[Count | None, "the most processes; by default one for each physical core"] = None
    cpus: A[str | None, "pin the workers to a list of CPUs such as 0,2-5"] = None
    profile: A[bool, "report the time of each op, and of waiting at barriers"] = False
    devices: A[Count, "with --engine xla, how many devices share each batch"] = 1
    split_dense: A[bool, "split wide dense layers across those devices"] = False
    device_wire: A[Literal["full", "half"], "send 32 or 16 bits between layers' devices"] = "full"
    bfloat16: A[bool, "multiply in bfloat16, and keep weights and sums in float32"] = False
    int8: A[bool | None, "multiply in 8 bits in the transformer blocks that do not learn"] = None
    mpi: A[bool, "share each batch among the ranks that mpiexec starts"] = False
    sync_every: A[Count | None, "with --mpi, average the weights after so many steps"] = None
    wire: A[Literal["full", "half"], "with --mpi, send 32-bit or 16-bit values"] = "full"


class OutputSettings(Group, frozen=True):
    """Where one call writes and what it prints. None of it is stored with the run."""

    title = "run folder"
    value_names: ClassVar = {"out": "DIR"}

    out: A[str | None, "the run's folder"] = None
    resume: A[bool, "continue the run in --out, or start it if there is none"] = False
    overwrite: A[bool, "replace the run in --out"] = False
    quiet: bool = False
    print_json: bool = False
