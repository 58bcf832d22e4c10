"""The block loop on a table: with calibration and intervals, and a backtest if it has dates."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from mptrain.data.splits import table_share
from mptrain.inference.scored import Scored
from mptrain.net.model import Model
from mptrain.tasks.supervised.fit import SupervisedFit
from mptrain.tasks.table.calibration import TemperatureScaling, calibration_optimism
from mptrain.tasks.table.conformal import calibrate_intervals, drift_share
from mptrain.tasks.table.disagreement import ensemble_savings
from mptrain.tasks.table.head import is_calibrated
from mptrain.training.candidate import Calibration
from mptrain.training.cross_validation import CrossValidation
from mptrain.training.inputs import Inputs
from mptrain.training.loop import Loop
from mptrain.training.run import Result
from mptrain.training.validation import Validation, out_of_fold


class TableFit(SupervisedFit):
    def calibration(self, model: Model) -> Calibration | None:
        val = self.inputs.val
        if val and model.target_is_labels and is_calibrated(model.graph):
            return TemperatureScaling(model, val, self.run.ranks)
        return None

    def validation(self, loop: Loop, best: Model) -> Validation | None:
        """A bagged model has learnt its latest rows, so a second run without them is scored."""
        whole = self.inputs.train
        table = whole.preprocessing.table
        splitter = whole.any_splitter()
        if not (table and table.bagged and splitter.times is not None):
            validation = super().validation(loop, best)
            return validation and self._with_biases(validation, loop)
        latest = splitter.held_out(table_share(len(whole)), self.run.settings.data.split_seed)
        if not latest.any():  # The model of --init-from has learnt them.
            return None
        train = replace(whole, subset=np.flatnonzero(~latest))
        backtest = Inputs(train, out_of_fold(train), replace(whole, subset=np.flatnonzero(latest)))
        return CrossValidation(self.run, [backtest], self.train_apart).validation()

    def _with_biases(self, validation: Validation, loop: Loop) -> Validation:
        """Allows for calibrating on these rows, and for members that stand in for the ensemble."""
        [(model, val)], scored, optimism = validation
        loss = optimism.loss + calibration_optimism(model, val, scored)
        optimism = optimism._replace(loss=loss)
        table = val.preprocessing.table
        if table and table.bagged:
            savings = ensemble_savings(loop.stepper.engine, model, val, scored)
            optimism = optimism._replace(savings=savings, is_crossed=True)
        return validation._replace(optimism=optimism)

    def complete(self, kept: Model, validation: Validation) -> Result:
        regresses = not kept.classes and kept.graph.main_loss.reports_rmse
        if regresses and kept.target and kept.target.array == "y":
            model, data = validation.parts[-1]
            with closing(self.run.inference_engine(model)) as engine:
                kept.intervals = calibrate_intervals(engine, model, data)
        scores = super().complete(kept, validation)
        if regresses and validation.parts[-1][1].any_splitter().times is not None:
            scores |= _with_drift(scores, validation.scored)
        return scores


def _with_drift(scores: Result, scored: Scored) -> Result:
    """The ends of a backtest's error bars, which allow for the next period's own drift."""
    if scored.predictions is None or scored.targets is None:
        return {}
    residuals = (scored.predictions - scored.targets).astype(np.float64)
    factor = 1 + float(np.mean([drift_share(own, scored.units) for own in residuals.T]))
    # The error is a root of mean squares, and the loss a mean of them.
    powers = {"error_low": -1, "error_high": 1, "loss_low": -2, "loss_high": 2}
    return {key: scores[key] * factor**n for key, n in powers.items() if (scores.get(key) or 0) > 0}
