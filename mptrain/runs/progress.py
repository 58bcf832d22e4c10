"""Where a run stands: with the engine's state, all that a checkpoint must hold."""

import math

from msgspec import Struct, field

from mptrain.inference.metrics import Metrics, RunningMetrics, Whole

# The metrics that rank a classifier's probabilities, by their fields in a Block.
RANKINGS = {"auc": "val_auc", "average-precision": "val_average_precision"}


class Block(Struct, kw_only=True):
    """A finished block: a row of `metrics.csv`."""

    block: Whole
    samples: Whole
    epoch: float
    train_error: float
    train_loss: float
    val_error: float | None = None
    val_loss: float | None = None
    # The lowest so far, on the validation data if there is some.
    best_error: float = math.inf
    best_loss: float = math.inf
    lr: float = 0.0
    compute_seconds: float = 0.0
    seconds: float = 0.0
    samples_per_second: float = 0.0
    best: bool = False
    saved: bool = False
    action: str = ""  # What strategies did after it.
    # Measured only if one of them is the run's metric.
    val_auc: float | None = None
    val_average_precision: float | None = None

    @property
    def metrics(self) -> Metrics:
        """What runs and blocks are compared by."""
        if self.val_error is None or self.val_loss is None:
            return Metrics(self.train_error, self.train_loss)
        return Metrics(self.val_error, self.val_loss)

    def rank(self, metric: str) -> tuple[float, ...]:
        """The key by which blocks are compared. Lower is better."""
        if metric in RANKINGS:
            return (1 - getattr(self, RANKINGS[metric]), self.metrics.loss)
        return (getattr(self.metrics, metric), *self.metrics)


class StrategyState(Struct):
    """What the strategies have decided, and remember."""

    rate_scale: float = 1.0
    momentum: float | None = None
    hybrid_left: Whole = 0
    restarts: Whole = 0

    previous: float | None = None  # The metric of the present weights.
    age: Whole = 0  # Blocks since they were drawn.
    mark: float | None = None  # The metric when it last fell by the restart margin.
    marked_at: Whole = 0


class Choice(Struct, array_like=True):
    """The best block without one part of the validation data, and its sums on that part."""

    block: Whole
    rank: tuple[float, float, float]  # On the other parts. Lower is better.
    error: float
    loss: float
    # The part's AUC and average precision, if one of them is the run's metric.
    rankings: tuple[float, float] | None = None


class Progress(Struct):
    block: Whole = 0  # The one under way.
    block_start: Whole = 0  # Its first step.
    step: Whole = 0
    # Of the block's steps so far.
    running: RunningMetrics = field(default_factory=RunningMetrics, name="tally")
    rate: float = 0.0  # Of the last step.
    block_compute: float = 0.0
    block_began: float = 0.0  # As `seconds` was then.
    seconds: float = 0.0
    train_seconds: float = 0.0  # Of finished blocks, without block 0.
    last: Block | None = None
    best: Block | None = None
    strategy: StrategyState = field(default_factory=StrategyState, name="tactics")
    choices: list[Choice] = []
