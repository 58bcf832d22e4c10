"""Finds the column that names groups of rows with one target, or with nearly the same features."""

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.tables.dependence.evidence import Evidence, Measure, Pairs, groups_of, neighbours
from mptrain.data.tables.screening.exclusion import ENTITY_NAME, ID_NAME

# Fewer groups are categories, and would leave folds empty. A name such as machine_id lowers it.
MIN_GROUPS = 16
MIN_NAMED_GROUPS = 10
MIN_PAIRS = 10
# Without such a name, groups of more rows are categories, unless they outnumber their rows.
MAX_GROUP_ROWS = 30
# As shares of what any two rows differ by: the most that two of a group do.
MAX_TARGET_INEQUALITY = 0.1
MAX_FEATURE_DISTANCE = 0.19
MAX_TARGET_DISTANCE = 0.5
# So many pairs must be expected to differ in their target, for none that does to be a sign.
MIN_EXPECTED_CHANGES = 10
# Numbers are a quantity if rows with successive ones differ at most this much.
MAX_QUANTITY_DISTANCE = 0.5
MIN_MEASURED_ROWS = 2**14
MAX_MEASURED_COLUMNS = 24
MAX_MEASURED_PAIRS = 1024
MIN_KEYS = 5
KEY_NAME = re.compile(
    r"(?i)(.*[\W_])?(shop|store|user|customer|client|patient|machine|device|sensor|site|station"
    r"|school|firm|company|branch|product|item|sku|seller|vendor|driver|player|student)([\W_]?name)?"
)


class Grouping(NamedTuple):
    column: Evidence
    shares_target: bool
    shares_features: bool
    is_informative: bool  # Whether its values say something of a new group's target.


def find_grouping(columns: Sequence[Evidence], targets: Sequence[Evidence]) -> Grouping | None:
    """Return the best such column, if there is one. The rows hold no copies."""
    rows = len(columns[0].values)
    # So many random rows of a long table still hold hundreds of pairs from one group.
    measured = max(MIN_MEASURED_ROWS, 30 * math.isqrt(rows))
    some = np.arange(rows)
    if rows > measured:
        some = np.sort(np.random.default_rng(0).choice(rows, measured, replace=False))
    search = _Search(columns, targets, some)
    found = filter(None, (search.grouping(column) for column in columns if column.kind != "date"))
    scorable = (grouping for grouping in found if _can_score(grouping, targets))
    return max(scorable, key=_merit, default=None)


def find_key(columns: Sequence[Evidence]) -> Evidence | None:
    """Return the feature that most looks like a shop or a user, whose values new rows may lack."""
    keys = []
    for column in columns:
        is_category = column.kind == "category"
        is_named = bool(KEY_NAME.fullmatch(column.name)) or (is_category and _is_named(column))
        if column.is_input and (is_category or is_named):
            count = _count(column.values)
            least = MIN_KEYS if is_named else MIN_GROUPS
            if least <= count <= len(column.values) / 2 and not (column.values % 1 > 0).any():
                keys.append((is_named, count, -column.place, column))
    return max(keys)[-1] if keys else None


class _Search:
    """Measures each column's groups in some of the rows."""

    def __init__(
        self, columns: Sequence[Evidence], targets: Sequence[Evidence], some: np.ndarray
    ) -> None:
        self._some = some
        self._inputs = [column for column in columns if column.is_input and column.kind != "date"]
        self._target = self._measure(targets[0]) if targets else None

    def grouping(self, column: Evidence) -> Grouping | None:
        if all(other.place == column.place for other in self._inputs):
            return None  # A lone input is what the user wants to learn from.
        values = column.values[self._some]
        count = _count(values)
        least = MIN_NAMED_GROUPS if _is_named(column) else MIN_GROUPS
        if count < least or count + MIN_PAIRS > len(values):
            return None
        within, successive = neighbours(values)
        if len(within.one) < MIN_PAIRS:
            return None
        is_quantity = column.is_ordered and not _is_named(column)
        baseline = successive if is_quantity else None
        shares_target = self._shares_target(within, baseline)
        shares_features = self._shares_features(column, within, baseline)
        if not (shares_target or shares_features):
            return None
        if column.is_dropped and not (shares_features or _is_named(column)):
            return None  # It may have been dropped because it follows from the target.
        if not _has_many_groups(column, least, shares_target and shares_features):
            return None
        if shares_features and not shares_target and not self._can_leak(column, within):
            return None
        return Grouping(column, shares_target, shares_features, self._informs(column, successive))

    def _shares_target(self, within: Pairs, successive: Pairs | None) -> bool:
        target = self._target
        if not target or len(within.one) * target.chance_to_differ < MIN_EXPECTED_CHANGES:
            return False
        if target.inequality(within) > MAX_TARGET_INEQUALITY:
            return False
        # An age may decide the target too, but then the next age has a like one.
        return successive is None or target.distance(successive) > MAX_QUANTITY_DISTANCE

    def _shares_features(self, column: Evidence, within: Pairs, successive: Pairs | None) -> bool:
        others = [measure for place, measure in self._features if place != column.place]
        if not others:
            return False
        within = Pairs(*(side[spread(len(side), MAX_MEASURED_PAIRS)] for side in within))
        distances = np.minimum(1, [measure.distance(within) for measure in others])
        if distances.mean() > MAX_FEATURE_DISTANCE:
            # Readings that are close count although a counter beside them differs. A shop's
            # address is equal and not close, and does not make its sales alike.
            is_close = distances <= MAX_FEATURE_DISTANCE
            is_close[is_close] = [
                measure.inequality(within) > 0.5 for measure in itertools.compress(others, is_close)
            ]
            if is_close.sum() < 2 * np.count_nonzero(distances > MAX_FEATURE_DISTANCE):
                return False
            others = list(itertools.compress(others, is_close))
            distances = distances[is_close]
        if successive is None:
            return True
        # A size goes with every other measure of size, and as closely as the next size does.
        apart = np.minimum(1, [measure.distance(successive) for measure in others])
        return bool(distances.mean() < MAX_FEATURE_DISTANCE * apart.mean())

    def _can_leak(self, column: Evidence, within: Pairs) -> bool:
        """Whether the column can be a name, or else its equal measurements have like targets."""
        if _is_named(column) or not (self._target and column.is_ordered):
            return True
        are_whole = not (column.values % 1 > 0).any()
        return are_whole or self._target.distance(within) <= MAX_TARGET_DISTANCE

    def _informs(self, column: Evidence, successive: Pairs) -> bool:
        if column.kind == "text" or (column.values % 1 > 0).any():
            return True  # Words or measurements, which only happen to tell the groups apart.
        if not column.is_ordered or _is_named(column):
            return False
        firsts = successive.one
        if not self._target or not self._target.ranks[firsts].std():
            return False
        trend = np.corrcoef(np.arange(len(firsts)), self._target.ranks[firsts])[0, 1]
        return bool(abs(trend) * math.sqrt(len(firsts)) > 3 and not _counts_up(column.values))

    @functools.cached_property
    def _features(self) -> list[tuple[int, Measure]]:
        chosen = [self._inputs[n] for n in spread(len(self._inputs), MAX_MEASURED_COLUMNS)]
        measures = ((column.place, self._measure(column)) for column in chosen)
        return [(place, measure) for place, measure in measures if measure.varies]

    def _measure(self, column: Evidence) -> Measure:
        return Measure(column.values[self._some], column.is_ordered)


def _has_many_groups(column: Evidence, least: int, is_certain: bool) -> bool:
    """Whether a good share of the rows is in groups, of which none is most of the table."""
    values = column.values
    sizes = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    grouped = sizes[sizes > 1]
    # A few equal measurements are no group, but a few equal names are.
    wanted = 0.25 if column.is_ordered and not _is_named(column) else 0.02
    if len(sizes) < least or grouped.sum() < wanted * len(values) or sizes.max() > len(values) / 4:
        return False
    usual = np.square(sizes).sum() / sizes.sum()  # The size of a typical row's group.
    return bool(is_certain or _is_named(column) or usual <= max(MAX_GROUP_ROWS, len(sizes)))


def _can_score(grouping: Grouping, targets: Sequence[Evidence]) -> bool:
    """Whether most rows' classes are in other groups too, from which they can be learnt."""
    if not targets or targets[0].is_ordered:
        return True
    classes = targets[0].values.astype(np.int64)
    groups = groups_of(grouping.column.values)
    count = int(groups.max()) + 1
    groups_in_class = np.bincount(np.unique(classes * count + groups) // count)
    return bool((groups_in_class[classes] > 1).mean() > 0.5)


def _counts_up(values: np.ndarray) -> bool:
    """Whether the numbers rise by one from each run of rows to the next."""
    steps = np.diff(values)
    return bool(((steps == 0) | (steps == 1)).all())


def _merit(grouping: Grouping) -> tuple[int, ...]:
    """A name is better than a measurement. Then the coarser groups, which hold the finer ones."""
    column = grouping.column
    is_name = not column.is_ordered or _is_named(column) or not grouping.is_informative
    return grouping.shares_target, is_name, -_count(column.values), _is_named(column)


def _is_named(column: Evidence) -> bool:
    return bool(ID_NAME.fullmatch(column.name) or ENTITY_NAME.fullmatch(column.name))


def _count(values: np.ndarray) -> int:
    """Return the number of different values, of which a missing one is none."""
    rising = np.sort(values[~np.isnan(values)])
    return int(np.count_nonzero(np.diff(rising))) + 1
