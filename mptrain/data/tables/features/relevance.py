"""Screens a table's columns: how likely each is to have an effect on the target.

Each column is cut into bins, and chi-squared tests ask whether the target differs between them.
A second round tests what the strongest columns leave unexplained. The share of columns that matter
is estimated from all the tests, so a weak column passes among useful ones, but not among noise.
"""

from typing import NamedTuple

import numpy as np

from mptrain.data.tables.features.spec import RANK_HIGH, RANK_LOW, ColumnFeatures, RichFeatures

BINS = 8
MAX_TARGETS = 6
WILD_SHARE = 0.01
# The sizes of the effects that a test looks for, as what they would add to its statistic.
EFFECTS = np.array([6.0, 24.0, 96.0, 384.0])
MAX_EXPLAINING_COLUMNS = 12
MIN_EXPLAINING_EVIDENCE = 3.0
# Pulls each bin's mean towards 0 as so many rows would.
RIDGE = 5.0
PRIOR_STEPS = 30
MAX_PAIRS = 2**14
WHOLE = 16  # Scores are rounded to so many parts of a deviation.


class Binned(NamedTuple):
    """The bins of those columns that can be tested: numbers and categories."""

    columns: np.ndarray  # Their places in the table.
    codes: np.ndarray  # Rows × columns. The bins of all columns are numbered in one run.
    starts: np.ndarray  # Each column's first bin.
    positions: np.ndarray  # Of each bin along its column; 0 if the bins have no order.


class Relevance(NamedTuple):
    chances: np.ndarray  # For each tested column, the probability that it has an effect.
    effects: np.ndarray  # What it adds to its test's statistic, beyond chance.


def binned(features: RichFeatures, rows: np.ndarray) -> Binned:
    """The bins of N × width features."""
    layout = features.layout
    ranks = layout.ranks.start
    dense = layout.dense.start
    ids = layout.ids.start
    first_id = 0
    found = {}
    for place, column in enumerate(features.columns):
        own = rows[:, dense : dense + column.dense_count]
        if column.ids:
            found[place] = rows[:, ids].astype(np.intp) - first_id, np.zeros(column.ids)
            ids += 1
            first_id += column.ids
        elif column.one_hot:
            codes = own @ np.arange(1, column.dense_count + 1, dtype=np.float32)
            found[place] = codes.astype(np.intp), np.zeros(column.dense_count + 1)
        elif column.quantities and not column.limits:
            found[place] = _number_bins(
                column, rows[:, ranks] if column.rank_count else own[:, 0], own
            )
        ranks += column.rank_count
        dense += column.dense_count
    starts = np.cumsum([0, *(len(positions) for _, positions in found.values())])[:-1]
    codes = np.array([codes for codes, _ in found.values()], np.intp).reshape(-1, len(rows))
    positions = np.concatenate([[], *(positions for _, positions in found.values())])
    return Binned(np.array(list(found), np.intp), codes.T + starts, starts, positions)


def _number_bins(
    column: ColumnFeatures, ranks: np.ndarray, dense: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A number's bins, and their positions. The last is for missing cells."""
    codes = ((ranks - RANK_LOW) * (BINS / (RANK_HIGH - RANK_LOW))).clip(0, BINS - 1).astype(np.intp)
    if column.flags_missing:
        codes[dense[:, -1] > 0] = BINS
    return codes, np.append(np.arange(BINS) - (BINS - 1) / 2, 0)


def relevance(bins: Binned, targets: np.ndarray) -> Relevance:
    """Tests the columns against class numbers, or against N × targets quantities."""
    wanted = _whitened(_as_quantities(targets))
    tests = _Tests(bins)
    evidence, effects = tests.run(wanted)
    rest = wanted
    for place in np.argsort(-evidence, kind="stable")[:MAX_EXPLAINING_COLUMNS]:
        if evidence[place] > MIN_EXPLAINING_EVIDENCE:
            rest = rest - tests.means(place, rest)
    residuals = _whitened(rest)
    later_evidence, later_effects = tests.run(residuals)
    in_pairs, pair_effects = tests.run_on_pairs(residuals, evidence)
    # A column that acts only together with several others changes the size of the residuals.
    by_size, _ = tests.run(_whitened(np.linalg.norm(rest, axis=1, keepdims=True)))
    evidence = _log_mean(np.array([evidence, later_evidence, in_pairs, by_size]))
    return Relevance(_chances(evidence), np.max([effects, later_effects, pair_effects], 0))


def _as_quantities(targets: np.ndarray) -> np.ndarray:
    """The classes' indicators, or the targets without their wild ends. Many are mixed into few."""
    if targets.ndim == 1:
        count = int(targets.max()) + 1
        return np.asarray((np.eye(count) if count <= MAX_TARGETS + 1 else _mixing(count))[targets])
    quantities = targets.astype(np.float64)
    rising = np.sort(quantities, 0)
    ends = int(WILD_SHARE * len(rising))
    held = quantities.clip(rising[ends], rising[-1 - ends])
    held = np.where(held.std(0) > 0, held, quantities)
    if held.shape[1] <= MAX_TARGETS:
        return held
    standard = held / np.where(held.std(0) > 0, held.std(0), 1)
    return np.asarray(np.einsum("nt,tm->nm", standard, _mixing(held.shape[1])))


def _mixing(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (count, MAX_TARGETS))


def tested_share(targets: np.ndarray) -> float:
    """The share of the ways in which the targets differ that the tests look at."""
    ways = int(targets.max()) if targets.ndim == 1 else targets.shape[1]
    return min(1.0, MAX_TARGETS / max(1, ways))


def _whitened(values: np.ndarray) -> np.ndarray:
    """Uncorrelated combinations of the columns, each with a mean of 0 and a variance of 1."""
    kept: list[np.ndarray] = []
    for column in (values - values.mean(0)).T:
        rest = column
        for other in kept:
            rest = rest - other * (rest * other).mean()
        if rest.std() > 1e-6 * abs(column).max():
            kept.append(rest / rest.std())
    return np.array(kept).reshape(-1, len(values)).T


class _Tests:
    def __init__(self, bins: Binned) -> None:
        self._bins = bins
        self._codes = bins.codes.ravel()
        self._counts = np.bincount(self._codes, minlength=len(bins.positions))
        self._freedoms = self._by_column(np.minimum(self._counts, 1)) - 1
        self._sizes = np.diff(bins.starts, append=len(bins.positions))
        means = self._by_column(self._counts * bins.positions) / len(bins.codes)
        self._positions = bins.positions - means.repeat(self._sizes)
        self._variances = self._by_column(self._counts * self._positions**2)

    def _by_column(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._bins.starts)

    def run(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's log Bayes factor and its effect, on whitened targets."""
        columns = len(self._bins.starts)
        between = np.zeros(columns)
        trend = np.zeros(columns)
        for own in wanted.T:
            sums = np.bincount(self._codes, own.repeat(columns), len(self._counts))
            between += self._by_column(sums**2 / np.maximum(self._counts, 1))
            trend += self._by_column(sums * self._positions) ** 2 / np.maximum(
                self._variances, 1e-9
            )
        freedoms = self._freedoms * wanted.shape[1]
        evidence = _evidence(between, freedoms)
        along = _log_mean(np.array([evidence, _evidence(trend, wanted.shape[1])]))
        return np.where(self._variances > 0, along, evidence), np.maximum(between - freedoms, 0)

    def run_on_pairs(self, wanted: np.ndarray, alone: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for each column's product with another, given their evidence `alone`."""
        columns = len(alone)
        partners = np.argsort(-alone, kind="stable")[: max(2, MAX_PAIRS // columns)]
        bins = self._bins
        places = np.arange(len(self._counts), dtype=np.float64)
        places -= np.repeat(self._by_column(self._counts * places) / len(bins.codes), self._sizes)
        spreads = np.sqrt(self._by_column(self._counts * places**2) / len(bins.codes))
        # Sums of whole numbers have the same bits however a BLAS shares them out.
        scores = np.rint(WHOLE * places / np.repeat(spreads + 1e-9, self._sizes))[bins.codes]
        statistics = np.zeros((len(partners), columns))
        for own in np.rint(WHOLE * wanted).T:
            statistics += ((scores[:, partners].T * own) @ scores / WHOLE**3) ** 2 / len(own)
        statistics[np.arange(len(partners)), partners] = 0
        each = _evidence(statistics.ravel(), wanted.shape[1]).reshape(statistics.shape)
        # A column that matters alone is the likelier partner.
        priors = _chances(alone)[partners]
        evidence = np.logaddexp.reduce(each + np.log(priors / priors.sum())[:, None])
        return evidence, np.maximum(statistics.max(0) - 2 * np.log(columns), 0)

    def means(self, place: int, values: np.ndarray) -> np.ndarray:
        """For each row, the shrunken mean of the values in its bin of that column."""
        codes = self._bins.codes[:, place]
        sums = np.array([np.bincount(codes, own)[codes] for own in values.T])
        return (sums / (self._counts[codes] + RIDGE)).T


def _evidence(statistics: np.ndarray, freedoms: np.ndarray | int) -> np.ndarray:
    """The log Bayes factor of chi-squared statistics, which an effect would stretch."""
    stretches = 1 + EFFECTS[:, None] / np.maximum(freedoms, 1)
    return _log_mean((statistics * (1 - 1 / stretches) - freedoms * np.log(stretches)) / 2)


def _log_mean(logs: np.ndarray) -> np.ndarray:
    return np.asarray(np.logaddexp.reduce(logs) - np.log(len(logs)))


def _chances(evidence: np.ndarray) -> np.ndarray:
    """Posterior probabilities, with the prior share of columns that matter found by EM."""
    factors = np.exp(evidence.clip(-50, 50))
    share = 0.5
    for _ in range(PRIOR_STEPS):
        chances = share * factors / (share * factors + 1 - share)
        share = (chances.sum() + 1) / (len(chances) + 2)
    return np.asarray(chances)
