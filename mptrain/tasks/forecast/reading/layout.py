"""What a model remembers of its table."""

from typing import Annotated

import msgspec

from mptrain.data.preprocessing import Preprocessing
from mptrain.data.tables.columns import Column
from mptrain.errors import InputError
from mptrain.net.layers.base import Count
from mptrain.net.model import Model
from mptrain.tasks.forecast.panel import Guess
from mptrain.tasks.forecast.reading.history import PREFIX, History
from mptrain.tasks.forecast.times.clock import Clock

KEY = "layout"
# The columns that `predict` writes after those of the series and the time.
RESULTS = ("prediction", "lower", "upper")


class KnownColumn(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column that is known ahead. If it is `marked`, an empty cell means none."""

    column: Column
    # Whether a forecast is refused without its future. If not, that may be guessed.
    is_required: bool
    guess: Guess = "last"
    # As in a price that is 0 where nothing was sold.
    zero_is_missing: bool = False

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def indicated(self) -> range:
        """The categories that get a column of 0 and 1: all but the usual one."""
        return range(0 if self.column.marked else 1, len(self.column.categories))

    @property
    def width(self) -> int:
        return len(self.indicated) if self.column.kind == "category" else 1


class Layout(msgspec.Struct, frozen=True, omit_defaults=True):
    time: tuple[str, ...]
    target: Column
    series: tuple[str, ...]
    clock: Clock
    horizon: Count
    seasons: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)]
    gaps_are_zeros: bool = False
    last_step_is_whole: bool = False
    # Whether the kept history ends in an estimate, as the table's last step was partly filled.
    ends_in_estimate: bool = False
    fixed: tuple[Column, ...] = ()
    known: tuple[KnownColumn, ...] = ()
    # The columns that change over time, and were not taken as known ahead.
    unknown: tuple[str, ...] = ()
    # The flags of training that say how a table is spelt.
    missing: str | None = None
    not_missing: str | None = None
    no_header: bool = False


def layout_of(preprocessing: Preprocessing) -> Layout:
    try:
        return msgspec.convert(preprocessing.task_data.get(KEY), Layout)
    except msgspec.ValidationError as error:
        raise InputError(f"the model's record of its table is damaged: {error}") from None


def history_of(model: Model) -> History:
    """The rows that a model was trained on."""
    layout = layout_of(model.preprocessing)
    if model.checkpoint is not None and f"{PREFIX}values" not in model.extras:
        raise InputError(
            "a checkpoint keeps no history: name its run's folder, once that has ended"
        )
    try:
        return History.of_tensors(model.extras, len(layout.fixed), len(layout.known))
    except (ValueError, TypeError) as error:
        raise InputError(f"the model's history is damaged: {error}") from None
