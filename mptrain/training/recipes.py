"""A way to train that suits some network: its batches, optimiser, augmentation and length."""

from typing import Any, NamedTuple

from mptrain.net.optimizer import Method
from mptrain.net.schedules import Curve
from mptrain.settings.groups import OptimizerSettings, StoppingSettings
from mptrain.training.defaults import has_end

WARMUP = 0.05


class Recipe(NamedTuple):
    """Settings for AdamW on a cosine schedule, unless it names others."""

    batch_size: int
    lr: float
    weight_decay: float
    samples: int  # The run's length to aim for,
    epochs: tuple[int, int]  # within the least and the most epochs.
    augment: str | None = None
    optimizer: Method = "adamw"
    momentum: float | None = None
    schedule: Curve = "cosine"

    def choices(
        self, optimizer: OptimizerSettings, stopping: StoppingSettings, count: int
    ) -> dict[str, Any]:
        """The values for so many samples. Its rates are not for an optimiser of the user's."""
        chosen: dict[str, Any] = {"batch_size": self.batch_size, "augment": self.augment}
        if stopping.is_open:
            least, most = self.epochs
            chosen["epochs"] = float(min(most, max(least, round(self.samples / count))))
        if optimizer.optimizer is None:
            chosen |= {"optimizer": self.optimizer, "lr": self.lr}
            chosen |= {"momentum": self.momentum, "weight_decay": self.weight_decay}
            if has_end(stopping):
                chosen |= {"schedule": self.schedule, "warmup": WARMUP}
        return chosen
