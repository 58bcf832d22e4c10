"""Trains a network in blocks, scores it on samples that it has not learnt, and keeps it."""

import logging
import math
from contextlib import ExitStack, closing
from dataclasses import replace

from mptrain.engines.engine import State
from mptrain.inference.scored import Scored, score_samples
from mptrain.inference.summary import summarize
from mptrain.net.model import Model, read_model, write_model
from mptrain.runs.folder import RunFolder
from mptrain.runs.held_out import write_held_out
from mptrain.training.cross_validation import CrossValidation, write_predictions
from mptrain.training.head import Tensors
from mptrain.training.inputs import Inputs
from mptrain.training.loop import Loop
from mptrain.training.run import Result
from mptrain.training.trainer import Trainer, loop_result
from mptrain.training.validation import Validation, split_facts

log = logging.getLogger("mptrain")


class BlockFit(Trainer):
    """A task's usual fit. A subclass may calibrate, draw or score otherwise."""

    def finished(self, best: Model, loop: Loop, folder: RunFolder, stopped: str) -> Model:
        """The model that is scored and kept, from the best block's. It may have more layers."""
        return best

    def validation(self, loop: Loop, best: Model) -> Validation | None:
        """The results of the best block's model on the validation data, if there is any."""
        val = self.inputs.val
        if not (val and loop.selection and loop.progress.best):
            return None
        loop.stepper.engine.set_state(State(best.tensors))
        engine = loop.stepper.engine
        scored = score_samples(engine, loop.model, val, self.run.pool, learnt=self.inputs.train)
        optimism = loop.selection.optimism(loop.progress.choices, loop.progress.best)
        return Validation([(self._learner(best), val)], scored, optimism)

    def complete(self, kept: Model, validation: Validation) -> Result:
        """The validation scores. It may give the kept model what is fitted to those results."""
        return summarize(validation.scored, self.learner, validation.optimism)

    def test_scores(self, kept: Model, scored: Scored) -> Result:
        """The scores on the test data, from the kept model's results there."""
        return summarize(scored, self.learner)

    def judge(self, parts: list[Scored]) -> None:
        """Gives held-out samples the errors of the kept model's way to decide, after `complete`."""

    def scores(self, loop: Loop, folder: RunFolder, stopped: str) -> Result:
        """Scores the run, and writes the model that is kept."""
        if not (self.inputs.val or self.inputs.test or self.folds):
            return {}
        stored = read_model(folder.best)
        best = self.finished(stored, loop, folder, stopped)
        is_fair = not self.run.is_flattered
        validation = self.validation(loop, best) if is_fair else None
        # The blocks' own figures stand only if `validation` bears them out.
        scores: Result = dict.fromkeys(key for key in loop_result(loop, stopped) if "val_" in key)
        crossed = None
        if self.folds and is_fair:
            crossed = CrossValidation(self.run, self.folds, self.train_folds(self.folds))
        if crossed:
            validation = validation or crossed.validation()
        refitted = self._refitted(loop, stopped)
        kept = replace(best, tensors=best.tensors | (refitted or {}))
        if refitted:
            whole = replace(self.run.inputs.train, subset=None)
            kept.learnt = self.run.record_after(whole, kept.graph)
        if validation:
            own = self.complete(kept, validation) | {"rows": validation.scored.digest}
            scores = named("val", own) | split_facts(self.run.inputs)
            write_held_out(folder.held_out, validation.scored, validation.optimism)
        if crossed:
            self.judge(crossed.each)
            write_predictions(folder.out_of_fold, crossed.each, kept)
            scores |= crossed.scores()
        if refitted:
            write_model(folder.validated, best)
        fitted = ("graph", "preprocessing", "intervals", "verdict")
        if refitted or any(getattr(kept, part) != getattr(stored, part) for part in fitted):
            write_model(folder.best, kept)
        return scores | self.tested(loop, kept)

    def tested(self, loop: Loop, kept: Model) -> Result:
        """What the result gains from the test data, if there is any."""
        test = self.inputs.test
        if not test:
            return {}
        crops = self.run.settings.data.test_crops
        with ExitStack() as stack:
            model, engine = loop.model, loop.stepper.engine
            if kept.graph.output == model.graph.output:
                engine.set_state(State(kept.tensors))
            else:
                model, engine = kept, stack.enter_context(closing(self.run.inference_engine(kept)))
            scored = score_samples(engine, model, test, self.run.pool, crops, self.inputs.train)
        if not math.isfinite(scored.metrics.loss):
            log.warning("the test loss is NaN or infinite: check the data's scale")
        return named("test", self.test_scores(kept, scored))

    def _refitted(self, loop: Loop, stopped: str) -> Tensors | None:
        """The tensors after as many epochs as were best, on the rows held out unasked as well."""
        train = self.inputs.train
        best = loop.progress.best
        is_unasked = train.subset is not None and self.run.settings.data.val_split is None
        if not (is_unasked and best and best.block) or stopped == "pruned":
            return None
        whole = replace(train, subset=None)
        log.info(f"training again on all {len(whole):,} samples, for {best.epoch:.4g} epochs")
        rules = dict.fromkeys(("blocks", "patience", "max_time", "stop_error", "first_block"))
        block_size = math.ceil((loop.stopping.block_size or 1) * len(whole) / len(train))
        settings = self.run.settings.replace(
            **rules, epochs=best.epoch, block_size=block_size, metric="loss"
        )
        return self.train_apart(Inputs(whole), settings).tensors

    def _learner(self, whole: Model) -> Model:
        """The part of a stored model that the loop trains."""
        names = self.learner.graph.tensors
        return replace(self.learner, tensors={name: whole.tensors[name] for name in names})


def named(part: str, scores: Result) -> Result:
    """The scores under their keys in a result. Its own `beats_trivial` is the last part's."""
    verdict = {key: scores[key] for key in ("beats_trivial",) if key in scores}
    return {f"{part}_{name}": score for name, score in scores.items()} | verdict
