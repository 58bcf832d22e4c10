"""The charts and the mistakes that show how a model behaves on samples that it has not learnt."""

from dataclasses import replace

import numpy as np

from mptrain.audit import photos
from mptrain.audit.findings import Audit
from mptrain.audit.stored import StoredRun
from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.inference.doubts import target_names
from mptrain.inference.metrics import decisions
from mptrain.inference.scored import Scored
from mptrain.net.model import Model
from mptrain.plots import charts, diagnostics, pictures
from mptrain.plots.records import Records
from mptrain.report.page import Html, chart, gallery, section, table, tag
from mptrain.report.scores import noun, number

MAX_MISTAKES = 12
# So that a page takes seconds: the samples that a network is run on, and the cells shuffled.
MAX_IMAGES = 200
MAX_SHUFFLED_CELLS = 20_000
MIN_SHUFFLED_ROWS = 50


def behaviour(audit: Audit) -> list[Html]:
    run = audit.run
    scored = run.scored or run.held_out
    has_values = scored and scored.predictions is not None and scored.targets is not None
    mistakes = _of_values(audit, scored) if scored and has_values else [_task_mistakes(run)]
    return [
        *section("Where it goes wrong", mistakes),
        *section("What it relies on", [_importance(run)]),
        *section("How training went", [_curves(run)]),
    ]


def _of_values(audit: Audit, scored: Scored) -> list[Html]:
    run = audit.run
    model = run.model
    made, true = scored.predictions, scored.targets
    assert made is not None and true is not None
    samples = f"held-out {noun(run)}"
    parts = []
    worst = np.argsort(-scored.losses, kind="stable")
    if model.target_is_labels:
        guesses = decisions(made, model.positive, run.task.facts(model).get("threshold"))
        caption = (
            f"The {samples} by their true class and the model's answer. The diagonal is right."
        )
        parts.append(chart(lambda: pictures.confusion(model.classes, true, guesses), caption))
        worst = worst[(guesses != true)[worst]][:MAX_MISTAKES]
        answers = [
            (model.classes[true[n]], f"{model.classes[guesses[n]]} ({made[n, guesses[n]]:.0%})")
            for n in worst
        ]
    elif model.preprocessing.label_names:
        worst = worst[scored.errors[worst] > 0][:MAX_MISTAKES]
        answers = [(_labels(model, true[n]), _labels(model, made[n])) for n in worst]
    elif not model.graph.has_loss:  # It gives a score, and raises an alarm above a threshold.
        if drawn := _task_mistakes(run):
            return [drawn]
        worst = np.argsort(-made[:, 0], kind="stable")
        worst = worst[scored.errors[worst] > 0][:MAX_MISTAKES]
        verdicts = [("good", "defective"), ("defective", "good")]
        answers = [verdicts[true[n]] for n in worst]
    elif made.shape == true.shape and run.task.target_kind != "none":
        names = target_names(model, true.shape[1])
        caption = f"True values beside predictions, for {samples}. On the dashed line they agree."
        parts.append(chart(lambda: diagnostics.residuals(names, made, true), caption))
        worst = np.argsort(-scored.errors, kind="stable")[:MAX_MISTAKES]
        answers = [(_numbers(true[n]), _numbers(made[n])) for n in worst]
    else:
        return [_task_mistakes(run)]
    if not answers:
        return [*parts, tag("p", f"It made no mistake on the {samples}.")]
    named = audit.named(scored, worst.tolist())
    lines = [[f"labelled: {label}", f"model: {answer}"] for label, answer in answers]
    tiles = photos.tiles(run.judged if run.has_its_data else None, named, lines)
    rows = [(own.name, *pair) for own, pair in zip(named, answers, strict=True)]
    has_all = len(tiles) == len(rows)
    shown = gallery(tiles) if has_all else table(["Which", "Label", "Model"], rows)
    return [*parts, tag("h3", f"The worst mistakes on {samples}"), shown]


def _labels(model: Model, chances: np.ndarray) -> str:
    names = model.preprocessing.label_names
    return "; ".join(names[place] for place in np.flatnonzero(chances >= 0.5)) or "none"


def _numbers(values: np.ndarray) -> str:
    return "; ".join(map(number, values[:4])) + "; …" * (len(values) > 4)


def _unlearnt(run: StoredRun, most: int) -> tuple[Model, Dataset, str] | None:
    """A model, at most so many samples that it has not learnt, and what those are."""
    if not (run.inputs and run.has_its_data):
        return None
    _, val, test = run.inputs
    data = test or val
    if data is None:
        return None
    which = f"{'test' if test else 'held-out'} {noun(run)}"
    if len(data) > most:
        which = f"{most:,} of the {which}"
        data = replace(data, subset=data.ids(spread(len(data), most)))
    return run.model if test else run.validated_model, data, which


def _task_chart(run: StoredRun, kind: str, most: int, caption: str) -> Html:
    """One of the task's plots, or nothing if it cannot be drawn. `caption` gets the samples."""
    found = _unlearnt(run, most)
    if found is None:
        return Html()
    model, data, which = found
    try:
        run.task.check_plot(kind, model)
        return chart(lambda: run.task.plot(kind, run.session(model), data, []), caption % which)
    except InputError:
        return Html()


def _task_mistakes(run: StoredRun) -> Html:
    return _task_chart(run, "mistakes", MAX_IMAGES, "The worst results on %s.")


def _importance(run: StoredRun) -> Html:
    table = run.model.preprocessing.table
    if not table:
        return Html()
    rows = MAX_SHUFFLED_CELLS // len(table.columns)
    if rows < MIN_SHUFFLED_ROWS:
        return tag("p", "With so many columns that takes long to measure: use mptrain explain.")
    caption = (
        "How much worse the model gets when one column is shuffled among %s. "
        "The longer the bar, the more it relies on that column."
    )
    return _task_chart(run, "importance", rows, caption)


def _curves(run: StoredRun) -> Html:
    try:
        records = Records(run.folder / "metrics.csv", "epoch")
    except (InputError, OSError):
        return Html()
    if len(records.numbers("epoch")) < 2:
        return Html()
    caption = "The error and the loss after each pass over the data (epoch)."
    if records.has("val_error"):
        caption += " Solid lines are of held-out data, and dashed lines of the data being learnt."
        caption += " The model is taken from where it did best on the held-out data."
    else:
        caption += " They are of the data being learnt, so they look better than the score above."
    return chart(lambda: charts.curves({"this run": records}), caption)
