"""The default networks that make images, as `--net` text."""

from mptrain.net.layers.base import Shape
from mptrain.training.networks import MIN_IMAGE_SIDE

MAX_CODE_UNITS = 32


def autoencoder(source: Shape) -> str:
    """A dense network through a short code, or for images one that quarters each side."""
    if min(source.height, source.width) < MIN_IMAGE_SIDE:
        code = max(1, min(MAX_CODE_UNITS, source.size // 2))
        return f"dense:128 relu dense:{code} dense:128 relu dense:{source.size}"
    net = f"conv:16:4:2 relu conv:32:4:2 relu deconv:16:4:2 relu deconv:{source.channels}:4:2"
    is_uneven = source.height % 4 or source.width % 4
    return f"{net} resize:{source.height}:{source.width}" if is_uneven else net


def image_net(source: Shape, target: Shape) -> str:
    """Four convolutions. If the channels agree, they learn what to add, which is quicker."""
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


def upscaler(source: Shape, target: Shape) -> str:
    """A network that learns what to add to an interpolation, at the small size until the end.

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
