"""The default network for masks, as `--net` text: a U-Net on a backbone or on a small encoder."""

from mptrain.net.backbones.base import INPUT, PhotoBackbone
from mptrain.net.layers.base import Shape
from mptrain.runtime.integers import ceil_div
from mptrain.training.networks import normalized_conv, resize_to

# The small encoder's stages, by their strides.
ENCODER_STAGES = {2: "stem", 4: "layer1", 8: "layer2", 16: "layer3", 32: "layer4"}
ENCODER_WIDTHS = {4: 32, 8: 64, 16: 96, 32: 128}
DECODER_WIDTHS = {16: 128, 8: 64, 4: 32, 2: 16}
# On a transformer: how many of its maps are read, and the last stage of the small encoder.
MAPS = 3
FINE_STRIDE = 8


def u_net(source: Shape, classes: int, backbone: PhotoBackbone | None) -> str:
    """Each step of the decoder enlarges the coarser result, and joins it with a finer stage."""
    stages = {stride: ENCODER_STAGES[stride] for stride in DECODER_WIDTHS}
    if backbone and backbone.is_transformer:
        # Its maps are all coarse, so the outlines come from a small encoder beside it.
        stages = {stride: name for stride, name in stages.items() if stride <= FINE_STRIDE}
        words = [*_encoder(FINE_STRIDE, f":inputs={INPUT}"), *_transformer_maps(backbone)]
    elif backbone:
        stages = {stride: backbone.feature_layer(stride) for stride in stages}
        words = []
    else:
        words = _encoder(max(ENCODER_STAGES))
    words.append(normalized_conv("128:1"))
    for stride, stage in stages.items():
        width = DECODER_WIDTHS[stride]
        words.append(f"{resize_to(source, stride)}:name=up_{stage}")
        words.append(normalized_conv(f"{width}:1:inputs={stage},up_{stage}"))
        if stride > 2:
            words.append(normalized_conv(f"{width}:3"))
    return " ".join([*words, f"conv:{classes}:1", f"{resize_to(source, 1)}:name=logits"])


def _transformer_maps(backbone: PhotoBackbone) -> list[str]:
    """Joins some of its maps, each on one scale: the middle ones know texture, the last objects."""
    maps = list(backbone.strides)
    chosen = dict.fromkeys(maps[ceil_div(len(maps) * n, MAPS) - 1] for n in range(1, MAPS + 1))
    words = [f"layernorm:lr_scale=0:inputs={name}:name=norm_{name}" for name in chosen]
    return [*words, "concat:inputs=" + ",".join(f"norm_{name}" for name in chosen)]


def _encoder(coarsest: int, source: str = "") -> list[str]:
    """The stages down to that stride. `source` is the first layer's `:inputs=`."""
    words = [normalized_conv(f"16:3:2{source}", ENCODER_STAGES[2])]
    for stride, width in ENCODER_WIDTHS.items():
        if stride > coarsest:
            break
        words.append(normalized_conv(f"{width}:3:2"))
        words.append(normalized_conv(f"{width}:3", ENCODER_STAGES[stride]))
    return words
