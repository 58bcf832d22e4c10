"""Chooses the threshold of a model of two classes, from its held-out predictions."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.inference.metrics import Classified, Metrics, decisions, ranking
from mptrain.inference.scored import Scored
from mptrain.net.verdict import Verdict

RARE_SHARE = 0.15
# The stored curve has a cut at up to so many samples of each class.
CUTS_PER_CLASS = 100
# F1 is measured at so many thresholds, which are evenly spaced in log odds.
GRID_POINTS = 257
MAX_BANDWIDTH = 1.0  # In log odds.
# Smoothing may not lead to a threshold whose own F1 is under this share of the best.
MIN_F1_SHARE = 0.9
# The AUC must lie so many standard errors above a half.
MIN_Z = 2.0
PARTS = 10
TINY = 1e-7


class Aim(NamedTuple):
    """What a threshold is to achieve. Without a recall or a precision, it is the best F1."""

    positive: int
    sought: int
    recall: float | None = None
    precision: float | None = None

    @property
    def is_f1(self) -> bool:
        return self.recall is None and self.precision is None


def rare_class(data: Dataset) -> int | None:
    """The one of two classes that has under 15% of all the stored samples' weight, if any."""
    if len(data.preprocessing.labels.get("y", ())) != 2:
        return None
    return rare_of(np.bincount(np.asarray(data.arrays["y"]), data.weights, 2))


def rare_of(sizes: np.ndarray) -> int | None:
    """The same, from the weight of each class."""
    return int(sizes.argmin()) if sizes.min() < RARE_SHARE * sizes.sum() else None


class HeldOut(NamedTuple):
    """Held-out samples, in rising order of the positive class's probability."""

    chances: np.ndarray
    truths: np.ndarray
    weights: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, scored: Scored, positive: int) -> "HeldOut":
        assert scored.predictions is not None and scored.targets is not None
        weights = np.ones(len(scored)) if scored.weights is None else scored.weights
        unsorted = cls(scored.predictions[:, positive], scored.targets, weights, scored.units)
        order = np.argsort(unsorted.chances, kind="stable")
        return unsorted.among(order[weights[order] > 0])

    def among(self, places: np.ndarray) -> "HeldOut":
        return HeldOut(*(values[places] for values in self))

    @property
    def has_both_classes(self) -> bool:
        return 0 < self.truths.sum() < len(self.truths)

    def reaching(self, cuts: np.ndarray) -> np.ndarray:
        """Classes × cuts: the weight of the samples whose probability is at least the cut."""
        each = np.stack([self.weights * (self.truths == number) for number in (0, 1)])
        from_there = np.pad(each[:, ::-1].cumsum(1)[:, ::-1], ((0, 0), (0, 1)))
        return from_there[:, np.searchsorted(self.chances, cuts)]

    def ranks_better_than_chance(self, positive: int) -> bool:
        """A Mann-Whitney test, in which a group counts as one sample."""
        sizes = []
        for number in (0, 1):
            own = np.bincount(self.units, self.weights * (self.truths == number))
            sizes.append(own.sum() ** 2 / np.square(own).sum())
        spread = np.sqrt((sum(sizes) + 1) / (12 * sizes[0] * sizes[1]))
        chances = np.tile(self.chances[:, np.newaxis], 2)
        auc, _ = ranking(Classified(Metrics(0, 0), chances, self.truths, self.weights), positive)
        return auc is not None and auc - 0.5 > MIN_Z * spread


def curve_of(held: HeldOut, aim: Aim) -> Verdict:
    """A verdict without a threshold. Its cuts lie halfway between neighbouring samples."""
    distinct = np.unique(held.chances)
    odds = _log_odds(distinct)
    middles = np.clip(_probabilities((odds[:-1] + odds[1:]) / 2), None, distinct[1:])
    middles = np.where(middles > distinct[:-1], middles, distinct[1:])
    between = np.concatenate([[0], middles, [1]]).astype(np.float32)
    places = [np.zeros(1, int)]
    for number in (0, 1):
        own = held.truths == number
        sums = held.weights[own].cumsum()
        some = np.searchsorted(sums, np.linspace(0, sums[-1], CUTS_PER_CLASS + 1))
        # Just below a positive sample, or just above another.
        places.append(np.searchsorted(distinct, held.chances[own][some]) + (number != aim.positive))
    cuts = np.unique(between[np.concatenate(places)])
    reaching = [[float(f"{weight:.12g}") for weight in own] for own in held.reaching(cuts)]
    return Verdict(
        positive=1 if aim.positive else 0,
        sought=1 if aim.sought else 0,
        threshold=None,
        cuts=tuple(float(str(cut)) for cut in cuts),
        reaching=(tuple(reaching[0]), tuple(reaching[1])),
    )


def with_threshold(held: HeldOut, aim: Aim) -> Verdict:
    """The verdict that meets the aim. Refuses a precision that cannot be met."""
    curve = curve_of(held, aim)
    if aim.is_f1:
        return replace(curve, threshold=steady_f1_threshold(held, aim))
    return replace(curve, threshold=curve.threshold_meeting(aim.recall, aim.precision))


def steady_f1_threshold(held: HeldOut, aim: Aim) -> float:
    """The threshold around which F1 is best. One sample can make a spike, but not a hill."""
    odds = _log_odds(held.chances)
    grid = np.linspace(odds[0], odds[-1], GRID_POINTS)
    cuts = _probabilities(grid)
    reaching = held.reaching(cuts)
    totals = held.reaching(np.zeros(1))
    chosen = reaching if aim.sought == aim.positive else totals - reaching
    f1 = 2 * chosen[aim.sought] / (chosen.sum(0) + totals[aim.sought])
    own = odds[held.truths == aim.sought]
    # Silverman's rule, for the samples that move F1 most.
    bandwidth = max(min(own.std() * len(own) ** -0.2, MAX_BANDWIDTH), grid[1] - grid[0], TINY)
    kernel = np.exp(-0.5 * np.square((grid[:, np.newaxis] - grid) / bandwidth))
    smooth = (kernel * f1).sum(1) / kernel.sum(1)
    smooth[f1 < MIN_F1_SHARE * f1.max()] = 0
    best = smooth.argmax()
    # Where no sample lies, all thresholds score alike, and the middle one is the safest.
    gap = np.flatnonzero((reaching == reaching[:, [best]]).all(0))
    return float(str(cuts[gap[len(gap) // 2]]))


def cross_fitted(scored: Scored, aim: Aim) -> np.ndarray:
    """Each sample's verdict, by a threshold that was chosen without its part of the units.

    Where the other parts lack a class, it is the likeliest class.
    """
    assert scored.predictions is not None
    held = HeldOut.of(scored, aim.positive)
    chosen = scored.predictions.argmax(1)
    parts = scored.units % PARTS
    for part in np.unique(parts):
        others = held.among(held.units % PARTS != part)
        if others.has_both_classes:
            own = parts == part
            cut = _threshold_or_strictest(others, aim)
            chosen[own] = decisions(scored.predictions[own], aim.positive, cut)
    return chosen


def _threshold_or_strictest(held: HeldOut, aim: Aim) -> float:
    if aim.is_f1:
        return steady_f1_threshold(held, aim)
    curve = curve_of(held, aim)
    try:
        return curve.threshold_meeting(aim.recall, aim.precision)
    except InputError:
        return curve.threshold_meeting(0.0, None)


def precision_and_recall(scored: Scored, sought: int) -> dict[str, float | None]:
    """Those of the verdicts that have made `scored.errors`."""
    weights = np.ones(len(scored)) if scored.weights is None else scored.weights
    is_sought = scored.targets == sought
    is_wrong = scored.errors > 0
    found = weights[is_sought & ~is_wrong].sum()
    wholes = {"precision": weights[is_sought != is_wrong].sum(), "recall": weights[is_sought].sum()}
    return {name: float(found / whole) if whole else None for name, whole in wholes.items()}


def _log_odds(chances: np.ndarray) -> np.ndarray:
    chances = chances.astype(np.float64).clip(TINY**3, 1 - TINY / 2)
    return np.log(chances / (1 - chances))


def _probabilities(odds: np.ndarray) -> np.ndarray:
    """In float32, so that a cut falls between the same samples wherever it is compared."""
    return (1 / (1 + np.exp(-odds))).astype(np.float32)
