"""Says in plain words how good a run's model is, and how that was measured."""

import math
from typing import Any

from mptrain.audit.stored import StoredRun
from mptrain.inference.trivial import is_judged_by_loss
from mptrain.net.model import Model
from mptrain.report.page import Html, section, table, tag
from mptrain.tasks.base import Task

MEANINGS = {
    "loss": ("Loss", "what training minimises; lower is better"),
    "auc": ("AUC", "how often a {case} scores above another; 0.5 is chance, 1 is perfect"),
    "average_precision": ("Average precision", "the precision, averaged over all thresholds"),
    "precision": ("Precision", "where the model sees a {case}, how often it is right"),
    "recall": ("Recall", "how often a {case} is found"),
    "false_alarms": ("False alarms", "how often a good one is called an anomaly"),
    "f1": ("F1", "precision and recall in one number; 1 is perfect"),
}
SHARES = ("precision", "recall", "false_alarms")
PARTS = {"test": "test data", "val": "held-out data"}


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def noun(run: StoredRun) -> str:
    """What the run's samples are, in the plural."""
    return _noun(run.model)


def _noun(model: Model) -> str:
    preprocessing = model.preprocessing
    if preprocessing.table:
        return "rows"
    if preprocessing.patches:
        return "patches"
    return "images" if preprocessing.kind_of("x") == "image" else "samples"


def _known(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


class Quality:
    """The scores in a `result`. `samples` says what they are of, such as "the rows of a.csv"."""

    def __init__(self, model: Model, task: Task, result: dict[str, Any], samples: str) -> None:
        self.model = model
        self.task = task
        self.result = result
        self.samples = samples
        self.is_rmse = task.reports_rmse(model)
        self.parts = [part for part in PARTS if _known(self.result.get(f"{part}_error"))]

    def text(self, key: str, measure: str = "error") -> str | None:
        value = self.result.get(key)
        if value is None or not _known(value):
            return None
        is_share = measure in SHARES or (measure == "error" and not self.is_rmse)
        return f"{value:.1%}" if is_share else number(value)

    def interval(self, part: str, measure: str) -> str | None:
        low, high = (self.text(f"{part}_{measure}_{end}", measure) for end in ("low", "high"))
        return f"{low} to {high}" if low and high else None

    def quality(self) -> list[Html]:
        if self.parts:
            part = self.parts[0]
            parts = [self._headline(part), self._beside_trivial(part), self._threshold()]
            return section("How good it is", [*parts, self._table()])
        text = "That is not known: the model was not scored on any data that it had not learnt."
        if learnt := self.text("train_error"):
            text += f" Its error of {learnt} on the training data says nothing about new data."
        return section("How good it is", [tag("p", text, style="note")])

    def _headline(self, part: str) -> Html:
        before, _, after = self.task.error_in_words(self.model).partition("{}")
        error = tag("strong", self.text(f"{part}_error"))
        words = [f"On {self.samples}, the model ", before, error, after, "."]
        if interval := self.interval(part, "error"):
            words.append(f" On more data of this kind, expect {interval} (a 95% interval).")
        return tag("p", *words, style="lead")

    def _beside_trivial(self, part: str) -> Html:
        trivial = self.text(f"{part}_trivial_error")
        if trivial is None:
            return Html()
        answer = "the average" if self.is_rmse else "the commonest answer"
        text = f"A trivial model, which always gives {answer}, has an error of {trivial}. "
        beats = self.result.get(f"{part}_beats_trivial")
        if beats is None:
            return tag("p", text)
        verdict = "This model is clearly better." if beats else "This model is not clearly better."
        if is_judged_by_loss(self.model) and (loss := self.text(f"{part}_trivial_loss", "loss")):
            text += (
                "Errors are not what this model aims at, so the two are compared by their loss: "
                f"{self.text(f'{part}_loss', 'loss')} against the trivial {loss}. "
            )
        return tag("p", text, tag("strong", verdict), style="" if beats else "note")

    def _threshold(self) -> Html:
        model = self.model
        threshold = self.task.facts(model).get("threshold")
        if threshold is None:
            return Html()
        text = f"It raises an alarm where a score is above {threshold:.3g}."
        if model.positive is not None:
            label = model.classes[model.positive]
            text = f"It answers “{label}” where that has a probability of {threshold:.1%} or more."
        part = self.parts[0]
        if recall := self.text(f"{part}_recall", "recall"):
            text += f" That finds {recall} of the true cases."
        if precision := self.text(f"{part}_precision", "precision"):
            text += f" Of its alarms, {precision} are right."
        if false_alarms := self.text(f"{part}_false_alarms", "false_alarms"):
            text += f" It raises one for {false_alarms} of the good {_noun(self.model)}."
            if recall is None:
                unknown = " No defect was among them, so how many defects it finds is not known."
                return tag("p", text, tag("strong", unknown), style="note")
        return tag("p", text)

    def _table(self) -> Html:
        error = "root mean square error" if self.is_rmse else "the share of wrong answers"
        rows = []
        model = self.model
        case = "true case" if model.positive is None else f"“{model.classes[model.positive]}”"
        for part in self.parts:
            for measure, (name, meaning) in ({"error": ("Error", error)} | MEANINGS).items():
                if value := self.text(f"{part}_{measure}", measure):
                    trivial = self.text(f"{part}_trivial_{measure}", measure)
                    interval = self.interval(part, measure)
                    title = f"{name}, {PARTS[part]}" if self.parts[1:] else name
                    rows.append([title, value, interval, trivial, meaning.format(case=case)])
        return tag(
            "div",
            table(["Score", "Model", "95% interval", "Trivial", "Meaning"], rows),
            style="scores",
        )


class Scores(Quality):
    """Those of a run, with how they were measured."""

    def __init__(self, run: StoredRun) -> None:
        result = run.result if run.is_finished else {}
        super().__init__(run.model, run.task, result, f"{noun(run)} that it has not learnt")
        self.run = run

    def method(self) -> list[Html]:
        lines = []
        if "test" in self.parts:
            lines.append("The test data was given apart, and played no part in making the model.")
        if "val" in self.parts:
            lines += self._validation()
        for part in PARTS:
            if count := self.result.get(f"{part}_overlap"):
                lines.append(
                    f"{count:,} {noun(self.run)} of --{part} are in the training data too, and "
                    "were left out of the score."
                )
        return section("How that was measured", [tag("p", line) for line in lines])

    def _validation(self) -> list[str]:
        run = self.run
        samples = noun(run)
        count = str(self.result.get("val_rows", "")).partition("-")[0]
        scored = f"{int(count):,} {samples}" if count.isdigit() else samples
        table = run.model.preprocessing.table
        is_split = bool(run.inputs and run.inputs.val) or bool(run.settings.data.val_split)
        if run.judges_val:
            how = (
                f"The model was scored on {scored} that were given apart, and has not learnt them."
            )
        elif self.result.get("split") == "time":
            how = (
                f"The latest {scored} were predicted by a model that had learnt only earlier ones."
            )
        elif table and table.bagged:
            how = (
                "The model is an ensemble, whose members each leave out a part of the rows. "
                f"The score is of {scored}, each predicted by members that had not learnt it."
            )
        elif not is_split and run.inputs:
            how = (
                f"By cross-validation: the {scored} were cut into parts, and each part was "
                "predicted by a model that had learnt only the others."
            )
        else:
            how = f"The score is of {scored} that were held out of the model that predicted them."
        if run.validated_model is not run.model:
            how += " The model that was kept was then trained again on all of the data."
        if reason := self.result.get("split_reason"):
            return [how] if run.judges_val else [how, f"What was held out: {reason}."]
        older = (
            "This run is from a version that gave no interval, and did not keep copies, groups or "
            "dates apart by itself, so its score may flatter."
        )
        return [how, older]
