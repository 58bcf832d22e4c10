"""Turns the weights in training into the model that is validated, previewed and saved."""

from collections.abc import Callable

from mptrain.engines.engine import Engine, State
from mptrain.net.model import Model
from mptrain.training.averaging import Tensors
from mptrain.training.run import Run
from mptrain.training.stepper import Stepper

# Given an engine that has these tensors, returns them with any that it has fitted to the outputs.
Calibration = Callable[[Engine, Tensors], Tensors]


class Candidate:
    """The weights after averaging and calibration. If there is either, a second engine has them."""

    def __init__(
        self, run: Run, stepper: Stepper, model: Model, calibration: Calibration | None
    ) -> None:
        self._stepper = stepper
        self._calibration = calibration
        self._engine = run.inference_engine(model) if stepper.average or calibration else None

    @property
    def engine(self) -> Engine:
        return self._engine or self._stepper.engine

    def update(self, tensors: Tensors, step: int) -> Tensors:
        """The weights that `engine` has from now on, given those in training."""
        if not self._engine:
            return tensors
        if self._stepper.average:
            tensors = self._stepper.average.joined_by(tensors, step)
        self._engine.set_state(State(tensors))
        if self._calibration:
            tensors = self._calibration(self._engine, tensors)
            self._engine.set_state(State(tensors))
        return tensors

    def close(self) -> None:
        if self._engine:
            self._engine.close()
