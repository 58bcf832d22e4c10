"""What a model remembers of the table that it learned from."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from mptrain.data.preprocessing import MAX_CLASSES, Label
from mptrain.data.tables.columns import MAX_COLUMNS, Kind, Spelling
from mptrain.data.tables.features.spec import Finite
from mptrain.online.layout import NAMESPACE_INDICES

SHARED = ord(" ")

Size = Annotated[float, Meta(ge=1e-60, le=1e60)]
Digits = Literal["YYMMDDhh", "YYYYMMDD", "YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss"]


class Scale(Struct, frozen=True, forbid_unknown_fields=True):
    """Makes a number standard: its distance from `origin`, in units, is d; ±log2(1 + |d|) then has
    this mean and deviation. A deviation spans so many `bins`, or there are none."""

    origin: Finite
    unit: Size
    mean: Finite
    deviation: Size
    bins: Annotated[float, Meta(ge=0, le=1000)]


class Column(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a model reads one column, and which features it makes of it."""

    name: str
    kind: Kind
    spelling: Spelling | None = None
    # The index by which the learner's flags know it. Columns that no flag names share one.
    namespace: Annotated[int, Meta(ge=0, lt=NAMESPACE_INDICES)] = SHARED
    many: bool = False  # Whether it has many different values, so that each is rare.
    cased: bool = False  # Whether a capital differs from its small letter.
    scale: Scale | None = None  # Of a number; and of a date, unless it only tells the rows' order.
    exact: bool = False  # Whether each whole number is a category too.
    mixed: bool = False  # Whether all that is no plain number is a category.
    has_texts: bool = False  # Whether texts were learned among its quantities, as categories.
    hours: bool = False  # Whether its dates have times.
    per_day: Size | None = None  # If dates are numbers that count from 1970, their step in a day.
    digits: Digits | None = None  # If dates are numbers such as 20240131, their layout.

    @property
    def form(self) -> Literal["number", "date", "time"]:
        """What its cells are written as, if they are quantities."""
        if self.spelling and self.spelling.clock:
            return "time"
        return "date" if self.kind == "date" and not (self.per_day or self.digits) else "number"


class Schema(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Two classes are learned as the label 1 for the positive one and -1; more as 1, 2, 3, ..."""

    columns: Annotated[tuple[Column, ...], Meta(min_length=1, max_length=MAX_COLUMNS)]
    target: Column
    classes: Annotated[tuple[Label, ...], Meta(max_length=MAX_CLASSES)] = ()  # None for a number.
    positive: Literal[0, 1] | None = None  # Its place among two classes.
    offset: Finite = 0.0  # Every score starts from it, so that no weight has to learn the mean.
    weight: Column | None = None
    missing: str | None = None  # As --missing was given.
    not_missing: str | None = None  # As --not-missing was given.
    # If the file had no header, the number of its columns.
    headerless_width: Annotated[int, Meta(ge=1, le=MAX_COLUMNS)] | None = None

    def __post_init__(self) -> None:
        if (len(self.classes) == 2) != (self.positive is not None) or len(self.classes) == 1:
            raise ValueError("its classes do not match its positive class")

    def as_json(self) -> Any:
        return msgspec.to_builtins(self)

    @classmethod
    def from_json(cls, stored: Any) -> "Schema":
        return msgspec.convert(stored, cls)
