"""The choices made for whatever a run's settings leave open."""

import math
from typing import Any

from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.errors import InputError
from mptrain.net.layers.base import Shape
from mptrain.net.optimizer import (
    ADAM_BETA1,
    ADAMW_DECAY,
    DEFAULT_RATES,
    MUON_DECAY,
    MUON_MOMENTUM,
    Method,
    Optimizer,
)
from mptrain.settings.schema import Settings
from mptrain.tasks.table.defaults import table_batch_size, table_net, table_training
from mptrain.training.inputs import split_share
from mptrain.training.photo_defaults import with_photo_defaults

# A block is by default an epoch, or as many samples as have this many values.
BLOCK_VALUES = 2**28
MAX_BLOCK_SAMPLES = 2**21
# The updates to aim for, and the least and most epochs. A table's updates are cheap.
LENGTHS = {"table": (20_000, 5, 100), "other": (1000, 10, 200)}


def plain_optimizer(method: Method) -> Optimizer:
    """With PyTorch's defaults."""
    if method == "muon":
        return Optimizer(method, MUON_MOMENTUM, MUON_DECAY)
    momentum = ADAM_BETA1 if method in ("adam", "adamw") else 0.0
    return Optimizer(method, momentum, ADAMW_DECAY if method == "adamw" else 0.0)


def resolve(settings: Settings, data: Dataset) -> Settings:
    """The settings with every choice made, from themselves and the data's shape alone."""
    settings = with_photo_defaults(settings, data)
    count = len(data)
    record = data.preprocessing
    rich = bool(record.table and record.table.features)
    usual = 64 if count >= 5000 else 32
    batch_size = settings.batch_size or (table_batch_size(count) if rich else usual)
    method = settings.optimizer or "adam"
    accumulate = settings.accumulate or (math.ceil(count / batch_size) if method == "rprop" else 1)
    plain = plain_optimizer(method)
    values = sum(math.prod(array.shape[1:]) for array in data.arrays.values())
    chosen: dict[str, Any] = {
        "task": record.task,
        "batch_size": batch_size,
        "accumulate": accumulate,
        "optimizer": method,
        "lr": DEFAULT_RATES[method],
        "momentum": plain.momentum,
        "weight_decay": plain.weight_decay,
        "schedule": "const",
        "metric": "loss" if settings.loss else "error",
        "block_size": max(1, min(count, BLOCK_VALUES // values, MAX_BLOCK_SAMPLES)),
    }
    if settings.layers is None and settings.net is None:
        chosen["net"] = table_net(settings, record) if rich else default_net(record)
    if settings.epochs is None and settings.blocks is None:
        updates = math.ceil(count / (batch_size * accumulate))
        wanted, least, most = LENGTHS["table" if record.table else "other"]
        enough = float(min(most, max(least, math.ceil(wanted / updates))))
        chosen["epochs"] = math.inf if settings.max_time or settings.patience else enough
    if settings.optimizer is None:
        # Small updates are noisy, so they take smaller steps.
        chosen["lr"] = round(0.003 * math.sqrt(min(64, batch_size * accumulate) / 64), 5)
        lengths = (chosen.get("epochs"), settings.epochs, settings.blocks)
        if any(length is not None and length < math.inf for length in lengths):
            chosen["schedule"] = "wsd" if rich else "cosine"
    if rich:
        chosen |= {"features": "rich", **table_training(settings, count, batch_size * accumulate)}
    if settings.hybrid:
        chosen["hybrid_lr"] = DEFAULT_RATES[settings.hybrid]
    if data.subset is not None:
        chosen["val_split"] = split_share(settings.val_split, data)
    if settings.class_weight == "balanced":
        settings = replace(settings, class_weight=_balanced(data))
    return replace(settings, **{k: v for k, v in chosen.items() if getattr(settings, k) is None})


def _balanced(data: Dataset) -> str:
    """Weights that give every class the same share of the loss."""
    if "y" not in data.preprocessing.labels:
        raise InputError("--class-weight needs a classifier")
    sizes = data.class_sizes()
    return ",".join(f"{len(data) / len(sizes) / size:.6g}" for size in sizes)


def default_net(record: Preprocessing) -> str:
    """A small network that suits the task and the shapes."""
    source = Shape(*record.shapes["x"])
    target = Shape(*record.shapes["x" if record.task == "autoencode" else "y"])
    side = min(source[:2])
    last = f"dense:{target.size}"
    if record.task == "autoencode" and side < 8:
        code = max(1, min(32, source.size // 2))
        return f"dense:128 relu dense:{code} dense:128 relu {last}"
    if record.task == "autoencode":
        net = f"conv:16:4:2 relu conv:32:4:2 relu deconv:16:4:2 relu deconv:{target.channels}:4:2"
        uneven = source.height % 4 or source.width % 4
        return f"{net} resize:{target.height}:{target.width}" if uneven else net
    if side < 8:
        return f"dense:128 relu dense:64 relu {last}"
    if target[:2] != (1, 1):
        return _image_net(source, target)
    halvings = max(1, math.ceil(math.log2(side / 7)))
    stages = [f"conv:{min(128, 32 * 2**stage)}:3 relu maxpool:2" for stage in range(halvings)]
    return f"{' '.join(stages)} dense:128 relu {last}"


def _image_net(source: Shape, target: Shape) -> str:
    """If the channels agree, it learns what to add to the input, which is quicker."""
    net = "conv:32:3 relu conv:32:3 relu conv:32:3 relu"
    scale = target.height // source.height
    resize = f" resize:{target.height}:{target.width}"
    if scale > 1 and target[:2] == (scale * source.height, scale * source.width):
        net += f" deconv:{target.channels}:{scale}:{scale}:pad=0"
    else:
        if source[:2] != target[:2]:
            net += resize
        net += f" conv:{target.channels}:3"
    if source.channels != target.channels:
        return net
    net += ":init_scale=0.1:name=change"
    if source == target:
        return f"{net} add:inputs=input,change"
    return f"{net}{resize}:inputs=input:name=base add:inputs=base,change"
