"""Explains a table model by changing its columns' values, before any feature is made of them."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.tables.columns import Column
from mptrain.data.tables.raw import folded, listed
from mptrain.data.tables.read import Features
from mptrain.engines.engine import Samples
from mptrain.errors import InputError
from mptrain.inference import scoring
from mptrain.inference.batches import check_finite
from mptrain.inference.measures import weights_of
from mptrain.inference.metrics import class_scores
from mptrain.inference.session import InferenceSession, flat
from mptrain.net.model import Model
from mptrain.net.rng import CENTRE

REPEATS = 5
MAX_ROWS = 5000
# Each row is compared with so many others. A second walk takes the columns in reverse order.
BACKGROUND_ROWS = 32
MAX_CHANGED_CELLS = 2**22  # In one call of the network.
DEPENDENCE_ROWS = 500
DEPENDENCE_POINTS = 25
MAX_CATEGORIES_SHOWN = 12
EPOCH = datetime.datetime(1970, 1, 1)

Values = list[np.ndarray]  # For each of the model's columns, a value for each row.
Predict = Callable[[Values], np.ndarray]


class Rows(NamedTuple):
    values: Values
    targets: np.ndarray | None
    weights: np.ndarray | None

    @property
    def size(self) -> int:
        return len(self.values[0])


class Importance(NamedTuple):
    """By how much a shuffled column raises the `measure`. The most important is first."""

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
    table = model.preprocessing.table
    assert table and table.target
    return [column.name for column in getattr(table, "targets", [table.target])]


def find_column(model: Model, name: str) -> int:
    return _find([column.name for column in columns_of(model)], name, "column")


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
    return Rows(values, targets, None if weights is None else weights[places])


@contextmanager
def predicting(session: InferenceSession) -> Iterator[Predict]:
    """One engine for many calls, which have about so many samples in all."""
    model = session.model
    table = model.preprocessing.table
    assert table is not None
    with session.engine() as (engine, pool):

        def predict(values: Values) -> np.ndarray:
            data = Dataset({"x": Features(table, values)}, model.preprocessing)
            loads = scoring.output_prefetcher(model, data, pool).in_order()
            parts = [scoring.predictions(engine, model, Samples(*load), [CENTRE]) for load in loads]
            predictions = flat(np.concatenate(parts))
            check_finite(predictions, "prediction", None, 0)
            return predictions

        yield predict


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
    names = [column.name for column in columns_of(model)]
    if rows.size < 2:
        raise InputError("importance is measured by shuffling rows, so it needs at least 2")
    random = np.random.default_rng(seed)
    rises = np.empty((repeats, len(names)))
    with predicting(session) as predict:
        unshuffled = _score(model, predict(rows.values), rows)
        for repeat in range(repeats):
            order = random.permutation(rows.size)
            for index in range(len(names)):
                shuffled = list(rows.values)
                shuffled[index] = shuffled[index][order]
                rises[repeat, index] = _score(model, predict(shuffled), rows) - unshuffled
    means = rises.mean(0)
    falling = np.argsort(-means, kind="stable")
    measure = "log loss" if model.classes else "RMSE"
    columns = [names[index] for index in falling]
    return Importance(measure, unshuffled, columns, means[falling], rises.std(0)[falling])


def typical_rows(predict: Predict, rows: Rows, output: int | None) -> Values:
    """A few rows at even quantiles of the prediction, which stand for all better than a draw."""
    predictions = predict(rows.values)
    if output is None:
        order = np.lexsort((predictions.max(1), predictions.argmax(1)))
    else:
        order = np.argsort(predictions[:, output], kind="stable")
    count = min(rows.size, BACKGROUND_ROWS)
    chosen = order[(2 * np.arange(count) + 1) * rows.size // (2 * count)]
    return [own[chosen] for own in rows.values]


def effects(
    predict: Predict, values: Values, background: Values, outputs: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Rows × columns of sampled Shapley values, for each row's own one of the `outputs`.

    A walk starts at a background row, and takes on the row's values one column at a time, in a
    random order. Each column is credited with the step that it causes. All rows take the same
    walks, so a row's effects do not depend on the other rows.
    """
    random = np.random.default_rng(seed)
    width = len(values)
    count = len(outputs)
    totals = np.zeros((count, width))
    starts = len(background[0])
    for start in range(starts):
        forward = random.permutation(width)
        for turns in (forward, width - 1 - forward):
            # After step s, the columns whose turn is below s have the row's values.
            walked = []
            for own, others, turn in zip(values, background, turns, strict=True):
                steps = np.empty((width + 1, count), own.dtype)
                steps[: turn + 1] = others[start]
                steps[turn + 1 :] = own
                walked.append(steps.ravel())
            predictions = predict(walked).reshape(width + 1, count, -1)
            path = predictions[:, np.arange(count), outputs].astype(np.float64)
            totals += np.diff(path, axis=0)[turns].T
    return totals / (2 * starts)


def row_blocks(rows: Rows) -> Iterator[slice]:
    """Few enough rows for the walks of `effects`."""
    width = len(rows.values)
    step = max(1, MAX_CHANGED_CELLS // (width * (width + 1)))
    return (slice(start, start + step) for start in range(0, rows.size, step))


def dependence(session: InferenceSession, rows: Rows, indexes: Sequence[int]) -> list[Dependence]:
    """The mean prediction when a column has one value in all rows, for a grid of values."""
    columns = columns_of(session.model)
    found = []
    with predicting(session) as predict:
        for index in indexes:
            grid = _grid(columns[index], rows.values[index])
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
