"""Turns the weights in training into the model that is validated, previewed and saved."""

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Engine, Samples, State
from mptrain.engines.factory import engine_options, make_engine
from mptrain.net.model import Model
from mptrain.runtime.pool import WorkerPool
from mptrain.tasks.table.calibration import logit_factor
from mptrain.training.averaging import Tensors
from mptrain.training.head import CALIBRATE, is_calibrated
from mptrain.training.stepper import Stepper

MAX_CALIBRATION_SAMPLES = 4096


class Candidate:
    """Where the weights are averaged or calibrated, a second engine holds the result."""

    def __init__(
        self, stepper: Stepper, model: Model, val: Dataset | None, pool: WorkerPool
    ) -> None:
        self._stepper = stepper
        self._model = model
        self._calibration: dict[str, np.ndarray] | None = None
        if val and model.target_is_labels and is_calibrated(model.graph):
            self._calibration = val.take(val.representatives(MAX_CALIBRATION_SAMPLES))
        self._engine: Engine | None = None
        if stepper.average or self._calibration:
            self._engine = make_engine(engine_options(stepper.settings), model.graph, None, pool)

    @property
    def engine(self) -> Engine:
        return self._engine or self._stepper.engine

    def update(self, tensors: Tensors, step: int) -> Tensors:
        """From the weights in training to those that `engine` then has."""
        if not self._engine:
            return tensors
        if self._stepper.average:
            tensors = self._stepper.average.joined_by(tensors, step)
        self._engine.set_state(State(tensors))
        if self._calibration:
            weight = f"{CALIBRATE}.weight"
            factor = self._logit_factor(self._calibration)
            tensors = tensors | {weight: tensors[weight] * np.float32(factor)}
            self._engine.set_state(State(tensors))
        return tensors

    def _logit_factor(self, arrays: dict[str, np.ndarray]) -> float:
        (source,) = self._model.graph.layers[CALIBRATE].inputs
        samples = Samples(arrays, np.arange(len(arrays["y"])))
        logits = self.engine.infer(samples, [source], scored=False).outputs[source][:, 0, 0]
        table = self._model.preprocessing.table
        factor = logit_factor(logits, arrays["y"], bagged=bool(table and table.bagged))
        # Ranks on different processors round differently, and must agree.
        return self._stepper.ranks.first(factor)

    def close(self) -> None:
        if self._engine:
            self._engine.close()
