"""A forecasting run: train on the earlier values, backtest, and go on with all values."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace

import msgspec
import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.learnt import UNKNOWN, Learnt
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.model import Model, write_model
from mptrain.runs.folder import RunFolder
from mptrain.runtime.ranks import OneRank
from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.model.backtests import Findings, Plan, judge
from mptrain.tasks.forecast.model.blend import NETWORKS, Parts, independent_horizons, prior_weights
from mptrain.tasks.forecast.model.draws import Draws
from mptrain.tasks.forecast.model.effects import fit_effects, without_effects
from mptrain.tasks.forecast.model.forecaster import Forecaster, chunks, networks_on, parts_at
from mptrain.tasks.forecast.model.layout import Layout
from mptrain.tasks.forecast.model.recipe import LOSS, epoch_windows
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.plans import without_plans
from mptrain.training.head import Head, Tensors
from mptrain.training.inputs import Inputs
from mptrain.training.loop import Loop
from mptrain.training.run import Hooks, Interrupted, Result, Run
from mptrain.training.trainer import Trainer

# The length of the training on all values, as a share of that before the backtests.
FINAL_SHARE = 1.0

log = logging.getLogger("mptrain")


def fit(run: Run, panel: Panel, extras: dict[str, np.ndarray]) -> Result:
    """Fills the run's folder. The model keeps the `extras`, which are arrays of float32."""
    if panel.lengths.max() < 2:
        raise InputError("no series has two values: there is no history to learn from")
    return ForecastFit(run, panel, extras).fit()


class _WindowRun(Run):
    def record_after(self, data: Dataset, graph: Graph) -> Learnt:
        """Drawn windows are no samples that a later run could recognise."""
        return UNKNOWN


class ForecastFit(Trainer):
    """The block loop sees no value after the backtests' first origin.

    What follows it takes seconds, and depends only on the last checkpoint, so a run that is stopped
    there does it again.
    """

    def __init__(self, run: Run, panel: Panel, extras: dict[str, np.ndarray]) -> None:
        self.panel = panel
        self.extras = extras
        self.source = run.inputs.train
        self.plan = Plan.of(panel)
        cuts = self.plan.training_cuts(panel)
        prior = prior_weights(independent_horizons(panel, cuts))
        self.earlier = Forecaster(Layout.of(panel), fit_effects(panel, cuts), prior)
        data = self._windows(self.earlier, cuts, run.settings.optimizer.seed)
        own = _WindowRun(run.settings, Inputs(data), run.pool, run.hooks, run.ranks, run.folder)
        super().__init__(own, Head(data.preprocessing, LOSS))

    def _windows(self, forecaster: Forecaster, cuts: Cuts, seed: int) -> Dataset:
        """The data set of the windows in those histories."""
        histories = without_effects(self.panel, cuts, forecaster.effects).histories
        draws = Draws(histories, forecaster.layout, seed)
        arrays = draws.arrays(epoch_windows(self.panel, forecaster.layout))
        return Dataset(arrays, forecaster.stored_in(self.source.preprocessing), origin=self.source)

    def untrained(self) -> Model:
        return replace(super().untrained(), extras=self.extras)

    def _make_loop(self, model: Model, stack: ExitStack) -> Loop:
        loop = super()._make_loop(model, stack)
        loop.max_seconds /= 1 + FINAL_SHARE
        return loop

    def scores(self, loop: Loop, folder: RunFolder, stopped: str) -> Result:
        """Scores the backtests, and writes the model that has learnt their period too."""
        tensors = _last_tensors(loop)
        log.info(f"scoring on {self.plan.describe()}")
        has_plans = bool(self.panel.plans)
        findings = self._backtest(tensors, guesses_plans=has_plans)
        planned = self._backtest(tensors, guesses_plans=False) if has_plans else None
        cuts = Cuts.at_ends(self.panel)
        final = msgspec.structs.replace(
            self.earlier,
            effects=fit_effects(self.panel, cuts),
            weights=findings.weights,
            calibration=findings.calibration,
            planned_calibration=planned.calibration if planned else None,
        )
        data = self._windows(final, cuts, self.run.settings.optimizer.seed + 1)
        samples = round(FINAL_SHARE * loop.stepper.sampler.position(loop.progress.step))
        if samples and stopped != "pruned" and final.weights[NETWORKS]:
            log.info(f"training on {samples:,} more windows, with the latest values")
            tensors = self._trained_on(data, tensors, samples)
        kept = replace(self.learner, preprocessing=data.preprocessing, tensors=tensors)
        write_model(folder.best, kept)
        more = {"val_planned_mase": planned.scores["val_mase"]} if planned else {}
        return findings.scores | more

    def _backtest(self, tensors: Tensors, guesses_plans: bool) -> Findings:
        run = self.run
        model = replace(self.learner, tensors=tensors)
        parts = []
        with closing(run.inference_engine(model)) as engine:
            networks = networks_on(engine, model.graph)
            for _, cuts in chunks(self.panel, self.plan.cuts, self.earlier.layout):
                if run.hooks.interrupted():
                    raise Interrupted
                panel = without_plans(self.panel, cuts) if guesses_plans else self.panel
                own = Cuts.at_ends(panel) if guesses_plans else cuts
                parts.append(parts_at(panel, own, self.earlier, networks, run.pool.workers))
        return judge(self.panel, self.plan, Parts.joined(parts), self.earlier.weights)

    def _trained_on(self, data: Dataset, tensors: Tensors, samples: int) -> Tensors:
        """The tensors after so many more samples, along a schedule of their own."""
        outer = self.run
        settings = outer.settings.replace(
            epochs=samples / len(data), block_size=samples, blocks=None, max_time=None
        )
        hooks = Hooks(outer.hooks.interrupted, on_progress=outer.hooks.on_progress)
        run = Run(settings, Inputs(data), outer.pool, hooks, OneRank(), None, tensors)
        trainer = Trainer(run, self.head)
        with ExitStack() as stack:
            loop = trainer._make_loop(self.learner, stack)
            loop.restore(trainer._start(self.learner))
            if loop.run() == "signal":
                raise Interrupted
            return _last_tensors(loop)


def _last_tensors(loop: Loop) -> Tensors:
    """The weights at the loop's end. Blocks draw other windows, so their losses choose nothing."""
    tensors = loop.stepper.engine.get_state(slots=False).tensors
    return loop.candidate.update(tensors, loop.progress.step)
