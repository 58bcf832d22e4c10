"""The block loop on a table: with calibration, intervals, cross-validation and a baseline."""

from mptrain.engines.engine import State
from mptrain.net.model import Model, read_model, write_model
from mptrain.runs.folder import RunFolder
from mptrain.runtime.ranks import OneRank
from mptrain.settings.settings import Settings
from mptrain.tasks.table.baseline import trivial_metrics
from mptrain.tasks.table.calibration import TemperatureScaling
from mptrain.tasks.table.conformal import calibrate_intervals
from mptrain.tasks.table.cross_validation import cross_validate, plan_folds
from mptrain.tasks.table.head import is_calibrated
from mptrain.training.candidate import Calibration
from mptrain.training.fit import BlockFit
from mptrain.training.inputs import Inputs
from mptrain.training.loop import Loop
from mptrain.training.run import Hooks, Result, Run


class TableFit(BlockFit):
    def untrained(self) -> Model:
        model = super().untrained()
        self.folds = plan_folds(self.run.settings.data, self.run.settings.table, self.run.inputs)
        return model

    def calibration(self, model: Model) -> Calibration | None:
        val = self.inputs.val
        if val and model.target_is_labels and is_calibrated(model.graph):
            return TemperatureScaling(model, val, self.run.ranks)
        return None

    def conclude(self, loop: Loop, stopped: str) -> Result:
        if stopped != "signal":
            self._store_intervals(loop)
        result = super().conclude(loop, stopped)
        tested = self.inputs.test if stopped != "signal" else None
        for part, data in (("val", self.inputs.val), ("test", tested)):
            for name, score in trivial_metrics(loop.model, data).items():
                if score is not None:
                    result[f"{part}_trivial_{name}"] = score
        if stopped != "signal" and self.folds:
            scores = cross_validate(self.run, self.folds, self._fit_fold)
            result |= {"stopped": "signal"} if scores is None else scores
            result["seconds"] = round(loop.clock(), 3)
        return result

    def _store_intervals(self, loop: Loop) -> None:
        model = loop.model
        regresses = not model.classes and model.graph.main_loss.reports_rmse
        if not (regresses and self.inputs.val and model.target and model.target.array == "y"):
            return
        assert self.run.folder
        best = read_model(self.run.folder.best)
        loop.stepper.engine.set_state(State(best.tensors))
        best.intervals = calibrate_intervals(loop.stepper.engine, best, self.inputs.val)
        write_model(self.run.folder.best, best)

    def _fit_fold(self, settings: Settings, inputs: Inputs) -> bool:
        """Whether the run on a fold's rows has come to its end."""
        hooks = Hooks(self.run.hooks.interrupted, on_progress=self.run.hooks.on_progress)
        run = Run(settings, inputs, self.run.pool, hooks, OneRank(), RunFolder(settings))
        return TableFit(run, self.head).fit()["stopped"] != "signal"
