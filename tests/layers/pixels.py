"""The best of a pixel's channels, and the loss of a segmentation."""

import torch.nn.functional as F

from tests.engines.networks import Case, network, simple


def dice_cross_entropy(layer, inputs, tensors, training):
    logits, target = inputs
    weights = target.sum(1, keepdim=True)
    chances = F.softmax(logits, 1) * weights
    overlaps = (F.softmax(logits, 1) * target).sum((2, 3))
    scores = (2 * overlaps + 1) / ((chances + target).sum((2, 3)) + 1)
    surprise = F.cross_entropy(logits, target, reduction="none").mean((1, 2))
    wrong = (logits.argmax(1) != target.argmax(1)) & (weights[:, 0] > 0)
    return surprise + layer.dice * (1 - scores[:, 1:].mean(1)), wrong.float().mean((1, 2))


TWINS = {
    "maxout": lambda layer, inputs, tensors, training: inputs[0].max(1, keepdim=True).values,
    "dice_cross_entropy": dice_cross_entropy,
}
CASES = {
    "pixels_maxout": simple("4x3x3", "conv:19:3 maxout conv:3:3 maxout"),
    "pixels_dice": Case(
        network(
            x="data:shape=5x4x3",
            few="conv:2:3:init_scale=4",
            many="conv:19:3:init_scale=4",
            teacher="conv:19:1:inputs=x:init_scale=4",
            soft="sigmoid",
            y="data:array=y:shape=5x4x2",
            cost="dice_cross_entropy:inputs=few,y",
            taught="dice_cross_entropy:inputs=many,soft:dice=3:coefficient=0.1",
        ),
        rate=0.01,
    ),
}
