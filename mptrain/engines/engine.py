"""All that the block loop knows of an engine."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from mptrain.net.optimizer import Optimizer
from mptrain.net.rng import CENTRE, EvalCrop


@dataclass(frozen=True)
class TrainConfig:
    """How an engine trains. An update follows the mean loss of up to `accumulate` minibatches."""

    optimizer: Optimizer = field(default_factory=Optimizer)
    batch_size: int = 1
    accumulate: int = 1
    seed: int = 0
    # A sample whose loss is under this adds no gradient, though it still counts in the mean. An
    # update with no other samples is left out whole: no momentum, no decay, no count.
    skip_below: float | None = None
    samples: float = math.inf  # About how many the run will train on. A short one gets few workers.


class Samples(NamedTuple):
    """The samples `arrays[name][rows]`, in that order.

    Arrays are uint8 or float32 with a data layer's shape after the first axis, or int32 class
    numbers. Those made by `segment.new_array` are used in place and may be refilled between
    calls. Others are copied, once for as long as they live, so they must not change.
    """

    arrays: Mapping[str, np.ndarray]
    rows: np.ndarray


class UpdatePlan(NamedTuple):
    """How samples are cut into updates. An engine cuts each update into minibatches."""

    counts: np.ndarray  # Samples in each update, at most batch_size · accumulate.
    rates: np.ndarray  # The learning rate of each update.
    position: int = 0  # The first sample's position in the run, for random draws.
    momentum: float | None = None  # Replaces the optimiser's, but not a layer's own.
    # For an `AveragingEngine`: how far the average moves to the weights after each update.
    averaging: np.ndarray | None = None


class Scores(NamedTuple):
    """The network's loss and its main loss's error, in float32, for each sample done."""

    losses: np.ndarray
    errors: np.ndarray


class Inference(NamedTuple):
    scores: Scores  # Empty unless they were asked for and the network has a loss.
    outputs: dict[str, np.ndarray]  # Float32 N×H×W×C, as the layers give them: no softmax added.


@dataclass
class State:
    """Copies of all that training changes, as float32 in PyTorch's layouts."""

    tensors: dict[str, np.ndarray]  # Every one of `Graph.tensors`.
    slots: dict[str, np.ndarray] = field(default_factory=dict)  # TENSOR.SLOT; absent means zero.
    updates: int = 0


# Told the scores so far, about ten times a second; returns True to stop after a whole update.
ProgressCallback = Callable[[Scores], bool]


class Engine(Protocol):
    """Trains a network and runs it forward. It is made from a `Graph` and a `TrainConfig`.

    Call `set_state` before anything else. Cutting the samples into several calls, between updates,
    changes no bit of the result.
    """

    def train(
        self, samples: Samples, plan: UpdatePlan, on_progress: ProgressCallback | None = None
    ) -> Scores:
        """Train on the samples, and return each one's scores from before its own update.

        There are fewer scores than samples if `on_progress` asked to stop, or soon after a loss
        that is not finite.
        """

    def infer(
        self,
        samples: Samples,
        outputs: Sequence[str] = (),
        scored: bool = True,
        eval_crop: EvalCrop = CENTRE,
        on_progress: ProgressCallback | None = None,
    ) -> Inference:
        """Run forward as in evaluation. Unless `scored`, only the arrays that `outputs` depend on
        are needed. If `on_progress` asks to stop, the result may cover only the first samples."""

    def get_state(self, slots: bool = True) -> State: ...

    def set_state(self, state: State) -> None: ...

    def close(self) -> None:
        """Free what the engine made. A pool that it was given is left running."""


@runtime_checkable
class AveragingEngine(Protocol):
    """An engine that keeps a moving average of its tensors, as a plan's `averaging` says."""

    def get_average(self) -> dict[str, np.ndarray]: ...

    def set_average(self, tensors: dict[str, np.ndarray]) -> None:
        """Set the average. A tensor that is absent is zero."""
