"""What a model stores about its rich features, and where each kind of them lies in a sample."""

import functools
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.data.tables.features.text import MAX_BUCKETS, MAX_TOKENS

LARGEST = 1e30
# Ids and folds travel as float32, which holds every whole number up to this.
MAX_IDS = 2**24
# A rank runs over this range, which is that of a `piecewise` layer.
RANK_LOW = -2.0
RANK_HIGH = 2.0

Finite = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]
# What is measured: the column's own value, or a part of a date.
Part = Literal["value", "hour", "weekday", "day", "season"]


class Quantity(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One measure of a column: its value, or a part of a date.

    A value gives one scaled feature, and a part of a date the sine and cosine of its cycle. With
    `knots`, either gives a rank too.
    """

    part: Part
    centre: Finite = 0.0
    spread: Annotated[float, Meta(ge=1 / LARGEST, le=LARGEST)] = 1.0
    knots: Annotated[tuple[Finite, ...], Meta(max_length=1025)] = ()  # Of evenly spaced ranks.

    def __post_init__(self) -> None:
        if len(self.knots) == 1 or any(map(float.__ge__, self.knots, self.knots[1:])):
            raise ValueError("knots must rise")


class LinearScale(Struct, frozen=True, forbid_unknown_fields=True, array_like=True):
    """A number's unbent feature: the number, held within its bounds, and then standardised."""

    low: Finite
    high: Finite
    mean: Finite
    deviation: Annotated[float, Meta(ge=1 / LARGEST, le=LARGEST)]


class VectorScale(Struct, frozen=True, forbid_unknown_fields=True):
    """A text's features are `(vector − centre) / spread`, whose mean square is 1 in training."""

    centre: Annotated[tuple[Finite, ...], Meta(min_length=1)]
    spread: Annotated[float, Meta(ge=1 / LARGEST, le=LARGEST)]


class ColumnFeatures(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    quantities: tuple[Quantity, ...] = ()
    # A date's value is held within these, the first and the last of training.
    limits: tuple[Finite, Finite] | None = None
    linear: LinearScale | None = None  # Of a number. None in older models.
    one_hot: Annotated[int, Meta(ge=0, le=MAX_IDS)] = 0  # Categories with a feature each.
    # Or the rows of the embedding that it uses: other, missing, and then each category.
    ids: Annotated[int, Meta(ge=0, le=MAX_IDS)] = 0
    flags_missing: bool = False
    # A text is so many hashed tokens, each below `buckets`.
    tokens: Annotated[int, Meta(ge=0, le=MAX_TOKENS)] = 0
    buckets: Annotated[int, Meta(ge=0, le=MAX_BUCKETS)] = 0
    vector: VectorScale | None = None  # Of a text that a pretrained network encodes.

    @property
    def vector_width(self) -> int:
        return len(self.vector.centre) if self.vector else 0

    @property
    def rank_count(self) -> int:
        return len([quantity for quantity in self.quantities if quantity.knots])

    @property
    def dense_count(self) -> int:
        scaled = sum(1 if quantity.part == "value" else 2 for quantity in self.quantities)
        return scaled + self.one_hot + (1 if self.flags_missing else 0)


class Layout(NamedTuple):
    """The places of a sample's features, in this order."""

    ranks: range
    dense: range
    linear: range
    ids: range
    texts: tuple[range, ...]
    vectors: range  # Those of all the texts that a pretrained network encodes.
    fold: range  # Empty unless the model is bagged.

    def named(self) -> dict[str, range]:
        """The spans, by the names under which a network reads them."""
        texts = {f"text{number}": span for number, span in enumerate(self.texts, 1)}
        spans = {"ranks": self.ranks, "numbers": self.dense, "categories": self.ids}
        return {**spans, "linear": self.linear, **texts, "vectors": self.vectors}


class RichFeatures(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, dict=True):
    columns: tuple[ColumnFeatures, ...]
    rows: Annotated[int, Meta(ge=1)]  # Of training. They size the default network.
    bagged: bool = False  # Whether the last feature is each training row's fold.
    encoder: TextEncoder | None = None  # Of the columns that have a `vector`.

    def __post_init__(self) -> None:
        if any(column.vector for column in self.columns) != bool(self.encoder):
            raise ValueError("its texts' vectors and its encoder do not go together")

    @property
    def id_count(self) -> int:
        """The rows of the one embedding that all categories share."""
        return sum(column.ids for column in self.columns)

    @functools.cached_property
    def layout(self) -> Layout:
        sizes = [
            sum(column.rank_count for column in self.columns),
            sum(column.dense_count for column in self.columns),
            len([column for column in self.columns if column.linear]),
            len([column for column in self.columns if column.ids]),
            *(column.tokens for column in self.columns if column.tokens),
            sum(column.vector_width for column in self.columns),
            1 if self.bagged else 0,
        ]
        spans = []
        start = 0
        for size in sizes:
            spans.append(range(start, start + size))
            start += size
        ranks, dense, linear, ids, *texts, vectors, fold = spans
        return Layout(ranks, dense, linear, ids, tuple(texts), vectors, fold)

    @property
    def owners(self) -> np.ndarray:
        """For each feature, the place of its column. The fold counts as the first column's."""
        places = np.arange(len(self.columns))
        return np.concatenate(
            [
                places.repeat([column.rank_count for column in self.columns]),
                places.repeat([column.dense_count for column in self.columns]),
                places[[column.linear is not None for column in self.columns]],
                places[[column.ids > 0 for column in self.columns]],
                places.repeat([column.tokens for column in self.columns]),
                places.repeat([column.vector_width for column in self.columns]),
                places[: len(self.layout.fold)],
            ]
        )

    @property
    def width(self) -> int:
        return self.layout.fold.stop
