"""The block loop of a classifier or a regression. A model of two classes gets its threshold."""

import csv
import logging
from dataclasses import replace

import numpy as np

from mptrain.errors import InputError, RunError
from mptrain.inference.metrics import decisions
from mptrain.inference.scored import Scored, joined
from mptrain.net.model import Model, read_model, write_model
from mptrain.net.verdict import Verdict
from mptrain.runs.folder import RunFolder
from mptrain.runs.held_out import read_validation, write_held_out
from mptrain.tasks.supervised import thresholds
from mptrain.tasks.supervised.evaluation import describe_threshold
from mptrain.tasks.supervised.thresholds import Aim, HeldOut
from mptrain.training.cross_validation import write_predictions
from mptrain.training.fit import BlockFit, named
from mptrain.training.loop import Loop
from mptrain.training.run import Result
from mptrain.training.validation import Validation

log = logging.getLogger("mptrain")


class SupervisedFit(BlockFit):
    # What the stored threshold was chosen for, once there is one.
    aim: Aim | None = None
    # Why --recall or --precision could not be met.
    unmet: str | None = None

    def fit(self) -> Result:
        """Fails if the recall or the precision that was asked for is not met. The model is kept."""
        result = super().fit()
        if cause := result.get("unmet"):
            raise RunError(
                f"{cause}. The model in {self.run.settings.output.out} decides as by default; "
                "--resume takes another aim without training again"
            )
        return result

    def untrained(self) -> Model:
        model = super().untrained()
        settings = self.run.settings.data
        if settings.recall or settings.precision:
            key = "--recall" if settings.recall else "--precision"
            if not _gives_verdicts(model):
                raise InputError(f"{key} needs a classifier of two classes")
            if not (self.run.inputs.val or settings.folds):
                raise InputError(
                    f"{key} needs held-out samples: give --val, --val-split or --folds"
                )
        return model

    def scores(self, loop: Loop, folder: RunFolder, stopped: str) -> Result:
        scores = super().scores(loop, folder, stopped)
        is_rare = thresholds.rare_class(self.run.inputs.train) is not None
        if is_rare and not (self.inputs.val or self.folds or self.run.settings.data.likeliest):
            log.info("one class is rare: with --val-split or --folds, it would get a threshold")
        return scores | self._verdict_facts()

    def complete(self, kept: Model, validation: Validation) -> Result:
        scored = validation.scored
        if not _gives_verdicts(self.learner) or scored.predictions is None:
            return super().complete(kept, validation)
        kept.verdict = self._verdict(scored)
        self.learner = replace(self.learner, verdict=kept.verdict)
        self.judge([scored])
        return super().complete(kept, validation) | self._rates(scored)

    def judge(self, parts: list[Scored]) -> None:
        if not self.learner.verdict:
            return
        whole = joined(parts)
        assert whole.predictions is not None
        chosen = whole.predictions.argmax(1)
        if self.aim:
            chosen = thresholds.cross_fitted(whole, self.aim)
        errors = (chosen != whole.targets).astype(np.float32)
        ends = np.cumsum([len(part) for part in parts])
        for part, own in zip(parts, np.split(errors, ends[:-1]), strict=True):
            part.errors = own

    def test_scores(self, kept: Model, scored: Scored) -> Result:
        if kept.threshold is not None and scored.predictions is not None:
            chosen = decisions(scored.predictions, kept.positive, kept.threshold)
            scored.errors = (chosen != scored.targets).astype(np.float32)
        return super().test_scores(kept, scored) | self._rates(scored)

    def revised(self, result: Result, loop: Loop, folder: RunFolder) -> Result | None:
        """Chooses the threshold anew from the stored held-out predictions."""
        stored = read_validation(folder.path)
        if not stored or (self.folds and not folder.out_of_fold.exists()):
            return None
        crossed = self._stored_folds(folder)
        kept = read_model(folder.best)
        scored, optimism = stored
        validation = Validation([], scored, optimism)
        result = {key: value for key, value in result.items() if key != "unmet"}
        result |= named("val", SupervisedFit.complete(self, kept, validation))
        result |= self.tested(loop, kept)
        # Without a result, a run that is killed from here on is scored afresh.
        folder.result.unlink()
        if crossed:
            self.judge(crossed)
            errors = [part.metrics.error for part in crossed]
            result["cv_error"] = float(np.mean(errors))
            result["cv_error_std"] = float(np.std(errors, ddof=1))
            write_predictions(folder.out_of_fold, crossed, kept)
        write_model(folder.best, kept)
        write_held_out(folder.held_out, scored, optimism)
        return result | self._verdict_facts()

    def _stored_folds(self, folder: RunFolder) -> list[Scored]:
        """Each fold's predictions, as the run has written them. Their losses are not known."""
        if not self.folds:
            return []
        with open(folder.out_of_fold, encoding="utf-8", errors="surrogateescape") as file:
            _, *rows = csv.reader(file)
        parts = []
        for number, fold in enumerate(self.folds, 1):
            test = fold.test
            assert test
            own = [row for row in rows if row[1:2] == [str(number)]]
            if len(own) != len(test):
                raise InputError(f"{folder.out_of_fold} has been changed: remove it")
            ids = test.ids(np.arange(len(test)))
            scored = Scored(
                rows=test.any_splitter().rows[ids],
                units=test.units(),
                errors=np.zeros(len(test), np.float32),
                losses=np.zeros(len(test), np.float32),
                is_rmse=False,
                weights=test.sample_weights,
                predictions=np.array([row[4:6] for row in own], np.float32),
                targets=np.asarray(test.arrays["y"])[ids],
                names=[test.files[row] for row in ids] if test.files else None,
            )
            parts.append(scored)
        return parts

    def _verdict(self, scored: Scored) -> Verdict | None:
        """The curve, with a threshold if one is asked for or serves. It sets `aim`."""
        settings = self.run.settings.data
        positive = self.learner.positive
        assert positive is not None
        rare = thresholds.rare_class(self.run.inputs.train)
        is_asked = bool(settings.recall or settings.precision)
        is_named = is_asked and settings.positive is not None
        usual = Aim(positive, positive if rare is None or is_named else rare)
        wants_f1 = rare is not None and not settings.likeliest
        held = HeldOut.of(scored, positive)
        if not held.has_both_classes:
            if is_asked:
                self.unmet = "the held-out samples lack a class, so no threshold can be chosen"
            elif wants_f1:
                log.warning("the held-out samples lack a class, so the likeliest one is predicted")
            return None
        if is_asked:
            aim = usual._replace(recall=settings.recall, precision=settings.precision)
            try:
                return self._adopted(held, aim)
            except InputError as error:
                self.unmet = str(error)
        if wants_f1 and held.ranks_better_than_chance(positive):
            assert rare is not None
            return self._adopted(held, Aim(positive, rare))
        if wants_f1:
            log.info("the model ranks the classes no better than chance: it gives the likeliest")
        return thresholds.curve_of(held, usual)

    def _adopted(self, held: HeldOut, aim: Aim) -> Verdict:
        verdict = thresholds.with_threshold(held, aim)
        self.aim = aim
        goal = "the best F1"
        if not aim.is_f1:
            goal = (
                f"a recall of {aim.recall:g}" if aim.recall else f"a precision of {aim.precision:g}"
            )
        assert verdict.threshold is not None
        rule = describe_threshold(self.learner, verdict.threshold)
        log.info(f"{rule}, for {goal} of {self.learner.classes[aim.sought]!r} on held-out samples")
        return verdict

    def _rates(self, scored: Scored) -> Result:
        verdict = self.learner.verdict
        return thresholds.precision_and_recall(scored, verdict.sought) if verdict else {}

    def _verdict_facts(self) -> Result:
        verdict = self.learner.verdict
        failure = {"unmet": self.unmet} if self.unmet else {}
        if not verdict:
            return failure
        return failure | {
            "threshold": verdict.threshold,
            "positive_class": self.learner.classes[verdict.positive],
            "sought_class": self.learner.classes[verdict.sought],
        }


def _gives_verdicts(model: Model) -> bool:
    """Whether its output is the probabilities of two classes, of which one is to be chosen."""
    is_binary = len(model.classes) == 2 and model.target_is_labels and model.positive is not None
    return is_binary and model.link == "softmax" and model.graph.main_loss.accepted_ranks == 1
