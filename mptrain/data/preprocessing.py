"""How files become samples: what the user asks for, and the record of it that a model keeps."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from mptrain.data.tables.columns import Column, DateOrder, Decimal, Table
from mptrain.data.tables.faults import Reject
from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.errors import InputError

VERSION = 1
# Joins the cells of several --id columns into one name for a row.
ID_SEPARATOR = "\0"
MAX_CLASSES = 2**16
MAX_SAMPLE_VALUES = 2**27
IMAGE_SUFFIXES = (
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pbm",
    ".pgm",
    ".png",
    ".pnm",
    ".ppm",
    ".tga",
    ".tif",
    ".tiff",
    ".webp",
)

# What each sample's target is: one class, numbers, any number of labels, a mask, or nothing.
TargetKind = Literal["classes", "numbers", "label_sets", "masks", "none"]
# What a sample of an array is. A sequence is stored as 1×steps×channels, a vector as 1×1×values.
ArrayKind = Literal["image", "vector", "sequence", "labels"]
Fit = Literal["crop", "stretch"]
Features = Literal["plain", "rich"]
Label = bool | int | str
_Side = Annotated[int, Meta(ge=1, le=MAX_SAMPLE_VALUES)]
Sides = tuple[_Side, _Side, _Side]
# By array and kind of image, such as "x.float": the pixel values that become 0 and 255.
PixelRanges = dict[str, tuple[float, float]]
FULL_RANGES: PixelRanges = {
    "x.integer": (0.0, 65535.0),
    "x.float": (0.0, 1.0),
    "y.integer": (0.0, 65535.0),
    "y.float": (0.0, 1.0),
}


class MaskCoding(Struct, frozen=True, forbid_unknown_fields=True):
    """How masks show each class, with the background first."""

    kind: Literal["grey", "index", "colour"]  # What tells the classes apart.
    values: tuple[Annotated[int, Meta(ge=0, le=255)], ...]  # Grey levels, or places in a palette.
    colours: tuple[Annotated[int, Meta(ge=0, lt=2**24)], ...]  # As 0xRRGGBB.
    void: bool = False  # Whether 255 marks pixels to ignore.
    objects: bool = False  # Whether masks number their objects, which are all of the one class.

    def __post_init__(self) -> None:
        if len(self.values) != len(self.colours):
            raise ValueError("its masks have not as many colours as classes")

    @property
    def names(self) -> list[str]:
        if self.kind == "colour":
            return [f"#{colour:06x}" for colour in self.colours]
        return list(map(str, self.values))


def unpacked(colours: Iterable[int] | np.ndarray) -> np.ndarray:
    """Return a row of red, green and blue for each 0xRRGGBB."""
    return np.array(list(colours), np.int32)[:, None] >> (16, 8, 0) & 255


class AnomalyLevels(Struct, frozen=True, forbid_unknown_fields=True):
    """The scores of a detector of defects, as measured on held-out good photos."""

    threshold: float
    typical: float  # The median of their heat maps.


class Preprocessing(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that was learnt from the training data about reading more data like it.

    A field may be added if its default keeps the old meaning; any other change raises VERSION.
    """

    version: Annotated[int, Meta(ge=1, le=VERSION)] = VERSION
    task: str = ""  # Its name, which the run fills in once the data has been read.
    # Of a sample of each array, as a data layer sees it: 1×1×classes for labels.
    shapes: dict[str, Sides]
    # For each array of labels, the user's own label for each class number.
    labels: dict[str, tuple[Label, ...]] = {}
    fit: Fit = "crop"
    patches: bool = False
    byte_arrays: tuple[str, ...] = ()  # Those that held bytes in training.
    # The least and the greatest value of training's `x`, if it was given as an array.
    value_ranges: dict[str, tuple[float, float]] = {}
    page: Annotated[int, Meta(ge=1)] | None = None  # What --page chose.
    resized: bool = False  # Whether --shape scaled a folder's images.
    degrade: str | None = None  # How inputs were made from targets.
    table: Table | None = None
    positive: Annotated[int, Meta(ge=0)] | None = None  # The class of `y` that is looked for.
    pixel_ranges: PixelRanges = field(default_factory=FULL_RANGES.copy)
    signals: bool = False  # Whether arrays are windows of time series.
    label_names: tuple[str, ...] = ()  # Of each output, in the task multilabel.
    label_columns: str | None = None  # What --target chose of a table of labels.
    target_columns: tuple[str, ...] = ()  # Of each output, if such a table held numbers.
    masks: MaskCoding | None = None
    anomaly: AnomalyLevels | None = None
    # Whatever else a task keeps in its model, as JSON's values.
    task_data: dict[str, Any] = {}
    # The kinds that a reader declared, where the other fields would suggest another.
    kinds: dict[str, ArrayKind] = {}
    # For each target of a regression, whether it was never negative in training.
    nonnegative: tuple[bool, ...] = ()

    def kind_of(self, array: str) -> ArrayKind | None:
        """Return the kind of the array of that name, or None if there is no such array."""
        if array not in self.shapes:
            return None
        if array in self.kinds:
            return self.kinds[array]
        if array in self.labels:
            return "labels"
        if self.shapes[array][:2] == (1, 1):
            return "vector"
        return "sequence" if self.signals and array == "x" else "image"

    @property
    def has_rows(self) -> bool:
        """Whether its data is read in chunks of rows, of which some may be rejected."""
        return self.table is not None

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.table.columns if self.table else ()

    @property
    def targets(self) -> tuple[Column, ...]:
        return self.table.targets if self.table else ()

    @property
    def target_kind(self) -> TargetKind:
        if self.masks:
            return "masks"
        if self.label_names:
            return "label_sets"
        if "y" in self.labels:
            return "classes"
        return "numbers" if "y" in self.shapes else "none"


class ReadOptions(Struct, frozen=True, kw_only=True):
    """What a reader is asked. Equal options for one path give equal data."""

    target_kind: TargetKind | None = None  # None lets the data decide.
    trained: Preprocessing | None = None  # Of the model that the data is for; None in training.
    expects_table: bool = False  # Whether a file whose name says nothing is a table.
    # The arrays that must be there. None: `x`, and `y` if there are targets.
    arrays: tuple[str, ...] | None = None
    labels: str | None = None
    shape: tuple[int, ...] | None = None  # H×W×C, or H×W to keep the data's own channels.
    fit: Fit = "crop"
    patch: tuple[int, ...] | None = None
    skip_bad: bool = False
    page: int | None = None  # Of image files that have several, counted from 1.
    good_only: bool = False  # Whether to leave out the photos that are named as defective.
    only: frozenset[str] = frozenset()  # If any: the names of the photos to read of a folder.
    allow_drift: bool = False
    cached: bool = True  # Whether decoded photos and encoded features may be kept for later runs.
    positive: str | None = None
    pixel_ranges: PixelRanges | None = None  # A model's; None in training, which measures them.

    backbone: bool = False  # Whether the data is for one.
    backbone_size: tuple[int, int] | None = None  # What photos are then brought to by default.
    # Set if each photo is judged whole: the side of a square with as many pixels as it may get.
    whole_side: int | None = None
    side_unit: int | None = None  # If set, the sides of such photos are multiples of it.
    signals: bool | None = None
    # A model's, like `pixel_ranges`.
    label_names: tuple[str, ...] = ()
    masks: MaskCoding | None = None

    mask_values: Literal["classes", "objects"] | None = None  # None lets the masks decide.
    # Which pixels of a photo with an orientation tag its mask or target matches.
    target_orientation: Literal["stored", "upright"] | None = None

    # Image to image.
    targets: str | None = None
    target_channels: int | None = None
    degrade: str | None = None

    # Tables. They are told the split, to learn from the training rows alone.
    target: str | None = None
    drop: str | None = None
    keep: str | None = None
    categorical: str | None = None
    numeric: str | None = None
    text: str | None = None
    weight: str | None = None
    split: Literal["auto", "random"] = "auto"  # Random looks for no copies, groups or dates.
    split_by: str | None = None
    split_time: str | None = None
    features: Features = "plain"
    bagged: bool = False  # Whether each row gets a fold, in place of a split.
    earlier: Table | None = None  # Of a model that training goes on from.
    resumes: bool = False  # Whether `earlier` is the run's own, and so must not change.
    encoder: TextEncoder | None = None  # Of the text columns, in training.
    key_columns: tuple[str, ...] = ()  # Those that tell rows apart for that model; none for all.
    id_column: str | tuple[str, ...] | None = None  # One column, or several.
    sheet: str | None = None
    encoding: str | None = None
    no_header: bool | None = None
    header_line: int | None = None
    missing: str | None = None
    not_missing: str | None = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    first_year: int | None = None
    whole_table: bool | None = None  # Whether even a long training table is held in memory.
    spelling_only: bool = False  # Whether to check only new rows' units, and no distribution.
    # Is given each chunk's unreadable rows, whose cells then count as missing. None refuses them.
    on_rejects: Callable[[list[Reject]], None] | None = None
    val_split: float | None = None
    split_seed: int = 0

    @property
    def wanted(self) -> tuple[str, ...]:
        return self.arrays or (("x",) if self.target_kind == "none" else ("x", "y"))

    @property
    def id_columns(self) -> tuple[str, ...]:
        ids = self.id_column or ()
        return (ids,) if isinstance(ids, str) else ids

    def wanting(self, arrays: tuple[str, ...]) -> "ReadOptions":
        return replace(self, arrays=arrays)


def parse_sides(text: str, form: str, what: str) -> tuple[int, ...]:
    """Return the numbers of a size such as 32x32x3. The C of the `form` HxWxC may be left out."""
    parts = re.split("[xX×]", text.strip())
    lengths = {len(form.split("x")), len(form.removesuffix("xC").split("x"))}
    if len(parts) not in lengths or not all(re.fullmatch("[0-9]{1,9}", p) for p in parts):
        raise InputError(f"{what} takes {form}, in whole numbers, not {text!r}")
    sides = tuple(map(int, parts))
    check_sample(sides, what)
    return sides


def class_number(classes: Sequence[Label], label: str, flag: str = "--positive") -> int:
    if not classes:
        raise InputError("--positive names a class, so it needs a classifier")
    if isinstance(classes[0], bool):
        label = label.capitalize()
    if label not in (names := list(map(str, classes))):
        shown = ", ".join(name if name.isprintable() else ascii(name) for name in names[:20])
        raise InputError(f"{flag} must be a class ({shown}), not {label!r}")
    return names.index(label)


def check_sample(sides: tuple[int, ...], what: object) -> None:
    size = math.prod(sides)
    if not 1 <= size <= MAX_SAMPLE_VALUES:
        raise InputError(
            f"{what}: a sample must have 1 to {MAX_SAMPLE_VALUES:,} values, not {size:,}"
        )
