"""The networks and training recipes for classifiers, backbones, masks, upscalers and signals."""

import logging
import math
from typing import Any, NamedTuple

from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.images.degrade import parse_degrade
from mptrain.data.preprocessing import Preprocessing
from mptrain.net.backbones.hub import EXAMPLE
from mptrain.net.layers.base import Shape
from mptrain.net.optimizer import Method
from mptrain.net.schedules import Curve
from mptrain.runtime.integers import ceil_div
from mptrain.settings.schema import Settings
from mptrain.training.classifier_defaults import (
    classifier_batch_size,
    classifier_net,
    suits_classifier_net,
)


class Recipe(NamedTuple):
    """For AdamW on a cosine schedule, unless it names others."""

    batch_size: int
    lr: float
    weight_decay: float
    augment: str | None
    samples: int  # The run's length to aim for,
    epochs: tuple[int, int]  # within the least and the most epochs.
    optimizer: Method = "adamw"
    momentum: float | None = None
    schedule: Curve = "cosine"


# It has no augmentation, since a flip or a shift may change a class.
CLASSIFY = Recipe(64, 0.01, 0.1, None, 12_000, (5, 60), "muon", 0.8, "linear")
LINEAR_PROBE = Recipe(64, 0.003, 0.1, None, 200_000, (20, 500))
FINETUNE = Recipe(16, 0.002, 0.01, "zoom:0.35,colour:0.2,flip", 12_000, (3, 20))
SEGMENT = Recipe(8, 0.003, 0.01, "zoom:0.6,colour:0.2,flip", 32_000, (5, 200))
SEGMENT_PRETRAINED = SEGMENT._replace(samples=11_000, epochs=(5, 100))
SEGMENT_FINETUNE = SEGMENT._replace(lr=0.002, samples=7_000, epochs=(3, 60))
UPSCALE = Recipe(16, 0.003, 0.0, "turn", 40_000, (3, 200))
SIGNALS = Recipe(32, 0.003, 0.05, None, 50_000, (20, 500))
WARMUP = 0.05
# A run on kept features takes moments, and would spend them on its log and on saving.
PROBE_BLOCKS = 10
NEVER = 2**20

BANK_SIZE = 4096
PATCH_CHANNELS = 128
ENCODER_WIDTHS = {"layer1": 32, "layer2": 64, "layer3": 96, "layer4": 128}
DECODER_WIDTHS = {"layer3": 128, "layer2": 64, "layer1": 32, "stem": 16}
MIN_SIGNAL_STEPS = 8
# Up to so many photos, of at least this side, get the hint to try a backbone.
FEW_PHOTOS = 10_000
MIN_PHOTO_SIDE = 48

log = logging.getLogger("mptrain")


def with_photo_defaults(settings: Settings, data: Dataset) -> Settings:
    """A recipe goes with its network, so that a user's own keeps the general defaults."""
    record = data.preprocessing
    own_net = settings.net is not None or settings.layers is not None
    chosen: dict[str, Any] = {} if own_net else {"net": _net(settings, record)}
    recipe = _recipe(settings, record)
    if suits_classifier_net(settings, record):
        net = classifier_net(settings, Shape(*record.shapes["x"]), record.shapes["y"][2])
        chosen = {"net": net, "normalize": "standard"}
        if settings.optimizer is None:
            recipe = CLASSIFY._replace(batch_size=classifier_batch_size(len(data)))
    if recipe and (not own_net or settings.backbone or record.task == "segment"):
        chosen |= _choices(recipe, settings, len(data))
        if "lr" in chosen and not settings.warmup and chosen.get("schedule"):
            settings = replace(settings, warmup=WARMUP)
        if recipe is LINEAR_PROBE and "block_size" in chosen and settings.save_every == 1:
            settings = replace(settings, save_every=NEVER)
    return replace(settings, **{k: v for k, v in chosen.items() if getattr(settings, k) is None})


def suggest_backbone(settings: Settings, data: Dataset) -> None:
    record = data.preprocessing
    suits = record.task in ("classify", "multilabel", "segment") and not record.patches
    large = min(record.shapes.get("x", (1, 1))[:2]) >= MIN_PHOTO_SIDE
    if suits and large and data.files and len(data) <= FEW_PHOTOS:
        log.info(f"with so few photos, a pretrained network does better: try --backbone {EXAMPLE}")


def _recipe(settings: Settings, record: Preprocessing) -> Recipe | None:
    if record.task == "anomaly":
        return None
    if record.task == "segment":
        if not settings.backbone:
            return SEGMENT
        return SEGMENT_FINETUNE if settings.finetune else SEGMENT_PRETRAINED
    if settings.finetune:
        of_bytes = "x" in record.byte_arrays
        # A number such as an angle or a size need not survive a crop or a flip.
        return (
            FINETUNE if of_bytes and record.task != "regress" else FINETUNE._replace(augment=None)
        )
    if settings.backbone:
        plain = settings.augment in (None, "none") and not record.patches
        return LINEAR_PROBE if plain else FINETUNE
    if _upscales_photos(record):
        return UPSCALE
    return SIGNALS if _is_signals(record) else None


def _choices(recipe: Recipe, settings: Settings, count: int) -> dict[str, Any]:
    chosen: dict[str, Any] = {"batch_size": recipe.batch_size, "augment": recipe.augment}
    lengths = [length for length in (settings.epochs, settings.blocks) if length is not None]
    if not (lengths or settings.max_time or settings.patience):
        least, most = recipe.epochs
        epochs = min(most, max(least, round(recipe.samples / count)))
        chosen["epochs"] = float(epochs)
        lengths.append(epochs)
        if recipe is LINEAR_PROBE:
            chosen["block_size"] = count * ceil_div(epochs, PROBE_BLOCKS)
    if settings.optimizer is None:
        chosen |= {"optimizer": recipe.optimizer, "lr": recipe.lr}
        chosen |= {"momentum": recipe.momentum, "weight_decay": recipe.weight_decay}
        if min(lengths, default=math.inf) < math.inf:
            chosen["schedule"] = recipe.schedule
    return chosen


def _upscales_photos(record: Preprocessing) -> bool:
    return bool(record.patches and record.degrade and parse_degrade(record.degrade).downscale > 1)


def _is_signals(record: Preprocessing) -> bool:
    vector_target = record.shapes.get("y", ())[:2] == (1, 1)
    return record.signals and vector_target and record.shapes["x"][1] >= MIN_SIGNAL_STEPS


def _net(settings: Settings, record: Preprocessing) -> str | None:
    if "x" not in record.shapes:
        return None
    source = Shape(*record.shapes["x"])
    if record.task == "anomaly":
        return _patchcore(source)
    if "y" not in record.shapes:
        return None
    target = Shape(*record.shapes["y"])
    if record.task == "segment":
        decoder = _decoder(source, target.channels)
        return decoder if settings.backbone else f"{_encoder()} {decoder}"
    if settings.backbone:
        return f"avgpool:name=features dense:{target.size}:init_scale=0"
    if _upscales_photos(record):
        return _upscaler(source, target)
    return _signal_net(source, target) if _is_signals(record) else None


def _resize_to(source: Shape, stride: int) -> str:
    return f"resize:{ceil_div(source.height, stride)}:{ceil_div(source.width, stride)}"


def _patchcore(source: Shape) -> str:
    """The squared distance of x from the nearest m is |x|² − max(2x·m − |m|²)."""
    frozen = "lr_scale=0"
    return " ".join(
        [
            "avgpool:3:1:pad=1:inputs=layer2:name=fine",
            "avgpool:3:1:pad=1:inputs=layer3",
            f"{_resize_to(source, 8)}:name=coarse",
            "concat:inputs=fine,coarse:name=patches",
            f"conv:{PATCH_CHANNELS}:1:{frozen}:name=projected",
            f"conv:{BANK_SIZE}:1:{frozen}:name=bank",
            "maxout:name=nearest",
            "square:inputs=projected",
            f"conv:1:1:{frozen}:bias=false:name=length",
            "add:inputs=length,nearest:coefficients=1,-1 relu sqrt",
            "avgpool:3:1:pad=1:name=heat_map",
            "maxpool:name=score",
        ]
    )


def _normalized(conv: str, name: str | None = None) -> str:
    return f"conv:{conv}:bias=false batchnorm relu" + (f":name={name}" if name else "")


def _encoder() -> str:
    """It has the names and the strides of a backbone's stages."""
    words = [_normalized("16:3:2", "stem")]
    for name, width in ENCODER_WIDTHS.items():
        words += [_normalized(f"{width}:3:2"), _normalized(f"{width}:3", name)]
    return " ".join(words)


def _decoder(source: Shape, classes: int) -> str:
    """As in U-Net, each step enlarges the coarser result and joins it with a finer stage."""
    words = [_normalized("128:1")]
    stride = 32
    for stage, width in DECODER_WIDTHS.items():
        stride //= 2
        words.append(f"{_resize_to(source, stride)}:name=up_{stage}")
        words.append(_normalized(f"{width}:1:inputs={stage},up_{stage}"))
        if stride > 2:
            words.append(_normalized(f"{width}:3"))
    return " ".join([*words, f"conv:{classes}:1", f"{_resize_to(source, 1)}:name=logits"])


def _upscaler(source: Shape, target: Shape) -> str:
    """It learns what to add to an interpolation, and works at the small size until the end.

    It is shown only the detail that the interpolation loses. With that and no biases, what it
    learns holds for any brightness and contrast. The deconvolution is a 3×3 convolution followed
    by a pixel shuffle.
    """
    scale = target.height // source.height
    conv = "conv:32:3:bias=false"
    words = [
        f"resize:{target.height}:{target.width}:name=base",
        f"avgpool:{scale}:name=blurred",
        "add:inputs=input,blurred:coefficients=32,-32:name=detail",
        f"{conv}:name=trunk0",
    ]
    for block in (1, 2):
        words.append(f"{conv} relu {conv}:name=branch{block}")
        words.append(f"add:inputs=trunk{block - 1},branch{block}:name=trunk{block}")
    shuffle = f"deconv:{target.channels}:{3 * scale}:{scale}:pad={scale}"
    words.append(f"{shuffle}:bias=false:init_scale=0:name=change")
    return " ".join([*words, "add:inputs=base,change:coefficients=1,0.03"])


def _signal_net(source: Shape, target: Shape) -> str:
    """It halves the window until few steps are left, so that it sees slow patterns as well."""
    words = [_normalized("32:1x7")]
    halvings = max(1, math.ceil(math.log2(source.width / MIN_SIGNAL_STEPS / 2)))
    for stage in range(halvings):
        words += ["maxpool:1x2", _normalized(f"{64 if stage < 2 else 128}:1x5")]
    return " ".join([*words, "avgpool", f"dense:{target.size}"])
