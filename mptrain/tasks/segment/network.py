"""The default network for masks, as `--net` text: a U-Net on a backbone or on a small encoder."""

from mptrain.net.backbones.base import PhotoBackbone
from mptrain.net.layers.base import Shape
from mptrain.training.networks import normalized_conv, resize_to

# The small encoder's stages, by their strides.
ENCODER_STAGES = {2: "stem", 4: "layer1", 8: "layer2", 16: "layer3", 32: "layer4"}
ENCODER_WIDTHS = {4: 32, 8: 64, 16: 96, 32: 128}
DECODER_WIDTHS = {16: 128, 8: 64, 4: 32, 2: 16}


def u_net(source: Shape, classes: int, backbone: PhotoBackbone | None) -> str:
    """Each step of the decoder enlarges the coarser result, and joins it with a finer stage."""
    words = [] if backbone else _encoder()
    words.append(normalized_conv("128:1"))
    for stride, width in DECODER_WIDTHS.items():
        stage = backbone.feature_layer(stride) if backbone else ENCODER_STAGES[stride]
        words.append(f"{resize_to(source, stride)}:name=up_{stage}")
        words.append(normalized_conv(f"{width}:1:inputs={stage},up_{stage}"))
        if stride > 2:
            words.append(normalized_conv(f"{width}:3"))
    return " ".join([*words, f"conv:{classes}:1", f"{resize_to(source, 1)}:name=logits"])


def _encoder() -> list[str]:
    words = [normalized_conv("16:3:2", ENCODER_STAGES[2])]
    for stride, width in ENCODER_WIDTHS.items():
        words.append(normalized_conv(f"{width}:3:2"))
        words.append(normalized_conv(f"{width}:3", ENCODER_STAGES[stride]))
    return words
