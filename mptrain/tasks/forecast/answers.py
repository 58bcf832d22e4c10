"""What a trained model of series does for `predict`, `eval` and `plot`."""

import logging
from typing import TYPE_CHECKING, Any

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns, Request
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.tasks.forecast.model.forecaster import forecast
from mptrain.tasks.forecast.reading import more
from mptrain.tasks.forecast.reading.dataset import SeriesData
from mptrain.tasks.forecast.reading.future import panel_of
from mptrain.tasks.forecast.reading.history import History
from mptrain.tasks.forecast.reading.layout import history_of, layout_of
from mptrain.tasks.forecast.showing import rows, scores, words

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("mptrain")


def read(source: Source, model: Model, options: ReadOptions) -> SeriesData:
    """The rows of a source alone, or else those that the model keeps."""
    layout = layout_of(model.preprocessing)
    kept = history_of(model)
    if source is None:
        return SeriesData.of(layout, kept)
    return SeriesData.of(layout, more.read_more(source, layout, kept, options), kept)


def _latest(data: SeriesData) -> History:
    """The series that are to be forecast."""
    history = data.history
    if data.kept is not None:
        history = more.updated(history, data.kept, data.layout)
    if line := words.early_ends(history, data.layout):
        log.info(line)
    return history


def _outcome(data: SeriesData) -> more.Outcome:
    if data.kept is None:
        raise InputError("--data must give what came true")
    return more.outcome(data.history, data.kept, data.layout)


def predicted(session: InferenceSession, request: Request) -> tuple[PredictionBatch, Columns]:
    data = read(request.source, session.model, request.read_options)
    history = _latest(data)
    panel = panel_of(history, data.layout)
    return rows.written(history, data.layout, forecast(session, panel, request.interval))


def evaluated(session: InferenceSession, request: Request) -> dict[str, Any]:
    data = read(request.source, session.model, request.read_options)
    return scores.evaluated(session, _outcome(data))


def drawn(
    session: InferenceSession, data: SeriesData, names: list[str], is_scored: bool
) -> "Figure":
    from mptrain.tasks.forecast.showing.charts import draw

    if is_scored:
        history, panel, truth = _outcome(data)
        return draw(session, history, data.layout, scores.unplanned(panel), names, truth)
    history = _latest(data)
    return draw(session, history, data.layout, panel_of(history, data.layout), names)
