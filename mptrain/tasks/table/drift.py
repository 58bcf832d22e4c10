"""Ranks a model's columns by how far new rows have moved from training, with their importance."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.tables.columns import Column
from mptrain.data.tables.drift import distance, histograms
from mptrain.data.tables.drift.distance import Change
from mptrain.data.tables.drift.learn import COUNTER_NAME
from mptrain.data.tables.drift.profile import LEVELS, Profile
from mptrain.errors import InputError
from mptrain.inference.session import InferenceSession
from mptrain.tasks.table.explanation import Values, predicting

# The chance that any column is called moved in rows that are drawn as the training rows were.
FALSE_ALARMS = 0.001
IMPORTANCE_ROWS = 256
# Such a column is named like a counter, but holds an amount.
AMOUNT_NAME = re.compile(r"(.*[\W_])?(number|no|nr)[\W_]+of[\W_].*", re.IGNORECASE)
# A counter has run on if this share of its new values lie past that quantile of training.
MIN_LATER_SHARE = 0.9
LATE = LEVELS.index(0.95)


class Moved(NamedTuple):
    column: str
    distance: float
    has_moved: bool
    importance: float | None  # None in a model without a target, and of texts that are all gone.
    change: Change


class Comparison(NamedTuple):
    rows: int
    columns: list[Moved]  # With the greatest distance first.

    @property
    def moved_importance(self) -> float:
        """The share of the importance that the moved columns have. An unknown one counts as all."""
        moved = [own.importance for own in self.columns if own.has_moved]
        return min(1.0, sum(1.0 if share is None else share for share in moved))


def compare(
    session: InferenceSession, profiles: Sequence[Profile], chunks: Iterable[Values], limit: float
) -> Comparison:
    """Holds all rows against the profiles. A column has moved if its distance reaches `limit`."""
    table = session.model.preprocessing.table
    assert table
    columns = table.columns
    totals = [np.zeros(len(profile.counts), np.int64) for profile in profiles]
    for column, profile in zip(columns, profiles, strict=True):
        if len(profile.counts) != histograms.bin_count(column, profile) or not any(profile.counts):
            raise InputError(f"the model's profile of {column.name!r} is damaged")
    first: Values = []
    for values in chunks:
        first = first or values
        for column, profile, own, total in zip(columns, profiles, values, totals, strict=True):
            total += histograms.histogram(column, profile, own)
    shares = importance(session, profiles, first) if table.target else [None] * len(columns)
    found = [
        _moved(*each, limit, FALSE_ALARMS / len(columns))
        for each in zip(columns, profiles, first, totals, shares, strict=True)
    ]
    found.sort(key=lambda own: (-own.distance, -(own.importance or 0)))
    return Comparison(int(totals[0].sum()), found)


def _moved(
    column: Column,
    profile: Profile,
    first: np.ndarray,
    now: np.ndarray,
    share: float | None,
    limit: float,
    level: float,
) -> Moved:
    then = np.array(profile.counts)
    events = histograms.events(column, profile)
    if _is_counter(column, profile, first):
        # Later rows have later values, as of a date, so only missing ones are a change.
        then, now = (np.array([own[0], own[1:].sum()]) for own in (then, now))
        events = [events[0]._replace(bins=events[0].bins[:2])]
    index = distance.stability_index(then, now)
    has_moved = index >= limit and distance.is_beyond_chance(then, now, level)
    return Moved(column.name, index, has_moved, share, distance.largest_change(events, then, now))


def _is_counter(column: Column, profile: Profile, new: np.ndarray) -> bool:
    """A `running` column may also be a measure by which the training table was sorted."""
    if column.kind != "number" or AMOUNT_NAME.fullmatch(column.name):
        return False
    is_named = bool(COUNTER_NAME.fullmatch(column.name))
    if is_named and profile.running:
        return True
    filled = new[~np.isnan(new)]
    if not ((is_named or profile.running) and profile.quantiles and len(filled)):
        return False
    is_later = (filled >= profile.quantiles[LATE]).mean() >= MIN_LATER_SHARE
    return bool(is_later and (filled == np.floor(filled)).all())


def importance(
    session: InferenceSession, profiles: Sequence[Profile], new: Values
) -> list[float | None]:
    """Each column's share of how much the predictions change when one column is drawn again.

    It needs no targets. The draws follow the training data, since a column that has lost its
    values in the new rows would seem not to matter. Only texts are taken from the `new` rows,
    and if those have no two different ones, the column's share is unknown.
    """
    table = session.model.preprocessing.table
    assert table
    random = np.random.default_rng(0)

    def draw() -> Values:
        return [_draw(*each, random) for each in zip(table.columns, profiles, new, strict=True)]

    changes = []
    with predicting(session) as predict:
        features = predict.encode(draw())
        others = predict.encode(draw())
        before = predict.of_features(features).astype(np.float64)
        # Targets have units of their own, and probabilities have none.
        scales = 1.0 if session.model.classes else before.std(0).clip(np.finfo(np.float32).tiny)
        step = max(1, predict.batch_rows // IMPORTANCE_ROWS)
        for start in range(0, len(profiles), step):
            places = np.arange(start, min(start + step, len(profiles)))
            is_drawn = predict.owners == places[:, None, None]
            after = predict.of_features(np.where(is_drawn, others, features))
            changes += (abs(after - before) / scales).mean((1, 2)).tolist()
    total = sum(changes) or 1.0
    are_lost = [own.dtype == object and len(set(own) - {""}) < 2 for own in new]
    pairs = zip(changes, are_lost, strict=True)
    return [None if is_lost else change / total for change, is_lost in pairs]


def _draw(
    column: Column, profile: Profile, new: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    if column.kind == "text":
        filled = new[new != ""]
        texts = random.choice(filled if len(filled) else new, IMPORTANCE_ROWS)
        texts[random.random(IMPORTANCE_ROWS) * profile.rows < profile.missing] = ""
        return texts
    if column.kind == "date":
        reach = 3**0.5 * column.deviation  # Of an even spread with that deviation.
        return random.uniform(column.mean - reach, column.mean + reach, IMPORTANCE_ROWS)
    return histograms.drawn(column, profile, IMPORTANCE_ROWS, random)
