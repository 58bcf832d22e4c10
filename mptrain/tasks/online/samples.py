"""Rows for plots and explanations, drawn from data of any length in one pass."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.own_reading import OwnReading
from mptrain.data.paths import Source
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.columns import Column
from mptrain.errors import InputError
from mptrain.net.model import Model
from mptrain.tasks.online.reader import Chunk, CodedCells, OnlineReader
from mptrain.tasks.table.explanation import MAX_ROWS, Rows, TableRows, Values
from mptrain.tasks.table.shapley import MAX_BLOCK_ROWS

MAX_PLOTTED_ROWS = 2**20
MAX_PLOTTED_VALUES = 2**22
# The cells, or the outputs, of the rows that are scored at a time.
MAX_BATCH_CELLS = 2**18

log = logging.getLogger("mptrain")


def reader_of(model: Model) -> OnlineReader:
    assert isinstance(model.preprocessing, OwnReading)
    reader = model.preprocessing.reader
    assert isinstance(reader, OnlineReader)
    return reader


class Reservoir:
    """Gives each row a random key, and keeps the arrays of so many rows with the lowest."""

    def __init__(self, most: int, seed: int) -> None:
        self.offered = 0
        self._most = most
        self._random = np.random.default_rng(seed)
        self._limit = 1.0
        self._keys: list[np.ndarray] = []
        self._parts: list[dict[str, np.ndarray]] = []

    def offer(self, rows: np.ndarray) -> np.ndarray:
        """Return those of the rows that may be kept. `add` must then get their arrays."""
        self.offered += len(rows)
        keys = self._random.random(len(rows))
        places = np.flatnonzero(keys < self._limit)
        places = places[self._lowest(keys[places])]
        self._keys.append(keys[places])
        return rows[places]

    def add(self, **arrays: np.ndarray) -> None:
        self._parts.append(arrays)
        if sum(map(len, self._keys)) > 1.5 * self._most:
            self.kept()

    def kept(self) -> dict[str, np.ndarray]:
        """Return the sample so far, in the order of the data."""
        keys = np.concatenate(self._keys)
        places = self._lowest(keys)
        names = self._parts[0]
        kept = {name: np.concatenate([own[name] for own in self._parts])[places] for name in names}
        self._keys = [keys[places]]
        self._parts = [kept]
        if len(places) == self._most:
            self._limit = float(keys[places].max())
        return kept

    def _lowest(self, keys: np.ndarray) -> np.ndarray:
        if len(keys) <= self._most:
            return np.arange(len(keys))
        return np.sort(np.argpartition(keys, self._most)[: self._most])


class CellPredict:
    """Gives predictions for rows whose cells have been exchanged, so crosses count in full."""

    def __init__(
        self, reader: OnlineReader, columns: Sequence[Column], read_options: ReadOptions
    ) -> None:
        self._reader = reader
        self._columns = columns
        self._options = read_options
        # For each column, the number of each cell that has been seen.
        self._codes: list[dict[Any, int]] = [
            defaultdict(itertools.count().__next__) for _ in columns
        ]
        self.owners = np.arange(len(columns))
        self.batch_rows = max(1, MAX_BATCH_CELLS // max(len(columns), len(reader.classes)))

    def __call__(self, values: Values) -> np.ndarray:
        return self.of_features(self.encode(values))

    def encode(self, values: Values) -> np.ndarray:
        """Rows × the cells' numbers. Other lines may lack the last namespaces."""
        features = np.empty((len(values[0]), len(self._columns)), np.int32)
        for place, codes in enumerate(self._codes):
            cells = values[place].tolist() if place < len(values) else [self._reader.blank]
            features[:, place] = list(map(codes.__getitem__, cells))
        return features

    def of_features(self, features: np.ndarray) -> np.ndarray:
        each = zip(self._codes, features.reshape(-1, features.shape[-1]).T, strict=True)
        cells = [CodedCells(list(distinct), codes) for distinct, codes in each]
        outputs = self._reader.outputs_of(self._columns, cells, self._options)
        return outputs.reshape(*features.shape[:-1], -1)


def _labelled(chunk: Chunk, rows: np.ndarray) -> dict[str, np.ndarray]:
    if chunk.targets is None:
        return {}
    weights = np.ones(len(rows)) if chunk.weights is None else chunk.weights[rows]
    return {"targets": chunk.targets[rows], "weights": weights}


def _counted(chunk: Chunk, rows: np.ndarray) -> np.ndarray:
    """Return the rows without those of weight 0."""
    return rows if chunk.weights is None else rows[chunk.weights[rows] > 0]


class OnlineRows(TableRows):
    """Holds only a sample, or one chunk."""

    def __init__(self, model: Model) -> None:
        self._reader = reader_of(model)

    def sample(self, source: Source, read_options: ReadOptions, most: int, seed: int) -> Rows:
        sample = Reservoir(most, seed)
        for chunk, rows, _ in self._reader.usable(source, read_options):
            self.offer(sample, chunk, rows)
        return self.rows(sample.kept(), read_options)

    def parts(self, source: Source, read_options: ReadOptions, like: Rows) -> Iterator[Rows]:
        for chunk, rows, _ in self._reader.usable(source, read_options):
            names = chunk.names(rows)
            contents = chunk.contents(rows)
            for start in range(0, len(rows), MAX_BLOCK_ROWS):
                block = slice(start, start + MAX_BLOCK_ROWS)
                found = self.rows({"contents": contents[block]}, read_options, like)
                yield found._replace(names=names and names[block])

    def spelt(self, column: Column, value: Any) -> str:
        return self._reader.spelt(value)

    def offer(self, sample: Reservoir, chunk: Chunk, rows: np.ndarray) -> None:
        rows = sample.offer(_counted(chunk, rows))
        sample.add(contents=chunk.contents(rows), **_labelled(chunk, rows))

    def rows(
        self, arrays: dict[str, np.ndarray], read_options: ReadOptions, like: Rows | None = None
    ) -> Rows:
        columns, values = self._reader.as_columns(arrays["contents"], like.columns if like else ())
        if not columns:
            raise InputError("these lines have no namespace, so there is nothing to explain")
        targets = arrays.get("targets")
        if targets is not None:
            targets = targets.astype(np.int32) if self._reader.classes else targets[:, None]
        predict = CellPredict(self._reader, columns, read_options)
        return Rows(values, targets, arrays.get("weights"), columns=columns, predict=predict)


class _Numbers(Sequence[str]):
    """What names rows that have no --id."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, place: Any) -> Any:
        return f"sample {self._rows[place] + 1}"


@dataclass
class Sample(Dataset):
    """Many rows' scores, and the arrays of fewer for `OnlineRows.rows`."""

    explained: dict[str, np.ndarray] | None = None
    read_options: ReadOptions | None = None
    total: int = 0  # The rows that it was drawn from.


def plotted_sample(source: Source, model: Model, read_options: ReadOptions) -> Sample:
    reader = reader_of(model)
    most = min(MAX_PLOTTED_ROWS, max(2, MAX_PLOTTED_VALUES // (len(model.classes) or 1)))
    many, few = Reservoir(most, 0), Reservoir(MAX_ROWS, 0)
    for chunk, rows, start in reader.usable(source, read_options):
        OnlineRows(model).offer(few, chunk, rows)
        rows = many.offer(_counted(chunk, rows))
        ids = {"names": np.array(chunk.names(rows), object)} if read_options.id_column else {}
        many.add(outputs=chunk.outputs[rows], rows=start + rows, **_labelled(chunk, rows), **ids)
    if many.offered > most:
        log.info(f"drawing {most:,} of the {many.offered:,} {reader.noun}, chosen at random")
    kept = many.kept()
    return Sample(
        reader.dataset(kept["outputs"], kept["targets"], model.preprocessing).arrays,
        model.preprocessing,
        kept["names"].tolist() if "names" in kept else _Numbers(kept["rows"]),
        weights=None if (kept["weights"] == 1).all() else kept["weights"],
        explained=few.kept(),
        read_options=read_options,
        total=many.offered,
    )
