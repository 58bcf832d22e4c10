"""A class or a few numbers for each window of sensor data."""

import math
from typing import Any

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.net.layers.base import Shape
from mptrain.settings.settings import Settings
from mptrain.tasks.classify import Classify
from mptrain.tasks.regress import Regress
from mptrain.tasks.supervised.task import Supervised
from mptrain.training.networks import normalized_conv
from mptrain.training.recipes import Recipe

RECIPE = Recipe(batch_size=32, lr=0.003, weight_decay=0.05, samples=50_000, epochs=(20, 500))
MIN_STEPS = 8


class Signals(Supervised):
    """The special case of --signals, which gets a network of one-dimensional convolutions."""

    def is_asked_for(self, settings: Settings) -> bool:
        return False  # Its data is read as any other array is.

    def suits(self, preprocessing: Preprocessing) -> bool:
        if preprocessing.kind_of("x") != "sequence":
            return False
        has_few_targets = preprocessing.kind_of("y") in ("labels", "vector")
        return has_few_targets and preprocessing.shapes["x"][1] >= MIN_STEPS

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        if settings.network.has_layers or settings.network.backbone:
            return super().recipe(settings, data)
        shapes = data.preprocessing.shapes
        net = signal_net(steps=shapes["x"][1], outputs=Shape(*shapes["y"]).size)
        return {"net": net, **RECIPE.choices(settings.optimizer, settings.stopping, len(data))}


class ClassifySignals(Signals, Classify):
    pass


class RegressSignals(Signals, Regress):
    pass


def signal_net(steps: int, outputs: int) -> str:
    """A network that halves the window until few steps are left, so that it sees slow patterns."""
    words = [normalized_conv("32:1x7")]
    halvings = max(1, math.ceil(math.log2(steps / MIN_STEPS / 2)))
    for stage in range(halvings):
        words += ["maxpool:1x2", normalized_conv(f"{64 if stage < 2 else 128}:1x5")]
    return " ".join([*words, "avgpool", f"dense:{outputs}"])


TASKS = (ClassifySignals(), RegressSignals())
