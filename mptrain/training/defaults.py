"""The choices made for whatever both the user and the task's recipe leave open."""

import math
from typing import Any, NamedTuple

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.net.model import read_model
from mptrain.net.optimizer import (
    ADAM_BETA1,
    ADAMW_DECAY,
    DEFAULT_RATES,
    MUON_DECAY,
    MUON_MOMENTUM,
    Method,
    Optimizer,
)
from mptrain.settings.groups import OptimizerSettings, StoppingSettings
from mptrain.settings.settings import Settings

# A block is by default an epoch, or as many samples as have this many values.
BLOCK_VALUES = 2**28
MAX_BLOCK_SAMPLES = 2**21
# Adam's rate at this many samples an update. Smaller updates are noisy, and take smaller steps.
RATE = 0.003
RATE_SAMPLES = 64


class Length(NamedTuple):
    """The updates to aim for, within the least and the most epochs."""

    updates: int
    least_epochs: int
    most_epochs: int

    def epochs(self, count: int, step_size: int) -> float:
        wanted = math.ceil(self.updates / math.ceil(count / step_size))
        return float(min(self.most_epochs, max(self.least_epochs, wanted)))


USUAL_LENGTH = Length(1000, 10, 200)
# The updates of a network on a table are cheap.
TABLE_LENGTH = Length(20_000, 5, 100)


def plain_optimizer(method: Method) -> Optimizer:
    """The optimiser with PyTorch's defaults."""
    if method == "muon":
        return Optimizer(method, MUON_MOMENTUM, MUON_DECAY)
    momentum = ADAM_BETA1 if method in ("adam", "adamw") else 0.0
    return Optimizer(method, momentum, ADAMW_DECAY if method == "adamw" else 0.0)


def accumulation(settings: OptimizerSettings, batch_size: int, count: int) -> int:
    """The minibatches in each update. RPROP needs all of the data."""
    if settings.accumulate:
        return settings.accumulate
    return math.ceil(count / batch_size) if settings.optimizer == "rprop" else 1


def has_end(stopping: StoppingSettings) -> bool:
    """Whether the run has a length, or is going to get one, along which a rate can fall."""
    return stopping.is_open or min(stopping.lengths, default=math.inf) < math.inf


def with_general_defaults(settings: Settings, data: Dataset) -> Settings:
    """The settings with every choice made, from themselves and the data's shape alone."""
    count = len(data)
    batch_size = settings.optimizer.batch_size or (64 if count >= 5000 else 32)
    accumulate = accumulation(settings.optimizer, batch_size, count)
    step_size = batch_size * accumulate
    chosen = {"batch_size": batch_size, "accumulate": accumulate}
    chosen |= _optimizer_defaults(settings.optimizer, step_size, has_end(settings.stopping))
    chosen |= _stopping_defaults(settings.stopping, data, step_size)
    defaults: dict[str, Any] = {**chosen, "metric": "loss" if settings.network.loss else "error"}
    if hybrid := settings.strategies.hybrid:
        defaults["hybrid_lr"] = DEFAULT_RATES[hybrid]
    network = settings.network
    if network.init_from and not (network.backbone or network.normalize):
        defaults["normalize"] = _earlier_normalize(network.init_from)
    if settings.network.class_weight == "balanced":
        settings = settings.replace(class_weight=_balanced(data))
    return settings.with_defaults(defaults)


def _optimizer_defaults(settings: OptimizerSettings, step_size: int, ends: bool) -> dict[str, Any]:
    method = settings.optimizer or "adam"
    plain = plain_optimizer(method)
    chosen = {
        "optimizer": method,
        "lr": DEFAULT_RATES[method],
        "momentum": plain.momentum,
        "weight_decay": plain.weight_decay,
        "schedule": "const",
        "warmup": 0.0,
    }
    if settings.optimizer is None:
        chosen["lr"] = round(RATE * math.sqrt(min(RATE_SAMPLES, step_size) / RATE_SAMPLES), 5)
        chosen["schedule"] = "cosine" if ends else "const"
    return chosen


def _stopping_defaults(settings: StoppingSettings, data: Dataset, step_size: int) -> dict[str, Any]:
    values = sum(math.prod(array.shape[1:]) for array in data.arrays.values())
    block_size = max(1, min(len(data), BLOCK_VALUES // values, MAX_BLOCK_SAMPLES))
    chosen: dict[str, Any] = {"block_size": block_size, "save_every": 1}
    if settings.is_open:
        length = TABLE_LENGTH if data.preprocessing.table else USUAL_LENGTH
        chosen["epochs"] = length.epochs(len(data), step_size)
    elif not settings.lengths:
        chosen["epochs"] = math.inf
    return chosen


def _earlier_normalize(path: str) -> str | None:
    """How the model that a run starts from scaled its input, which its weights depend on."""
    normalize = next(iter(read_model(path).graph.data_layers.values())).normalize
    return None if normalize == "none" else normalize


def _balanced(data: Dataset) -> str:
    """Weights that give every class the same share of the loss, with the rows' weights counted."""
    if "y" not in data.preprocessing.labels:
        raise InputError("--class-weight needs a classifier")
    numbers = np.asarray(data.arrays["y"])[data.ids(np.arange(len(data)))]
    sizes = np.bincount(numbers, data.sample_weights, len(data.preprocessing.labels["y"]))
    weights = [len(data) / len(sizes) / size if size else 0.0 for size in sizes]
    return ",".join(f"{weight:.6g}" for weight in weights)
