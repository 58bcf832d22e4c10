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
        """Lower is better."""
        if metric in RANKINGS:
            return (1 - getattr(self, RANKINGS[metric]), self.metrics.loss)
        return (getattr(self.metrics, metric), *self.metrics)

    def line(self, reports_rmse: bool) -> str:
        """For the log."""

        def show(error: float, loss: float) -> str:
            shown = f"rmse {error:#.4g}" if reports_rmse else f"error {error:6.2%}"
            return f"{shown} loss {loss:#.4g}"

        ranked = self.val_auc is not None
        parts = [
            f"block {self.block:<3} {self.samples:>9,} samples",
            f"train {show(self.train_error, self.train_loss)}",
            f"val {show(*self.metrics)}" if self.val_error is not None else "",
            f"auc {self.val_auc:.4f} ap {self.val_average_precision:.4f}" if ranked else "",
            f"best {show(self.best_error, self.best_loss)}",
            f"{self.compute_seconds:.2f} of {self.seconds:.2f} s",
            ", ".join(filter(None, ["saved" * self.saved, "new best" * self.best, self.action])),
        ]
        return " | ".join(filter(None, parts))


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


class Progress(Struct):
    block: Whole = 0  # The one under way.
    block_start: Whole = 0  # Its first step.
    step: Whole = 0
    running: RunningMetrics = field(
        default_factory=RunningMetrics, name="tally"
    )  # Of its steps so far.
    rate: float = 0.0  # Of the last step.
    block_compute: float = 0.0
    block_began: float = 0.0  # As `seconds` was then.
    seconds: float = 0.0
    train_seconds: float = 0.0  # Of finished blocks, without block 0.
    last: Block | None = None
    best: Block | None = None
    strategy: StrategyState = field(default_factory=StrategyState, name="tactics")
