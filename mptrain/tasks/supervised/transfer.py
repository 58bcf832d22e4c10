"""The head and the recipes for learning classes or numbers on a pretrained backbone."""

import logging
from typing import Any

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.net.backbones.base import VECTOR, PhotoBackbone
from mptrain.net.backbones.hub import DEFAULT
from mptrain.net.layers.base import Shape
from mptrain.runtime.integers import ceil_div
from mptrain.settings.groups import NetworkSettings
from mptrain.settings.settings import Settings
from mptrain.training.backbone import backbone_of
from mptrain.training.recipes import Recipe

LINEAR_PROBE = Recipe(batch_size=64, lr=0.003, weight_decay=0.1, samples=200_000, epochs=(20, 500))
# Classes on a transformer's vector of this width. Adam steps as far for a weak feature as for a
# telling one, which costs accuracy with few photos.
TRANSFORMER_PROBE = LINEAR_PROBE._replace(optimizer="sgd", lr=0.001, momentum=0.9)
PROBE_WIDTH = 768
FINETUNE = Recipe(
    batch_size=16,
    lr=0.002,
    weight_decay=0.01,
    samples=12_000,
    epochs=(3, 20),
    augment="zoom:0.35,colour:0.2,flip",
)
# A run on kept features takes moments, and would spend them on its log and on saving.
PROBE_BLOCKS = 10
PROBE_FOLDS = 5
NEVER = 2**20
# Up to so many photos, of at least this side, get the hint to try a backbone.
FEW_PHOTOS = 10_000
MIN_PHOTO_SIDE = 48

log = logging.getLogger("mptrain")


def is_linear_probe(network: NetworkSettings, preprocessing: Preprocessing) -> bool:
    """Whether each photo passes through a frozen backbone only once."""
    is_varied = network.augment not in (None, "none") or preprocessing.patches
    return bool(network.backbone) and not (network.finetune or is_varied)


def transfer_recipe(settings: Settings, data: Dataset, may_augment: bool) -> dict[str, Any]:
    """A linear head, which learns from kept features unless the backbone must run every epoch."""
    network = settings.network
    preprocessing = data.preprocessing
    backbone = backbone_of(network)
    is_probe = is_linear_probe(network, preprocessing)
    recipe = _probe_recipe(network, backbone, preprocessing) if is_probe else FINETUNE
    if network.finetune and not (may_augment and "x" in preprocessing.byte_arrays):
        recipe = recipe._replace(augment=None)
    chosen = recipe.choices(settings.optimizer, settings.stopping, len(data))
    if is_probe and "epochs" in chosen:
        chosen["block_size"] = len(data) * ceil_div(int(chosen["epochs"]), PROBE_BLOCKS)
        chosen["save_every"] = NEVER
    gives_labels = preprocessing.target_kind != "numbers"
    if is_probe and gives_labels and backbone.is_transformer and settings.machine.engine == "cpu":
        chosen["int8"] = True
    if not network.has_layers:
        outputs = Shape(*preprocessing.shapes["y"]).size
        chosen["net"] = f"{backbone.vector_net} dense:{outputs}:init_scale=0"
        is_unsplit = settings.data.val_split is None and not settings.data.val
        folds = min(PROBE_FOLDS, int(data.units().max()) + 1)
        if is_probe and is_unsplit and folds > 1:
            chosen["folds"] = folds
    return chosen


def _probe_recipe(
    network: NetworkSettings, backbone: PhotoBackbone, preprocessing: Preprocessing
) -> Recipe:
    is_usual = preprocessing.target_kind == "classes" and not network.has_layers
    if not (is_usual and backbone.is_transformer):
        return LINEAR_PROBE
    width = backbone.encoder(Shape(*preprocessing.shapes["x"])).shapes[VECTOR].channels
    # A step changes the logits in proportion to the width.
    return TRANSFORMER_PROBE._replace(lr=float(f"{TRANSFORMER_PROBE.lr * PROBE_WIDTH / width:.2g}"))


def suggest_backbone(network: NetworkSettings, data: Dataset) -> None:
    """Logs a hint if a few large photos are about to be learnt from nothing."""
    preprocessing = data.preprocessing
    if network.backbone or preprocessing.patches or preprocessing.kind_of("x") != "image":
        return
    is_large = min(preprocessing.shapes["x"][:2]) >= MIN_PHOTO_SIDE
    if is_large and data.files and len(data) <= FEW_PHOTOS:
        log.info(f"with so few photos, a pretrained network does better: try --backbone {DEFAULT}")
