"""The plots of an online model that differ from a table's: of its history, and of its cells."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.online.model.state import Model as SparseModel
from mptrain.plots import charts
from mptrain.tasks.online.history import loss_name, stored_predictions
from mptrain.tasks.online.rows import RowReader
from mptrain.tasks.online.samples import OnlineRows, Sample, reader_of
from mptrain.tasks.supervised.plots import of_probabilities
from mptrain.tasks.table import plots
from mptrain.tasks.table.explanation import Predicts, Rows, Values

# The plots that a model of two classes can give without data.
STORED_PLOTS = ("roc", "precision-recall", "calibration")


def progress(models: Mapping[str, SparseModel]) -> Figure:
    """The progressive loss of each model, by its name."""
    curves = {}
    for name, model in models.items():
        if not (model.history and model.history.curve):
            raise InputError(
                f"{name} keeps no curve of its loss, which only `mptrain online -d` stores: "
                "give --data and another --kind"
            )
        weights, sums = np.transpose(model.history.curve)
        curves[name] = charts.Progress(weights, sums, model.history.held_out_losses)
    losses = dict.fromkeys(loss_name(model.hyperparameters) for model in models.values())
    return charts.progress(curves, " or ".join(losses))


def stored(kind: str, model: Model) -> Figure | None:
    """One of STORED_PLOTS, from the model's history; None if it has none for that."""
    found = stored_predictions(model) if kind in STORED_PLOTS else None
    if found is None:
        return None
    figure = of_probabilities(kind, model, *found)
    figure.suptitle(f"{figure.get_suptitle()}, on examples that were not yet learned")
    return figure


def explaining(kind: str, session: InferenceSession, data: Dataset, names: list[str]) -> Figure:
    assert isinstance(data, Sample) and data.explained and data.read_options
    explained, read_options = data.explained, data.read_options

    def rows_of(most: int) -> Rows:
        count = len(explained["contents"])
        places = np.sort(np.random.default_rng(0).permutation(count)[:most])
        some = {name: own[places] for name, own in explained.items()}
        rows = OnlineRows(session.model).rows(some, read_options)
        return _as_values(rows, session.model, read_options) if kind == "dependence" else rows

    return plots.draw_rows(kind, session, rows_of, names)


class _ValuePredict:
    """Takes the values of `_as_values`. Each stands for the cell of the first row that has it."""

    def __init__(self, rows: Rows, values: Values) -> None:
        assert rows.predict
        self._predict: Predicts = rows.predict
        self._cells = rows.values
        self._known = [np.unique(own, return_index=True) for own in values]
        self.owners = rows.predict.owners
        self.batch_rows = rows.predict.batch_rows
        self.of_features = rows.predict.of_features

    def __call__(self, values: Values) -> np.ndarray:
        return self.of_features(self.encode(values))

    def encode(self, values: Values) -> np.ndarray:
        each = zip(values, self._cells, self._known, strict=True)
        return self._predict.encode(
            [cells[firsts[np.searchsorted(known, own)]] for own, cells, (known, firsts) in each]
        )


def _as_values(rows: Rows, model: Model, read_options: ReadOptions) -> Rows:
    """The rows with numbers, dates and categories' places, which have a grid, in place of cells."""
    reader = reader_of(model)
    assert isinstance(reader, RowReader)
    each = (reader.valued(place, cells, read_options) for place, cells in enumerate(rows.values))
    columns, values = zip(*each, strict=True)
    predict = _ValuePredict(rows, list(values))
    return rows._replace(values=list(values), columns=columns, predict=predict)
