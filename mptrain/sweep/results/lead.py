"""Whether a sweep's winner leads the next job or setting by more than noise."""

import logging
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from mptrain.errors import InputError
from mptrain.inference.distributions import t_quantile
from mptrain.inference.metrics import Classified, Metrics, ranking
from mptrain.inference.scored import Scored
from mptrain.inference.uncertainty import TAIL, is_clear_gain
from mptrain.net.model import read_model
from mptrain.runs.held_out import read_held_out
from mptrain.sweep.results.record import Record
from mptrain.sweep.results.tables import RISING, Entry, Tables

# In the order in which `ranking` gives them.
RANKINGS = ("val_auc", "val_average_precision")
# Those are no means over samples, so they are measured again without each of so many parts.
JACKKNIFE_PARTS = 20

log = logging.getLogger("mptrain")


class Lead(NamedTuple):
    over: str  # The next job; of a setting, its best.
    measure: str
    amount: float
    is_clear: bool | None  # None if nothing shows how large the noise is.
    judged_by: Literal["rows", "intervals", "seeds"] | None


def winners_lead(tables: Tables, folder_of: Callable[[str], Path]) -> Lead | None:
    """The lead, or None unless two jobs or settings are ranked.

    The best of many is often lucky, so the more there are, the larger a clear lead must be.
    """
    entries = tables.ranking()
    if len(entries) < 2:
        return None
    pair = entries[:2]
    measure = tables.measures[0]
    sign = -1 if measure.endswith(RISING) else 1
    first, second = (_scores(entry.jobs, measure) for entry in pair)
    amount = sign * (statistics.fmean(second) - statistics.fmean(first))
    comparisons = len(entries) - 1
    tail = TAIL / comparisons
    lead = Lead(pair[1].best.job, measure, amount, None, None)
    # What differs from seed to seed alike in all rows, the rows cannot show.
    seeds = min(len(first), len(second))
    spread = math.hypot(*map(_standard_error, (first, second)))
    is_steady = amount > t_quantile(1 - TAIL, math.inf) * spread
    try:
        is_clear = _by_rows(pair, measure, folder_of, comparisons)
    except InputError as error:
        log.warning(f"the lead is not judged row by row: {error}")
        is_clear = None
    if is_clear is not None:
        return lead._replace(is_clear=is_clear and is_steady, judged_by="rows")
    if (margin := _margin(pair, measure)) is not None:
        margin *= t_quantile(1 - tail, math.inf) / t_quantile(1 - TAIL, math.inf)
        return lead._replace(is_clear=amount > margin and is_steady, judged_by="intervals")
    if seeds > 1:
        margin = t_quantile(1 - tail, _freedom(first, second)) * spread
        return lead._replace(is_clear=amount > margin, judged_by="seeds")
    return lead if amount > 0 else lead._replace(is_clear=False)


def _scores(jobs: Sequence[Record], name: str) -> list[float]:
    values = (job.result.get(name) for job in jobs)
    return [value for value in values if isinstance(value, int | float)]


def _standard_error(scores: list[float]) -> float:
    return statistics.stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0.0


def _freedom(*each: list[float]) -> float:
    """Welch's degrees of freedom."""
    variances = [_standard_error(scores) ** 2 for scores in each]
    below = sum(v**2 / (len(scores) - 1) for v, scores in zip(variances, each, strict=True))
    return sum(variances) ** 2 / below if below else 1.0


def _margin(pair: Sequence[Entry], measure: str) -> float | None:
    """The margin of the difference, from the ends of the two intervals that face each other."""
    ends = ("low", "high") if measure.endswith(RISING) else ("high", "low")
    margins = []
    for entry, end in zip(pair, ends, strict=True):
        if not (known := _scores(entry.jobs, f"{measure}_{end}")):
            return None
        margins.append(statistics.fmean(known) - statistics.fmean(_scores(entry.jobs, measure)))
    return math.hypot(*margins)


def _by_rows(
    pair: Sequence[Entry], measure: str, folder_of: Callable[[str], Path], comparisons: int
) -> bool | None:
    """Compares the two on each held-out row. None unless all their jobs have kept those."""
    if not measure.startswith("val_"):
        return None
    held = []
    for entry in pair:
        kept = [read_held_out(folder_of(job.job)) for job in entry.jobs]
        held.append([scored for scored in kept if scored])
        if [own.digest for own in held[-1]] != [job.result.get("val_rows") for job in entry.jobs]:
            return None
    if {scored.digest for scored in held[0]} != {scored.digest for scored in held[1]}:
        return None
    if measure in RANKINGS:
        if any(scored.predictions is None for own in held for scored in own):
            return None
        positive = read_model(folder_of(pair[0].best.job)).positive
        first, second = (_pseudo_values(own, RANKINGS.index(measure), positive) for own in held)
        gains = first - second
        units = weights = None
        sign, power = -1, 1
    else:
        (first, units, weights), (second, _, _) = (_row_means(own, measure) for own in held)
        gains = second - first
        sign, power = 1, 2 if measure == "val_error" and held[0][0].is_rmse else 1
    # A score allows for the choices that were made on its rows, which the rows' own do not.
    stated = [np.mean(np.power(_scores(entry.jobs, measure), power)) for entry in pair]
    handicap = max(0.0, np.average(gains, weights=weights) - sign * (stated[1] - stated[0]))
    return is_clear_gain(gains, units, weights, comparisons, handicap)


def _lasting_units(scored: Scored) -> np.ndarray:
    """Each sample's unit, named by its first row, which is the same under any --split-seed."""
    firsts = np.full(scored.units.max() + 1, scored.rows.max())
    np.minimum.at(firsts, scored.units, scored.rows)
    return firsts[scored.units]


def _row_means(each: list[Scored], measure: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's mean score over the jobs that held it out, its unit and its weight."""
    _, firsts, places = np.unique(np.concatenate([own.rows for own in each]), True, True)
    values = np.concatenate([own.errors if measure == "val_error" else own.losses for own in each])
    weights = np.concatenate([np.ones(len(s)) if s.weights is None else s.weights for s in each])
    means = np.bincount(places, values) / np.bincount(places)
    units = np.concatenate([_lasting_units(own) for own in each])[firsts]
    return means, np.unique(units, return_inverse=True)[1], np.bincount(places, weights)


def _pseudo_values(each: list[Scored], place: int, positive: int | None) -> np.ndarray:
    """The jackknife's values of a ranking measure, which stand in for independent samples."""
    named = [_lasting_units(scored) for scored in each]
    distinct = np.unique(np.concatenate(named))
    count = min(JACKKNIFE_PARTS, len(distinct))
    measured = np.empty((len(each), count + 1))
    for scored, units, own in zip(each, named, measured, strict=True):
        assert scored.predictions is not None and scored.targets is not None
        parts = np.searchsorted(distinct, units) % count
        for part in range(count + 1):  # The last leaves nothing out.
            kept = parts != part
            weights = None if scored.weights is None else scored.weights[kept]
            rest = Classified(
                Metrics(0, 0), scored.predictions[kept], scored.targets[kept], weights
            )
            score = ranking(rest, positive)[place]
            own[part] = math.nan if score is None else score
    means = measured.mean(0)
    return count * means[-1] - (count - 1) * means[:-1]
