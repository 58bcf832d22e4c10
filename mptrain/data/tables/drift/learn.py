"""Makes the profiles of a training table's columns."""

import math
import re
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from mptrain.data.tables.columns import LARGEST, Column, Table
from mptrain.data.tables.drift import histograms, relevance
from mptrain.data.tables.drift.profile import LEVELS, Profile, ratios_of, rows_beyond
from mptrain.data.tables.drift.sampling import sampled_rows

# Relevance and trends are judged on a sample with about so many cells, within these rows.
SAMPLE_CELLS = 2**20
SAMPLE_ROWS = (2**10, 2**14)
MAX_COUNTED_ROWS = 2**15
MIN_QUANTILE_VALUES = 20
MAX_PARTNERS = 256
MIN_PARTNER_CORRELATION = 0.5
# A column runs with time if its ranks have this correlation with the rows' order or a date's.
MIN_TREND = 0.9
MAX_CLOCKS = 3
MAX_COUNTER_GAP = 20
COUNTER_NAME = re.compile(
    r"(.*(?<!per)[\W_])?(year|quarter|month|week|day|period|step|id|no|nr|number|index)"
    r"([\W_]of[\W_].*)?",
    re.IGNORECASE,
)


def profiled(
    table: Table, values: Sequence[np.ndarray], targets: np.ndarray | None, are_classes: bool
) -> Table:
    """The table with a profile in each input column, and in each target of a regression."""
    most = min(max(SAMPLE_CELLS // len(values), SAMPLE_ROWS[0]), SAMPLE_ROWS[1])
    rows = sampled_rows(len(values[0]), most)
    columns = list(table.columns)
    values = list(values)
    # A model without a target looks for unusual rows, so it must take a file of nothing else.
    matters = [False] * len(columns)
    if targets is not None:
        outputs = relevance.outputs_of(targets[rows], are_classes)
        matters = _relevant(table, [own[rows] for own in values], outputs)
    if targets is not None and not are_classes:
        columns += table.targets
        values += list(targets.reshape(len(targets), -1).T)
        matters += [True] * len(table.targets)

    dates = [index for index, column in enumerate(columns) if column.kind == "date"]
    clocks = [rows, *(values[index][rows] for index in dates[:MAX_CLOCKS])]
    measured = [n for n, column in enumerate(columns) if column.kind == "number" and matters[n]]
    inputs = len(table.columns)
    partners = _partners({n: values[n][rows] for n in measured[:MAX_PARTNERS] if n < inputs})
    for index, (column, own) in enumerate(zip(columns, values, strict=True)):
        profile = replace(counted_profile(column, own), matters=matters[index])
        if column.kind == "number" and matters[index]:
            profile = replace(profile, running=_is_running(column, own[rows], clocks))
        if (partner := partners.get(index)) is not None:
            ratios = _profile(column, ratios_of(own, values[partner]))
            profile = replace(profile, partner=columns[partner].name, ratios=ratios)
        columns[index] = replace(column, profile=profile)
    table = replace(table, columns=tuple(columns[:inputs]))
    if not columns[inputs:]:
        return table
    return replace(table, target=columns[inputs], more_targets=tuple(columns[inputs + 1 :]))


def _partners(columns: dict[int, np.ndarray]) -> dict[int, int]:
    """For each column that has one, the other whose sizes go most closely with its own."""
    if len(columns) < 2:
        return {}
    ranks = np.array([relevance.ranks_of(abs(own)) for own in columns.values()])
    ranks -= ranks.shape[1] / 2  # Sums of products of halves are exact, on any number of threads.
    products = ranks @ ranks.T
    lengths = np.sqrt(products.diagonal().clip(1))
    correlations = products / np.outer(lengths, lengths)
    np.fill_diagonal(correlations, 0)
    indexes = list(columns)
    return {
        index: indexes[row.argmax()]
        for index, row in zip(indexes, correlations, strict=True)
        if row.max() >= MIN_PARTNER_CORRELATION
    }


def _relevant(table: Table, values: Sequence[np.ndarray], outputs: np.ndarray) -> list[bool]:
    """Texts cannot be binned, so they are taken to matter."""
    binned = {
        index: relevance.bins_of(own, table.columns[index].kind == "category")
        for index, own in enumerate(values)
        if own.dtype != object
    }
    found = dict(zip(binned, relevance.relevant(list(binned.values()), outputs), strict=True))
    return [found.get(index, True) for index in range(len(values))]


def counted_profile(column: Column, values: np.ndarray, is_training: bool = True) -> Profile:
    """A column's own distribution, with its histogram."""
    profile = _profile(column, values)
    some = values[sampled_rows(len(values), MAX_COUNTED_ROWS)]
    if profile.unlisted and is_training:
        # A category is listed from its second row on. New rows are unseen as often as training
        # rows would be if each were left out in turn (Good and Turing).
        sizes = np.bincount(values[values >= 0].astype(np.int64))
        some = np.where(np.isin(some, np.flatnonzero(sizes == 2)), -1, some)
    if column.kind == "category":
        profile = replace(profile, common=histograms.commonest(some))
    return replace(profile, counts=tuple(histograms.histogram(column, profile, some).tolist()))


def _profile(column: Column, values: np.ndarray) -> Profile:
    if values.dtype == object:
        return Profile(len(values), missing=int((values == "").sum()))
    profile = Profile(len(values), missing=int(np.isnan(values).sum()))
    if column.kind == "category":
        return replace(profile, unlisted=int((values < 0).sum()))
    if column.kind != "number":
        return profile
    nonzero = np.sort(values[abs(values) > 0])
    profile = replace(profile, zeros=int((values == 0).sum()))
    if len(nonzero) < MIN_QUANTILE_VALUES:
        return profile
    magnitudes = _quantiles(np.sort(abs(nonzero))) if nonzero[0] < 0 else ()
    return replace(profile, quantiles=_quantiles(nonzero), magnitudes=magnitudes)


def _quantiles(rising: np.ndarray) -> tuple[float, ...]:
    """Rounded away from the median, to two digits of their size or of their distance from it."""
    count = len(rising)
    median = float(rising[count // 2])
    spread = float(rising[3 * count // 4] - rising[count // 4])
    quantiles = []
    for level in LEVELS:
        beyond = rows_beyond(level, count)
        value = float(rising[beyond if level < 0.5 else count - 1 - beyond])
        distance = max(abs(value - median), spread) or abs(value)
        digits = 1 - math.floor(math.log10(min(abs(value), distance)))
        rounded = round(value, digits)
        if level < 0.5 and rounded > value:
            rounded = round(rounded - 10.0**-digits, digits)
        elif level >= 0.5 and rounded < value:
            rounded = round(rounded + 10.0**-digits, digits)
        quantiles.append(min(max(rounded, -LARGEST), LARGEST))
    return tuple(quantiles)


def _is_running(column: Column, values: np.ndarray, clocks: Sequence[np.ndarray]) -> bool:
    """Whether it follows the rows or a date, or is a counter by its name or its values."""
    known = ~np.isnan(values)
    if any(abs(_rank_correlation(values, clock)) >= MIN_TREND for clock in clocks):
        return True
    numbers = values[known]
    if not len(numbers) or (numbers != np.floor(numbers)).any():
        return False
    is_dense = np.ptp(numbers) <= MAX_COUNTER_GAP * clocks[0][-1]
    is_counter = is_dense and len(np.unique(numbers)) == len(numbers)
    return bool(is_counter or COUNTER_NAME.fullmatch(column.name))


def _rank_correlation(one: np.ndarray, other: np.ndarray) -> float:
    """Over the most that the ties in `one` allow, so that two years in order are a full trend."""
    known = ~np.isnan(one) & ~np.isnan(other)
    if known.sum() < MIN_QUANTILE_VALUES or not np.ptp(one[known]):
        return 0.0
    ranks = relevance.ranks_of(one[known])
    ranks -= ranks.mean()
    found = ranks @ relevance.ranks_of(other[known])
    highest = ranks @ ranks
    return float(found / highest)
