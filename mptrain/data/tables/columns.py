"""What a model remembers of a table, and the features that it makes of each column."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from mptrain.data.tables.drift.profile import Profile
from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.data.tables.features.spec import LARGEST, MAX_IDS, Finite, RichFeatures

MAX_COLUMNS = 10_000
# Standardised numbers are clamped here, so that one mistyped cell cannot swamp its row.
MAX_DEVIATIONS = 10.0

Kind = Literal["number", "date", "category", "text"]
Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]
Year = Annotated[int, Meta(ge=1, le=9900)]


class Spelling(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a column's numbers or dates were written. None where the column did not show it."""

    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    first_year: Year | None = None  # Of the hundred years that two digits can mean.
    unit: str | None = None  # A currency, or %.
    # Of times of day and durations, which are numbers of seconds: what 12:30 means.
    clock: Literal["h:mm", "m:ss"] | None = None
    codes: tuple[Finite, ...] = ()  # The numbers, such as -999, that stand for a missing cell.
    # The dates' offsets, in minutes east of UTC. None in older models, which pass them over.
    offsets: tuple[Annotated[int, Meta(ge=-6039, le=6039)], ...] | None = None
    zone: str | None = None  # The IANA time zone that explains several offsets.


class Column(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a model reads one column.

    A *value* is a number, a date's days since 1970, or a place in `categories`. It is NaN for a
    missing cell, and −1 for a category that is not listed. A text is its own value. `width` and
    `encode` are those of plain features.
    """

    name: str
    kind: Kind
    mean: Annotated[float, Meta(ge=-LARGEST, le=LARGEST)] = 0.0
    deviation: Annotated[float, Meta(ge=1 / LARGEST, le=LARGEST)] = 1.0
    categories: Annotated[tuple[str, ...], Meta(max_length=MAX_IDS)] = ()
    marked: bool = False  # Whether one more feature says that the cell is missing.
    # None for categories, and in older models, whose dates are in UTC and not as written.
    spelling: Spelling | None = None
    hashed: bool = False  # Whether `categories` names the cells' buckets, to keep the cells secret.
    profile: Profile | None = None  # None in older models.

    @property
    def codes(self) -> tuple[float, ...]:
        return self.spelling.codes if self.spelling else ()

    @property
    def width(self) -> int:
        return (len(self.categories) if self.kind == "category" else 1) + self.marked

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        if self.kind == "category":
            out[:, : len(self.categories)] = values[:, None] == np.arange(len(self.categories))
        else:
            standard = np.nan_to_num((values - self.mean) / self.deviation)
            out[:, 0] = standard.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        if self.marked:
            out[:, -1] = np.isnan(values)


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    columns: Annotated[tuple[Column, ...], Meta(min_length=1, max_length=MAX_COLUMNS)]
    # A classifier's has no `categories`: its classes are the preprocessing's labels.
    target: Column | None = None
    missing: str | None = None  # As --missing was given.
    not_missing: str | None = None  # As --not-missing was given.
    # If the training file had no header, the number of its columns.
    headerless_width: Annotated[int, Meta(ge=1, le=MAX_COLUMNS)] | None = None

    features: RichFeatures | None = None  # None for plain features.
    more_targets: tuple[Column, ...] = ()  # Of a regression, after `target`.
    weight: Column | None = None  # Says how much each row counts.
    # The column of the groups, or of the times, that training was split by. Error bars heed it.
    split_by: str | None = None
    split_time: str | None = None
    sampled: bool = False  # Whether the training table was so long that a sample was measured.

    def __post_init__(self) -> None:
        is_text = [column.kind == "text" for column in self.columns]
        fitted = self.features.columns if self.features else None
        has_text = [bool(each.tokens or each.vector) for each in fitted or ()]
        if is_text != (has_text or [False] * len(is_text)):
            raise ValueError("the features do not match the columns")

    @property
    def targets(self) -> tuple[Column, ...]:
        return (self.target, *self.more_targets) if self.target else ()

    @property
    def target_suffixes(self) -> list[str]:
        """What tells the targets apart in the names of written columns."""
        return [f"_{column.name}" for column in self.targets] if self.more_targets else [""]

    @property
    def bagged(self) -> bool:
        return self.features is not None and self.features.bagged

    @property
    def encoder(self) -> TextEncoder | None:
        return self.features.encoder if self.features else None

    @property
    def width(self) -> int:
        if self.features:
            return self.features.width
        return sum(column.width for column in self.columns)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The N×`width` plain features of N×columns values, one column after another."""
        features, start = np.empty((len(values), self.width), np.float32), 0
        with np.errstate(over="ignore"):
            for column, own in zip(self.columns, values.T, strict=True):
                column.encode(own.astype(np.float64), features[:, start : start + column.width])
                start += column.width
        return features

    def encode_row(self, values: Sequence[float]) -> list[float]:
        """The plain features of one row of Python's floats, as `encode` gives them."""
        features: list[float] = []
        for column, value in zip(self.columns, values, strict=True):
            missing = math.isnan(value)
            if column.kind == "category":
                features += [value == place for place in range(len(column.categories))]
            else:
                standard = 0.0 if missing else (value - column.mean) / column.deviation
                features.append(min(max(standard, -MAX_DEVIATIONS), MAX_DEVIATIONS))
            if column.marked:
                features.append(missing)
        return features
