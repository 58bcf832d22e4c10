"""The functions of the known-ahead columns whose effects are estimated."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from mptrain.data.arrays.access import spread
from mptrain.tasks.forecast.model.layout import Place
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.scores import Values

MEASURED_ROWS = 2**16
# A column with more distinct values than this gets a line with bends, while there is room.
FEW_VALUES = 8
BENDS = (0.25, 0.5, 0.75, 0.95)
MAX_TERMS = 64
# An effect goes on this share of the range past the values that training saw, and then levels off.
OVERHANG = 0.5


class Term(Struct, frozen=True, array_like=True):
    """A column, or its logarithm, as a share of the way from `low` to `high`, less any `bend`."""

    column: Place
    takes_logarithm: bool
    low: float
    high: float
    bend: float | None = None  # Below this share, the term is 0.
    is_delayed: bool = False  # Whether it is the value of the step before.

    def values(self, known: NDArray[np.float32]) -> Values:
        """The term for rows that have the steps, and then the known columns, as last axes."""
        cells = known[..., self.column].astype(np.float64)
        if self.is_delayed:
            cells[..., 1:] = cells[..., :-1].copy()
        if self.takes_logarithm:
            cells = np.log(np.maximum(cells, np.finfo(np.float32).tiny))
        shares = np.clip((cells - self.low) / (self.high - self.low), -OVERHANG, 1 + OVERHANG)
        return shares if self.bend is None else np.maximum(shares - self.bend, 0)


def terms_of(panel: Panel) -> tuple[Term, ...]:
    """A term for each column that varies, and a few more for each quantity.

    An event also gets one for the step after it, in which sales may dip or catch up.
    """
    lines = []
    bends = []
    delayed = []
    for column, cells in enumerate(panel.known.T):
        low, high = float(np.fmin.reduce(cells)), float(np.fmax.reduce(cells))
        if not low < high:
            continue
        rows = panel.known[spread(len(cells), MEASURED_ROWS)]
        rows = rows[~np.isnan(rows[:, column])]
        is_quantity = len(np.unique(rows[:, column])) > FEW_VALUES
        # A price acts through its ratio to the usual one, which differs from series to series.
        takes_logarithm = is_quantity and low > 0
        if takes_logarithm:
            low, high = float(np.log(low)), float(np.log(high))
        line = Term(column, takes_logarithm, low, high)
        lines.append(line)
        if is_quantity:
            shares = np.unique(np.quantile(line.values(rows), BENDS)).tolist()
            bends += [Term(column, takes_logarithm, low, high, at) for at in shares if 0 < at < 1]
        else:
            delayed.append(Term(column, takes_logarithm, low, high, is_delayed=True))
    for more in (bends, delayed):
        if len(lines) + len(more) <= MAX_TERMS:
            lines += more
    return tuple(lines)
