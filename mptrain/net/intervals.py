"""What a regression model stores to give conformal prediction intervals.

A small additive model says how large an error to expect in a row: its *scale*. An interval is the
prediction ± the scale times a quantile of error over scale in held-out rows.
"""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from mptrain.data.preprocessing import Preprocessing
from mptrain.data.tables.features.spec import LARGEST, Finite
from mptrain.errors import InputError

# In place of a feature's number.
PREDICTION = -1


class Curve(Struct, frozen=True, forbid_unknown_fields=True):
    """What one feature adds to the scale's logarithm: linear between knots, and flat outside."""

    feature: Annotated[int, Meta(ge=PREDICTION)]
    knots: Annotated[tuple[Finite, ...], Meta(min_length=2)]
    heights: tuple[Annotated[float, Meta(ge=-20, le=20)], ...]

    def __post_init__(self) -> None:
        if len(self.knots) != len(self.heights):
            raise ValueError("a curve needs a height for each knot")


class TargetErrors(Struct, frozen=True, forbid_unknown_fields=True):
    curves: Annotated[tuple[Curve, ...], Meta(max_length=32)]
    # Error over scale, rising, in the calibration rows.
    scores: tuple[Annotated[float, Meta(ge=0, le=LARGEST)], ...]

    def scales(self, features: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        logarithms = np.zeros(len(predictions))
        for curve in self.curves:
            values = predictions if curve.feature == PREDICTION else features[:, curve.feature]
            logarithms += np.interp(values, curve.knots, curve.heights)
        return np.exp(logarithms)


class Intervals(Struct, frozen=True, forbid_unknown_fields=True):
    targets: tuple[TargetErrors, ...]

    def check(self, preprocessing: Preprocessing) -> None:
        read = [curve.feature for target in self.targets for curve in target.curves]
        table = preprocessing.table
        fits = table and len(self.targets) == len(table.targets)
        if not fits or max(read, default=0) >= preprocessing.shapes["x"][2]:
            raise InputError("its intervals do not match its table")

    def rank(self, level: float) -> int:
        """The rank, from 1, of the lowest score that covers that share of new rows."""
        count = min(len(target.scores) for target in self.targets)
        rank = math.ceil(round(level * (count + 1), 9))
        if rank > count:
            raise InputError(
                f"an interval of {level:g} needs {math.ceil(round(level / (1 - level), 9)):,} "
                f"held-out rows to calibrate on, and this model had {count:,}: ask for "
                f"{math.floor(1000 * count / (count + 1)) / 1000:g} at most, or train on more rows"
            )
        return max(rank, 1)

    def margins(self, features: np.ndarray, predictions: np.ndarray, level: float) -> np.ndarray:
        """Half of each interval's width, N × targets, from N × features and N × targets."""
        place = self.rank(level) - 1
        pairs = zip(self.targets, predictions.T, strict=True)
        return np.stack([t.scales(features, own) * t.scores[place] for t, own in pairs], 1)
