"""The sections of the page of an online model: on data if there is any, or else from its file."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from mptrain.api.predictor import report
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.raw import listed
from mptrain.errors import InputError
from mptrain.inference.mistakes import largest_errors, wrong_classes
from mptrain.inference.requests import Request
from mptrain.inference.session import InferenceSession
from mptrain.report.behaviour import MAX_MISTAKES
from mptrain.report.page import Html, chart, section, table, tag
from mptrain.report.scores import Quality, number
from mptrain.report.sections import PURPOSES
from mptrain.tasks.online import facts, plots
from mptrain.tasks.online.history import loss_name
from mptrain.tasks.online.samples import plotted_sample, reader_of
from mptrain.tasks.online.task import task_of

CAPTIONS = {
    "confusion": "The examples by their true class and the model's answer. The diagonal is right.",
    "roc": "The share of a class that is found, against the false alarms that it costs.",
    "precision-recall": "How often an alarm is right, against the share that is found.",
    "calibration": "Whether the probabilities come true. On the dashed line they do.",
    "residuals": "True values beside predictions. On the dashed line they agree.",
}
IMPORTANCE = (
    "How much worse the model gets when one %s is shuffled among the examples. "
    "The longer the bar, the more it relies on that."
)
PROGRESS = (
    "The loss on each example just before the model learned from it, "
    "which shows how it would have done on new data at that point."
)
FACTS = {
    "input": "Reads",
    "examples": "Examples learned",
    "flags": "Flags",
    "slots": "Slots in its table",
    "parameters": "Weights in use",
}


def of_model(
    session: InferenceSession, path: Path, data: str | None, read_options: ReadOptions
) -> list[Html]:
    model = session.model
    task = task_of(model)
    task.check_use("report")
    reader = reader_of(model)
    purpose = PURPOSES[task.target_kind].format(reader.noun)
    origin = f"The model {purpose}. Its task is: {task.describe(model.preprocessing)}."
    curve = _chart(lambda: plots.progress({path.name: reader.sparse}), PROGRESS)
    return [
        tag("p", origin, style="small"),
        *(_on_data(session, data, read_options) if data else _from_history(session)),
        *section("How training went", [curve]),
        *section("What the model is", _description(session)),
    ]


def _chart(draw: Callable[[], Figure | None], caption: str) -> Html:
    """A chart, or nothing if this model or this data cannot give it."""

    def figure() -> Figure:
        if (drawn := draw()) is None:
            raise InputError("there is nothing to draw")
        return drawn

    try:
        return chart(figure, caption)
    except InputError:
        return Html()


def _quality(session: InferenceSession, scores: dict[str, Any], samples: str) -> list[Html]:
    result = {f"test_{key}": value for key, value in scores.items()}
    return Quality(session.model, task_of(session.model), result, samples).quality()


def _on_data(session: InferenceSession, path: str, read_options: ReadOptions) -> list[Html]:
    model = session.model
    task = task_of(model)
    noun = reader_of(model).noun
    scores = report(session, Request(path, read_options))
    if model.verdict and model.threshold is not None:
        scores |= scores["per_class"][str(model.classes[model.verdict.sought])] | {
            "samples": scores["samples"]
        }
    data = plotted_sample(path, model, read_options)
    method = (
        f"The model was scored on the {scores['samples']:,} {noun} of {path}. "
        "If it has learned from those, the scores are better than new data will give."
    )
    if len(data) < data.total:
        method += f" The charts are of {len(data):,} of them, chosen at random."

    def draw(kind: str) -> Figure:
        task.check_plot(kind, model)
        return task.plot(kind, session, data, [])

    charts = [_chart(functools.partial(draw, kind), text) for kind, text in CAPTIONS.items()]
    find = wrong_classes if model.classes else largest_errors
    worst = [
        [name, *(line.partition(": ")[2] for line in lines)]
        for name, *lines in find(session, data).captions[:MAX_MISTAKES]
    ]
    mistakes = [tag("h3", "The worst mistakes"), table(["Which", "Label", "Model"], worst)]
    part = "column" if model.preprocessing.columns else "namespace"
    return [
        *_quality(session, scores, f"the {noun} of {Path(path).name}"),
        *section("How that was measured", [tag("p", method)]),
        *section("Where it goes wrong", [*charts, *(mistakes if worst else ())]),
        *section("What it relies on", [_chart(lambda: draw("importance"), IMPORTANCE % part)]),
    ]


def _from_history(session: InferenceSession) -> list[Html]:
    model = session.model
    reader = reader_of(model)
    history = reader.sparse.history
    more = "With --data, this page has intervals, mistakes and what the model relies on."
    if not history or history.progressive_loss is None:
        text = f"That is not known: the file keeps no scores of the run that made it. {more}"
        return section("How good it is", [tag("p", text, style="note")])
    method = (
        f"Each of the {history.examples:,} {reader.noun} was predicted before it was learned. "
        "The first predictions came from a model that knew little, so new data of the same kind "
        "tends to do a little better."
    )
    loss = history.progressive_loss
    if history.held_out_losses:
        method = f"Some {reader.noun} were held out of training. The scores are of the best pass."
        loss = min(history.held_out_losses)
    samples = f"{reader.noun} that it had not learnt"
    if scores := facts.stored_scores(session):
        quality = _quality(session, scores, samples)
    else:
        name = loss_name(reader.sparse.hyperparameters)
        words = f"On {samples}, the model's {name} was "
        quality = section(
            "How good it is", [tag("p", words, tag("strong", number(loss)), ".", style="lead")]
        )
    charts = [
        _chart(functools.partial(plots.stored, kind, model), CAPTIONS[kind])
        for kind in plots.STORED_PLOTS
    ]
    return [
        *quality,
        *section("How that was measured", [tag("p", method), tag("p", more, style="small")]),
        *section("Where it goes wrong", charts),
    ]


def _description(session: InferenceSession) -> list[Html]:
    model = session.model
    known = facts.of_weights(reader_of(model).sparse)
    rows = [
        (title, f"{value:,}" if isinstance(value, int) else value)
        for key, title in FACTS.items()
        if (value := known.get(key))
    ]
    rows += [("Classes", listed(map(str, model.classes), str))] if model.classes else []
    parts = [table((), rows)]
    if columns := [(column.name, column.kind) for column in model.preprocessing.columns]:
        parts += [tag("h3", "Columns that the model uses"), table(["Column", "Read as"], columns)]
    return parts
