"""DINOv2: a vision transformer that has learnt without labels, with a scale on each half block."""

from typing import ClassVar

from mptrain.net.backbones.vit import Vit
from mptrain.net.backbones.vit_config import VitConfig
from mptrain.net.layers.base import Positive
from mptrain.net.layers.windows import Sides

# It ends its training on larger photos, but is published for this side.
USUAL_SIDE = 224


class Dinov2Config(VitConfig, frozen=True):
    usual_mean = (0.485, 0.456, 0.406)
    usual_deviation = (0.229, 0.224, 0.225)

    layer_norm_eps: Positive = 1e-6
    patch_size: Sides = 14
    mlp_ratio: Positive = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.grid)) > 1:
            raise ValueError("its image_size is not square")

    @property
    def units(self) -> int:
        return int(self.hidden_size * self.mlp_ratio)

    @property
    def usual_size(self) -> tuple[int, int]:
        side = self.patch * min(self.grid[0], max(1, USUAL_SIDE // self.patch))
        return side, side


class Dinov2(Vit):
    description = "DINOv2"
    signature = "encoder.layer.0.layer_scale1.lambda1"

    model_type = "dinov2"
    config_type = Dinov2Config
    parts: ClassVar = {
        "norm1": "norm1",
        "out": "attention.output.dense",
        "norm2": "norm2",
        "fc1": "mlp.fc1",
        "fc2": "mlp.fc2",
    }
    scales: ClassVar = {"scale1": "layer_scale1.lambda1", "scale2": "layer_scale2.lambda1"}
