"""A table's run: the block loop, the members that join it, intervals, and any backtest."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.data.splits import table_share
from mptrain.errors import InputError
from mptrain.inference.scored import Scored, score_samples
from mptrain.inference.summary import Optimism
from mptrain.net.blend import is_blend, networks_of
from mptrain.net.model import Model, write_model
from mptrain.runs.folder import RunFolder
from mptrain.runtime.spill import release_memory
from mptrain.settings.schema import seconds_of
from mptrain.settings.settings import Settings
from mptrain.tasks.supervised.fit import SupervisedFit
from mptrain.tasks.table.calibration import TemperatureScaling, calibration_optimism
from mptrain.tasks.table.conformal import calibrate_intervals, drift_share
from mptrain.tasks.table.disagreement import ensemble_savings
from mptrain.tasks.table.head import is_calibrated
from mptrain.tasks.table.members.outcome import Blend
from mptrain.tasks.table.options import TableOptions
from mptrain.training.candidate import Calibration
from mptrain.training.cross_validation import CrossValidation, as_new
from mptrain.training.head import Head
from mptrain.training.inputs import Inputs
from mptrain.training.loop import Loop
from mptrain.training.run import Result, Run
from mptrain.training.validation import Validation, out_of_fold

if TYPE_CHECKING:
    from mptrain.tasks.table.members.blending import Blender

# Of a run's part of --max-time, the networks may take so much. The other members get the rest.
NETWORKS_SHARE = 0.6
# Of a long table, so many of the latest rows are scored, since their features are held in memory.
MAX_LONG_BACKTEST_ROWS = 2**17

log = logging.getLogger("mptrain")


class TableFit(SupervisedFit):
    def __init__(self, run: Run, head: Head) -> None:
        super().__init__(run, head)
        # The blend that the validation score is of. In a dated table, that is the backtest's.
        self.blend: Blend | None = None
        self.backtest: Validation | None = None
        self.families: Result = {}  # The score and the weight of each kind of member.

    @property
    def _is_bagged(self) -> bool:
        table = self.head.preprocessing.table
        return bool(table and table.bagged)

    @property
    def _needs_backtest(self) -> bool:
        """A bagged model learns its latest rows, so a second run without them is scored."""
        return self._is_bagged and self.inputs.train.any_splitter().times is not None

    def _has_members(self, networks: Model) -> bool:
        """Whether others join those networks. Their weights need rows that are never learnt."""
        settings = self.run.settings
        table = self.head.preprocessing.table
        losses = list(networks.graph.loss_layers.values())
        is_ensemble = len(losses) == 1 and losses[0].scored(training=True) > 0
        is_held = self._is_bagged or settings.data.val_split or self.inputs.train.subset is None
        is_asked = settings.group(TableOptions).families and table and table.features
        return bool(is_asked and is_ensemble and is_held and self.inputs.val)

    @property
    def _budget(self) -> float:
        """The seconds of --max-time for one run: the main one, the backtest, or one of --folds."""
        settings = self.run.settings
        runs = (2 if self._needs_backtest else 1) + (settings.data.folds or 0)
        return (
            seconds_of(settings.stopping.max_time) / runs if settings.stopping.max_time else np.inf
        )

    def _make_loop(self, model: Model, stack: ExitStack) -> Loop:
        loop = super()._make_loop(model, stack)
        if self._has_members(model):
            loop.max_seconds = NETWORKS_SHARE * self._budget
        return loop

    def _blender(self, networks: Model, train: Dataset, seconds: float) -> "Blender":
        """What adds members to networks that have taken so many seconds."""
        from mptrain.tasks.table.members.blending import Blender

        if train.in_runs:
            release_memory()
        left = self._budget - min(seconds, NETWORKS_SHARE * self._budget)
        return Blender(self.run, networks, train, time.perf_counter() + left)

    def calibration(self, model: Model) -> Calibration | None:
        val = self.inputs.val
        if val and model.target_is_labels and is_calibrated(model.graph):
            return TemperatureScaling(model, val, self.run.ranks)
        return None

    def train_apart(self, inputs: Inputs, settings: Settings | None = None) -> Model:
        networks, blend = self._blended_apart(inputs, inputs.val, settings)
        return blend.model if blend else networks

    def _blended_apart(
        self, inputs: Inputs, held_out: Dataset | None, settings: Settings | None = None
    ) -> tuple[Model, Blend | None]:
        """The networks of one more run, and their blend, whose weights suit `held_out`."""
        began = time.perf_counter()
        networks = super().train_apart(inputs, settings)
        if not (held_out and self._has_members(networks)):
            return networks, None
        blender = self._blender(networks, inputs.train, time.perf_counter() - began)
        return networks, blender.weighed_on(held_out)

    def finished(self, best: Model, loop: Loop, folder: RunFolder, stopped: str) -> Model:
        """The best block's networks, with the members that earn a weight beside them."""
        # A resumed run may find the blend that it had ended with.
        networks = networks_of(best)
        if not networks:
            raise InputError(f"cannot resume: the run has lost its {folder.networks.name}")
        if self.run.is_flattered:
            return networks
        seconds = loop.clock()
        if self.inputs.train.in_runs:
            release_memory()
        if self._needs_backtest:
            self._run_backtest()
        val = self.inputs.val
        if not (val and self._has_members(networks)) or stopped == "pruned":
            return networks
        blender = self._blender(networks, self.inputs.train, seconds)
        if self.backtest:
            model = blender.weighed_as(self.blend) if self.blend else networks
        else:
            self.blend = blender.weighed_on(val)
            model = self.blend.model if self.blend else networks
        if not networks_of(model):
            write_model(folder.networks, networks)
        return model

    def _run_backtest(self) -> None:
        """Scores the latest rows by a run without them. They also give the members' weights."""
        whole = self.inputs.train
        seed = self.run.settings.data.split_seed
        latest = whole.any_splitter().held_out(table_share(len(whole)), seed)
        if not latest.any():  # The model of --init-from has learnt them.
            return
        train = replace(whole, subset=np.flatnonzero(~latest))
        scored = np.flatnonzero(latest)
        if whole.in_runs:
            scored = scored[spread(len(scored), MAX_LONG_BACKTEST_ROWS)]
        inputs = Inputs(train, out_of_fold(train), replace(whole, subset=scored))
        assert inputs.test
        networks, self.blend = self._blended_apart(
            inputs._replace(test=None), as_new(inputs.test, train)
        )
        model = self.blend.model if self.blend else networks
        self.backtest = CrossValidation(self.run, [inputs], [model]).validation()

    def validation(self, loop: Loop, best: Model) -> Validation | None:
        if self._needs_backtest:
            validation = self.backtest
        elif is_blend(best):
            validation = self._blend_validation(loop, best)
        else:
            validation = self._networks_validation(loop, best)
        if validation and self.blend:
            self.families = self.blend.facts(validation.scored)
            log.info(self.blend.description(validation.scored))
            optimism = self.blend.with_own(validation.optimism, validation.scored)
            return validation._replace(optimism=optimism)
        return validation

    def _networks_validation(self, loop: Loop, networks: Model) -> Validation | None:
        """Allows for calibrating on these rows, and for members that stand in for the ensemble."""
        validation = super().validation(loop, networks)
        if not validation:
            return None
        [(model, val)], scored, optimism = validation
        loss = optimism.loss + calibration_optimism(model, val, scored)
        optimism = optimism._replace(loss=loss)
        if self._is_bagged:
            savings = ensemble_savings(loop.stepper.engine, model, val, scored)
            optimism = optimism._replace(savings=savings, is_crossed=True)
        return validation._replace(optimism=optimism)

    def _blend_validation(self, loop: Loop, model: Model) -> Validation:
        """The blend's results, with the networks' own optimism."""
        val = self.inputs.val
        assert val
        networks = networks_of(model)
        alone = networks and self._networks_validation(loop, networks)
        with closing(self.run.inference_engine(model)) as engine:
            scored = score_samples(engine, model, val, self.run.pool, learnt=self.inputs.train)
        optimism = alone.optimism if alone else Optimism(is_crossed=self._is_bagged)
        return Validation([(model, val)], scored, optimism)

    def scores(self, loop: Loop, folder: RunFolder, stopped: str) -> Result:
        scores = super().scores(loop, folder, stopped)
        return scores | self.families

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
