"""A detector's threshold, from the scores of photos that it has not learnt."""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mptrain.inference.scored import Scored
from mptrain.inference.uncertainty import share_interval
from mptrain.tasks.anomaly.verdicts import verdict_facts
from mptrain.tasks.supervised.thresholds import PARTS, Aim, HeldOut, steady_f1_threshold

FALSE_ALARMS = 0.05
# Where defects are many and hard to see, calling every photo one has the best F1.
MAX_F1_FALSE_ALARMS = 0.5

log = logging.getLogger("mptrain")


class Judged(NamedTuple):
    """Some photos with their scores. Every array has a value for each."""

    rows: np.ndarray
    names: np.ndarray
    units: np.ndarray
    defective: np.ndarray
    scores: np.ndarray
    medians: np.ndarray  # Of their heat maps.

    def among(self, chosen: np.ndarray) -> "Judged":
        return Judged(*(values[chosen] for values in self))

    def followed_by(self, more: "Judged") -> "Judged":
        more = more._replace(units=more.units + self.units.max() + 1)
        return Judged(*map(np.concatenate, zip(self, more, strict=True)))

    def scored(self, alarms: np.ndarray) -> Scored:
        errors = (alarms != self.defective).astype(np.float32)
        return Scored(
            rows=self.rows,
            units=self.units,
            errors=errors,
            losses=errors,
            is_rmse=False,
            predictions=self.scores[:, np.newaxis],
            targets=self.defective.astype(np.int32),
            names=self.names.tolist(),
        )

    def facts(self, threshold: float, alarms: np.ndarray) -> dict[str, Any]:
        """The scores of those verdicts, which may come from other thresholds than the model's."""
        wrong = alarms != self.defective
        facts = verdict_facts(self.scores, self.defective, threshold, self.units)
        facts |= {"error": float(wrong.mean())} | share_interval(wrong, self.units).facts("error")
        for name, own in (("recall", self.defective), ("false_alarms", ~self.defective)):
            facts[name] = float(alarms[own].mean()) if own.any() else None
        return facts


def choose(photos: Judged, false_alarms: float | None) -> tuple[float, np.ndarray]:
    """The threshold, and each photo's verdict by one that was chosen without it and its copies."""
    rule = _rule(photos, false_alarms)
    threshold = rule(photos)
    alarms = photos.scores > threshold
    parts = photos.units % PARTS
    for part in np.unique(parts):
        others = photos.among(parts != part)
        if not others.defective.all():
            alarms[parts == part] = photos.scores[parts == part] > rule(others)
    return threshold, alarms


def _rule(photos: Judged, false_alarms: float | None) -> Callable[[Judged], float]:
    """What sets the threshold. It logs which it is."""
    good = photos.scores[~photos.defective]
    defects = len(photos.scores) - len(good)
    if defects and false_alarms is None:
        if (good > _with_best_f1(photos)).mean() <= MAX_F1_FALSE_ALARMS:
            log.info(
                f"the threshold has the best F1 on {defects:,} defective and {len(good):,} good "
                "photos; --false-alarms sets it by the good ones alone"
            )
            return _with_best_f1
        log.info("the best F1 would call most good photos anomalies, so they set the threshold")
    share = false_alarms or FALSE_ALARMS
    log.info(f"the threshold is for {100 * share:g}% false alarms, by {len(good):,} good photos")
    if _rank(len(good), share) > len(good):
        log.warning(
            f"with {len(good):,} photos to set the threshold, about 1 good photo in "
            f"{len(good) + 1:,} will be called an anomaly: give more"
        )
    return lambda some: _with_false_alarms(some, share)


def _rank(count: int, false_alarms: float) -> int:
    """A new good photo is as likely to take any rank among so many as any other."""
    return math.ceil((count + 1) * (1 - false_alarms))


def _with_false_alarms(photos: Judged, share: float) -> float:
    """The score that at most that share of new good photos is expected to pass."""
    good = np.sort(photos.scores[~photos.defective])
    return float(good[min(_rank(len(good), share), len(good)) - 1])


def _with_best_f1(photos: Judged) -> float:
    spread = float(photos.scores.std())
    if not (photos.defective.any() and spread):
        return _with_false_alarms(photos, FALSE_ALARMS)
    # A classifier's rule serves, with standardised scores as the log odds.
    rising = photos.among(np.argsort(photos.scores, kind="stable"))
    centre = float(photos.scores.mean())
    chances = 1 / (1 + np.exp((centre - rising.scores) / spread))
    held = HeldOut(chances, rising.defective.astype(int), np.ones(len(chances)), rising.units)
    cut = steady_f1_threshold(held, Aim(positive=1, sought=1))
    return centre + spread * math.log(cut / max(1 - cut, 1e-7))
