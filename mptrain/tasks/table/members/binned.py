"""A table's rows in bins, for the trees of each fold."""

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.tables.features.spec import RichFeatures
from mptrain.net.layers.base import Layer
from mptrain.net.layers.embedding import Embedding
from mptrain.net.layers.join import Concat, Slice
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES
from mptrain.tasks.table.members import bins
from mptrain.tasks.table.members.bins import Binning, Groups
from mptrain.tasks.table.members.categories import MAX_MEANS, CategoryMeans
from mptrain.tasks.table.members.rows import Rows, Wiring

# The bins' edges are measured on up to so many rows, and so many values.
MAX_MEASURED_ROWS = 2**14
MAX_MEASURED_VALUES = 2**22
# A split on the date sends all later rows one way, so it must gain far more than any other.
DATE_PREFERENCE = 0.1


def row_bytes(features: RichFeatures, units: int, folds: int) -> int:
    """About how much memory a row takes while trees grow."""
    means = len(features.layout.ids) * (min(units, MAX_MEANS) + 1)
    own = round_up(means + LANES - 1, LANES) if means else 0
    return len(bins.sources(features)) + 4 * means + folds * (own + 4 * units + 4)


class Binned:
    """The bins of all rows. The folds share most groups, but each has its categories' means."""

    def __init__(self, rows: Rows, folds: int, most_bins: int, seed: int) -> None:
        self.padded = round_up(len(rows), LANES)
        self._rows = rows
        self._means = CategoryMeans(rows, folds, seed) if rows.features.layout.ids else None
        columns, sources = _measured(rows, most_bins)
        means = len(self._means.places(0)) if self._means else 0
        groups = ceil_div(len(columns) + means, LANES)
        shared = len(columns) // LANES if means else groups
        own = groups - shared
        self.bins = np.zeros((shared + folds * own, self.padded, LANES), np.uint8)
        read = [feature for source in sources for feature in source]
        ends = np.cumsum([len(source) for source in sources])
        for chunk_rows, chunk in rows.chunks(read):
            parts = np.split(chunk, ends[:-1])
            bins.fill(self.bins, chunk_rows, map(Binning.bins_of, columns, parts))
        self.groups = [] if self._means else [Groups(columns)] * folds
        self.bins_at = []
        for fold in range(folds):
            first = shared + fold * own
            numbers = np.array([*range(shared), *range(first, first + own)], np.int64)
            self.bins_at.append(numbers * self.bins[0].size)
            if self._means:
                self.bins[first] = self.bins[shared]
                added = self._add_means(fold, most_bins, self.bins[first:], len(columns) % LANES)
                self.groups.append(Groups(columns + added))

    def _add_means(self, fold: int, most_bins: int, out: np.ndarray, first: int) -> list[Binning]:
        assert self._means
        values = self._means.learn(fold)
        places = self._rows.features.width + self._means.places(fold)
        step = ceil_div(len(self._rows), MAX_MEASURED_ROWS)
        added = [
            bins.ordered(place, own[::step], most_bins)
            for place, own in zip(places, values, strict=True)
        ]
        binned = map(Binning.bins_of, added, values[:, None])
        bins.fill(out, slice(len(self._rows)), binned, first)
        return added

    def input_layers(self, wiring: Wiring) -> tuple[dict[str, Layer], dict[str, np.ndarray]]:
        """The layers, if any, that add the categories' means to the features; and their tensors."""
        if not self._means:
            return {}, {}
        span = self._rows.features.layout.ids
        count, units = self._means.table.shape
        ids, means, joined = (f"{wiring.name}_{part}" for part in ("ids", "means", "input"))
        layers: dict[str, Layer] = {
            ids: Slice(start=span.start, stop=span.stop, inputs=(wiring.features,)),
            means: Embedding(count=count, units=units, lr_scale=0.0, inputs=(ids,)),
            joined: Concat(inputs=(wiring.features, means)),
        }
        return layers, {f"{means}.weight": self._means.table[:, None]}


def _is_a_date(values: np.ndarray) -> bool:
    """Whether values that are in the order of time only ever rise, or only ever fall."""
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _measured(rows: Rows, most_bins: int) -> tuple[list[Binning], list[range]]:
    """The columns, with those of like sizes together, and the features that each is made of."""
    sources = bins.sources(rows.features)
    numbers = [source.start for source in sources if len(source) == 1]
    most = min(MAX_MEASURED_ROWS, MAX_MEASURED_VALUES // max(1, len(numbers)))
    values = dict(zip(numbers, rows.read(numbers, most), strict=True))
    columns = [
        bins.categorical(source)
        if len(source) > 1
        else bins.ordered(source.start, values[source.start], most_bins)
        for source in sources
    ]
    if rows.splitter.times is not None:
        by_time = np.argsort(rows.splitter.times[spread(len(rows), most)], kind="stable")
        for place, source in enumerate(sources):
            if len(source) == 1 and _is_a_date(values[source.start][by_time]):
                columns[place] = columns[place]._replace(preference=DATE_PREFERENCE)
    order = sorted(range(len(columns)), key=lambda place: columns[place].size)
    return [columns[place] for place in order], [sources[place] for place in order]
