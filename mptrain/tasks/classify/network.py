"""The default network for classifying images without a backbone."""

import math

from mptrain.data.preprocessing import Preprocessing
from mptrain.net.layers.base import Shape
from mptrain.net.model import read_model
from mptrain.runtime.integers import ceil_div
from mptrain.settings.groups import NetworkSettings, OptimizerSettings
from mptrain.training.networks import MIN_IMAGE_SIDE

# Batch norm needs some samples to measure, and Muon to repay its products.
MIN_BATCH = 8
# With more channels, 16 principal components would leave out too much of a patch.
MAX_WHITENED_CHANNELS = 3
# The stages work on a shorter side of at most the first, and halve it down to the second.
MAX_UNPOOLED_SIDE = 20
MAX_LAST_SIDE = 5
# AdamW moves every weight equally far, so the last layer's rate falls with the values that it sums.
HEAD_RATE_VALUES = 200
MAX_HEAD_RATE = 0.3
POOL = "maxpool:2:ceil=true"


def suits(
    network: NetworkSettings, optimizer: OptimizerSettings, preprocessing: Preprocessing
) -> bool:
    """Whether a run gets this network, and not a plain one.

    A run that starts from another model must match that one's layers.
    """
    if (
        network.has_layers
        or network.backbone
        or min(preprocessing.shapes["x"][:2]) < MIN_IMAGE_SIDE
    ):
        return False
    if network.init_from:
        tensors = read_model(network.init_from).graph.tensors.values()
        return any(tensor.init == "dirac" for tensor in tensors)
    return (optimizer.batch_size or MIN_BATCH) >= MIN_BATCH


def classifier_net(source: Shape, classes: int, has_own_optimizer: bool) -> str:
    """The `--net` text. Its last layer sees where things are, since a class may depend on that."""
    whitened = source.channels <= MAX_WHITENED_CHANNELS
    words = ["conv:32:3:init=whiten:lr_scale=0" if whitened else "conv:32:3", "relu"]
    side = min(source[:2])
    stride = 1
    if side > MAX_UNPOOLED_SIDE:
        words.append(POOL)
        stride = 2
    stages = math.ceil(math.log2(ceil_div(side, stride) / MAX_LAST_SIDE))
    widths = [*[32] * (stages - 2), 64, 128][:stages]
    for width in widths:
        conv = f"conv:{width}:3:bias=false:init=dirac"
        words.append(f"{conv} {POOL} batchnorm relu")
        if width > 32 and stages > 1:
            words.append(f"{conv} batchnorm relu")
        stride *= 2
    head = f"dense:{classes}"
    if not has_own_optimizer:
        values = ceil_div(source.height, stride) * ceil_div(source.width, stride) * widths[-1]
        head += f":init_scale=0:lr_scale={min(MAX_HEAD_RATE, HEAD_RATE_VALUES / values):.2g}"
    return " ".join([*words, head])


def even_batch_size(count: int) -> int:
    """A size that makes an epoch's batches nearly equal: Muon steps fully even from a tiny one."""
    most = 128 if count >= 10_000 else 64 if count >= 1000 else 32
    return ceil_div(count, ceil_div(count, most))
