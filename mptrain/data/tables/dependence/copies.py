"""Tells the copies of a row from rows that coincide by chance."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.tables.dependence.evidence import Evidence, Measure, neighbours, numbered
from mptrain.data.tables.dependence.keys import mixed, number_bits

# With fewer different rows, a table is one of few values whatever its rows are.
MIN_DISTINCT_ROWS = 16
# Targets tell rows apart if they make so many times as many different ones.
MIN_TOLD_APART = 1.25
# Whole numbers may be serial ones if this share of them is different.
MIN_SERIAL_SHARE = 0.99
# Rows are copies if they repeat so many times as often as chance gives.
MIN_EXCESS = 3.0
# Rows that differ in their target are copies only if it is this much nearer than in any two rows,
MAX_TARGET_DISTANCE = 0.5
# and if they are so few to a set, on average. More are a category.
MAX_SET_ROWS = 10
# A row that fills more of the table than this will be among the new rows too.
MAX_SET_SHARE = 1 / 8
# The ways to cut the columns in two that are tried: fewer in a long table.
MOST_CUTS = 32
LEAST_CUTS = 4
MAX_SORTED_KEYS = 2**21
MAX_COMPARED_ROWS = 1024


def find_copies(columns: Sequence[Evidence], targets: Sequence[Evidence]) -> np.ndarray | None:
    """Return a number for each row that only its copies share, or None if no row has a copy."""
    inputs = [column for column in columns if column.is_input]
    # A serial number can pass for a feature, and would tell all copies apart.
    inputs = [column for column in inputs if not numbers_rows(column)] or inputs
    sets = _unlikely_sets(inputs)
    if sets is not None and _share_targets(sets, targets):
        return sets
    # Where the features have few values, the target may still show the copies.
    return _unlikely_sets([*inputs, *targets]) if _tell_apart(targets, inputs) else None


def _tell_apart(targets: Sequence[Evidence], inputs: Sequence[Evidence]) -> bool:
    """Whether the targets have many values, which differ among rows with equal features.

    Otherwise equal targets show only that the features predict them well.
    """
    if not targets:
        return False
    of_targets, of_inputs = (_keys(own, slice(None)) for own in (targets, inputs))
    if len(np.unique(of_targets)) < MIN_DISTINCT_ROWS:
        return False
    return len(np.unique(of_inputs + of_targets)) > MIN_TOLD_APART * len(np.unique(of_inputs))


def numbers_rows(column: Evidence) -> bool:
    values = column.values
    if column.kind != "number" or (values[:100] % 1 != 0).any():
        return False
    if (values % 1 != 0).any():
        return False
    return bool(np.count_nonzero(np.diff(np.sort(values))) + 1 >= MIN_SERIAL_SHARE * len(values))


def _share_targets(sets: np.ndarray, targets: Sequence[Evidence]) -> bool:
    if not targets:
        return True
    pairs = neighbours(sets.astype(float))[0]
    target = Measure(targets[0].values, targets[0].is_ordered)
    if target.inequality(pairs) <= MAX_TARGET_DISTANCE and len(pairs.one) < len(sets) / 2:
        return True
    sizes = np.bincount(sets)
    are_small = sizes[sizes > 1].mean() <= MAX_SET_ROWS
    return bool(are_small and target.distance(pairs) <= MAX_TARGET_DISTANCE)


def _unlikely_sets(columns: Sequence[Evidence]) -> np.ndarray | None:
    """Return a number for each row that equal rows share, unless chance makes them equal."""
    keys = _keys(columns, slice(None))
    if np.diff(np.sort(keys)).all():
        return None
    _, firsts, sets, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < MIN_DISTINCT_ROWS:
        return None
    estimates = list(_expected_twins(columns, firsts, sizes))
    most = np.max(estimates, 0)
    is_huge = sizes > max(MAX_SET_ROWS, MAX_SET_SHARE * len(sets))
    is_rare = (most < 1) & ~is_huge
    expected = max(float(each[is_rare].sum()) for each in estimates)
    repeats = (sizes[is_rare] - 1).sum()
    if repeats <= MIN_EXCESS * (expected + math.sqrt(expected)):
        return None
    # A row that is bound to come again, such as one of zeros, is no copy even among copies.
    is_copied = is_rare | ((sizes > 2 * most) & (sizes <= MAX_SET_ROWS))
    return numbered(np.where(is_copied[sets], sets, len(sizes) + np.arange(len(sets))))


def _expected_twins(
    columns: Sequence[Evidence], firsts: np.ndarray, sizes: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield estimates of how often chance gives each different row, which has `sizes` rows.

    The first takes all columns for independent. Each other cuts them in two parts, and takes only
    those for independent: so a city may decide its postcode, or a category fill several columns.
    """
    rows = sizes.sum()
    shares = np.ones(len(sizes))
    # A row's own set says nothing of chance, except that a lone column has nothing else to show it.
    own = sizes if len(columns) > 1 else 0
    for column in columns:
        shares *= (_rows_alike(number_bits(column.values[firsts]), sizes) - own) / rows
        if shares.max() * rows**2 < 1e-6:
            break
    yield rows * shares
    whole = _keys(columns, firsts)
    cuts = min(MOST_CUTS, max(LEAST_CUTS, MAX_SORTED_KEYS // (4 * len(sizes))))
    tried = set(spread(len(columns), cuts).tolist())
    so_far = np.zeros_like(whole)
    for number, column in enumerate(columns):
        so_far += _keys([column], firsts)
        if number not in tried:
            continue
        for part in (so_far, _keys(_decided_by(column, columns, firsts), firsts)):
            one = _rows_alike(part, sizes) - sizes
            other = _rows_alike(whole - part, sizes) - sizes
            # The fourth cell of a 2 × 2 table without association, from the other three.
            yield one * other / (rows - sizes - one - other + 1)


def _decided_by(column: Evidence, columns: Sequence[Evidence], rows: np.ndarray) -> list[Evidence]:
    """Return the columns whose values follow from that one's, which is among them."""
    rows = rows[spread(len(rows), MAX_COMPARED_ROWS)]
    one, other = (rows[side] for side in neighbours(number_bits(column.values[rows]))[0])
    if not len(one):
        return [column]
    return [c for c in columns if np.array_equal(c.values[one], c.values[other], equal_nan=True)]


def _rows_alike(keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    places = np.unique(keys, return_inverse=True)[1]
    return np.bincount(places, sizes)[places]


def _keys(columns: Sequence[Evidence], rows: np.ndarray | slice) -> np.ndarray:
    keys = np.zeros(len(columns[0].values[rows]), np.uint64)
    for column in columns:
        salt = mixed(np.array([column.place + 1], np.uint64))
        keys += mixed(number_bits(column.values[rows]) + salt)
    return keys
