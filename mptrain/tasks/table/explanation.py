"""Explains a table model by changing its columns' values, and watching its predictions."""

import datetime
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from mptrain.data.arrays.access import Array, take
from mptrain.data.dataset import Dataset
from mptrain.data.load import load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source, is_table
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.raw import folded, listed
from mptrain.data.tables.read import Features
from mptrain.engines.engine import Engine, Samples
from mptrain.errors import InputError
from mptrain.inference import scoring
from mptrain.inference.batches import check_finite
from mptrain.inference.measures import weights_of
from mptrain.inference.metrics import class_scores
from mptrain.inference.session import InferenceSession, flat
from mptrain.net.model import Model
from mptrain.net.rng import CENTRE
from mptrain.runtime.pool import WorkerPool
from mptrain.runtime.progress import ProgressBar

REPEATS = 5
MAX_ROWS = 5000
MAX_BATCH_VALUES = 2**22  # The features, or the outputs, of one call of the network.
DEPENDENCE_ROWS = 500
DEPENDENCE_POINTS = 25
MAX_CATEGORIES_SHOWN = 12
EPOCH = datetime.datetime(1970, 1, 1)

Values = list[np.ndarray]  # For each of the model's columns, a value for each row.


class Predicts(Protocol):
    """What explanations need of a `Predict`."""

    owners: np.ndarray
    batch_rows: int

    def __call__(self, values: Values) -> np.ndarray: ...

    def encode(self, values: Values) -> np.ndarray: ...

    def of_features(self, features: np.ndarray) -> np.ndarray: ...


class Rows(NamedTuple):
    values: Values
    targets: np.ndarray | None
    weights: np.ndarray | None
    folds: np.ndarray | None = None  # Of the rows that a bagged model was trained on.
    columns: Sequence[Column] = ()
    names: Sequence[str] | None = None  # The cells of --id.
    predict: Predicts | None = None  # If it is not the model's network that takes the values.

    @property
    def size(self) -> int:
        return len(self.values[0])


class Importance(NamedTuple):
    """The rise in the `measure` when each column is shuffled, with the largest first."""

    measure: str
    unshuffled: float
    columns: list[str]
    means: np.ndarray
    spreads: np.ndarray


class Dependence(NamedTuple):
    column: Column
    grid: np.ndarray
    means: np.ndarray  # Grid × outputs.
    values: np.ndarray  # Those that the rows have.


def columns_of(model: Model) -> tuple[Column, ...]:
    table = model.preprocessing.table
    if not (table and table.target):
        raise InputError("only a model that was trained on a table, with --target, is explained")
    return table.columns


def target_names(model: Model) -> list[str]:
    return [column.name for column in model.preprocessing.targets]


def find_column(rows: Rows, name: str) -> int:
    return _find([column.name for column in rows.columns], name, "column")


def find_target(model: Model, name: str | None) -> int:
    return 0 if name is None else _find(target_names(model), name, "target")


def _find(names: list[str], name: str, noun: str) -> int:
    for own in sorted(names, key=lambda own: own != name):
        if folded(own) == folded(name):
            return names.index(own)
    raise InputError(f"the model has no {noun} {name!r}: it has {listed(names)}")


def rows_of(data: Dataset, most: int | None = None, seed: int = 0) -> Rows:
    """All of a table's rows, or a random sample. Rows of weight 0 are in no sample."""
    features = data.arrays["x"]
    assert isinstance(features, Features)
    places = np.arange(len(data))
    weights = weights_of(data)
    if most and weights is not None:
        places = places[weights > 0]
    if most and len(places) > most:
        places = np.sort(np.random.default_rng(seed).choice(places, most, replace=False))
    ids = data.ids(places)
    targets = flat(np.asarray(data.arrays["y"])[ids]) if "y" in data.arrays else None
    values = [own[ids] for own in features._values]
    folds = None if features.folds is None else features.folds[ids]
    weights = None if weights is None else weights[places]
    return Rows(values, targets, weights, folds, data.preprocessing.columns)


class TableRows:
    """Reads the rows that a model is explained on."""

    def __init__(self, model: Model) -> None:
        columns_of(model)
        self._preprocessing = model.preprocessing
        self._read = functools.lru_cache(1)(self._read_anew)

    def sample(self, source: Source, read_options: ReadOptions, most: int, seed: int) -> Rows:
        return rows_of(self._read(source, read_options), most, seed)

    def parts(self, source: Source, read_options: ReadOptions, like: Rows) -> Iterator[Rows]:
        """All of them, with their names. Their columns begin with those that `like` has."""
        data = self._read(source, read_options)
        yield rows_of(data)._replace(names=data.files)

    def spelt(self, column: Column, value: Any) -> str:
        return spelt(column, value)

    def _read_anew(self, source: Source, read_options: ReadOptions) -> Dataset:
        if not is_table(source, expected=True):
            raise InputError(f"{source} is not a table, and explanations need one")
        return load_like(source, self._preprocessing, read_options)


class Predict:
    """Gives a model's predictions for columns' values, or for features that were made of them.

    Each feature depends on one column, so rows can exchange columns after they are encoded.
    """

    def __init__(self, model: Model, engine: Engine, pool: WorkerPool) -> None:
        assert model.preprocessing.table
        self._model = model
        self._table = model.preprocessing.table
        self._engine = engine
        self._pool = pool
        self.owners = _owners(self._table)  # For each feature, the place of its column.
        widest = max(self._table.width, model.graph.shapes[model.graph.output].size)
        self.batch_rows = max(1, MAX_BATCH_VALUES // widest)  # What suits one call.

    def __call__(self, values: Values) -> np.ndarray:
        return self._outputs(Features(self._table, values))

    def encode(self, values: Values) -> np.ndarray:
        """Rows × features."""
        return take(Features(self._table, values), np.arange(len(values[0])))[:, 0, 0]

    def of_features(self, features: np.ndarray) -> np.ndarray:
        """The predictions, with outputs in place of features on the last axis."""
        predictions = self._outputs(features.reshape(-1, 1, 1, features.shape[-1]))
        return predictions.reshape(*features.shape[:-1], -1)

    def _outputs(self, features: Array) -> np.ndarray:
        model = self._model
        data = Dataset({"x": features}, model.preprocessing)
        parts = [
            scoring.predictions(self._engine, model, Samples(*load), [CENTRE])
            for load in scoring.output_prefetcher(model, data, self._pool).in_order()
        ]
        predictions = flat(np.concatenate(parts))
        check_finite(predictions, "prediction", None, 0)
        return predictions


def _owners(table: Table) -> np.ndarray:
    if table.features:
        return table.features.owners
    return np.arange(len(table.columns)).repeat([column.width for column in table.columns])


@contextmanager
def predicting(session: InferenceSession, rows: Rows | None = None) -> Iterator[Predicts]:
    """Holds one engine for many calls, unless the rows need none."""
    if rows and rows.predict:
        yield rows.predict
        return
    with session.engine() as (engine, pool):
        yield Predict(session.model, engine, pool)


def _score(model: Model, predictions: np.ndarray, rows: Rows) -> float:
    assert rows.targets is not None
    if model.classes:
        losses = class_scores(predictions, rows.targets, 1).losses.astype(np.float64)
        return float(np.average(losses, weights=rows.weights))
    squares = np.square(predictions - rows.targets, dtype=np.float64).mean(1)
    return float(np.sqrt(np.average(squares, weights=rows.weights)))


def importance(
    session: InferenceSession, rows: Rows, repeats: int = REPEATS, seed: int = 0
) -> Importance:
    """Permutation importance. All columns get the same permutations, which steadies their order."""
    model = session.model
    names = [column.name for column in rows.columns]
    if rows.size < 2:
        raise InputError("importance is measured by shuffling rows, so it needs at least 2")
    random = np.random.default_rng(seed)
    rises = np.empty((repeats, len(names)))
    with predicting(session, rows) as predict, ProgressBar(" shuffles") as bar:
        features = predict.encode(rows.values)
        if rows.folds is not None:  # Each row is then predicted by members that left it out.
            features[:, -1] = rows.folds
        unshuffled = _score(model, predict.of_features(features), rows)
        step = max(1, predict.batch_rows // rows.size)
        for repeat in range(repeats):
            shuffled = features[random.permutation(rows.size)]
            if rows.folds is not None:
                shuffled[:, -1] = rows.folds
            for start in range(0, len(names), step):
                columns = np.arange(start, min(start + step, len(names)))
                is_shuffled = predict.owners == columns[:, None, None]
                each = predict.of_features(np.where(is_shuffled, shuffled, features))
                rises[repeat, columns] = [_score(model, own, rows) - unshuffled for own in each]
                bar.show(repeat * len(names) + start, rises.size)
    means = rises.mean(0)
    falling = np.argsort(-means, kind="stable")
    measure = "log loss" if model.classes else "RMSE"
    ranking = [names[index] for index in falling]
    return Importance(measure, unshuffled, ranking, means[falling], rises.std(0)[falling])


def dependence(session: InferenceSession, rows: Rows, indexes: Sequence[int]) -> list[Dependence]:
    """The mean prediction when a column has one value in all rows, for a grid of values."""
    columns = rows.columns
    found = []
    with predicting(session, rows) as predict:
        for index in indexes:
            grid = _grid(columns[index], rows.values[index])
            if rows.predict:  # It can only exchange the rows' cells.
                known = np.unique(rows.values[index])
                grid = np.unique(known[np.searchsorted(known, grid)])
            changed = [np.tile(own, len(grid)) for own in rows.values]
            changed[index] = np.repeat(grid, rows.size)
            predictions = predict(changed).reshape(len(grid), rows.size, -1)
            means = np.average(predictions.astype(np.float64), 1, rows.weights)
            found.append(Dependence(columns[index], grid, means, rows.values[index]))
    return found


def _grid(column: Column, values: np.ndarray) -> np.ndarray:
    """The commonest categories, or numbers that span all but the most extreme rows."""
    if values.dtype == object:
        raise InputError(f"{column.name!r} holds free text, which has no partial dependence")
    known = values[values >= 0] if column.categories else values[~np.isnan(values)]
    if not len(known):
        raise InputError(f"{column.name!r} has no known value in these rows")
    distinct, counts = np.unique(known, return_counts=True)
    if column.categories:
        return np.sort(distinct[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES_SHOWN]])
    if len(distinct) <= DEPENDENCE_POINTS:
        return distinct
    quantiles = np.quantile(known, np.linspace(0.01, 0.99, DEPENDENCE_POINTS), method="nearest")
    return np.union1d(quantiles, np.linspace(quantiles[0], quantiles[-1], DEPENDENCE_POINTS // 2))


def spelt(column: Column, value: float | str) -> str:
    """A value as the user would write it."""
    if isinstance(value, str):
        return value
    if np.isnan(value):
        return ""
    if column.categories:
        return column.categories[int(value)] if value >= 0 else "(unseen)"
    if column.kind == "date":
        moment = EPOCH + datetime.timedelta(seconds=round(value * 86_400))
        return moment.isoformat(" ").removesuffix(" 00:00:00")
    return f"{value:.15g}"
