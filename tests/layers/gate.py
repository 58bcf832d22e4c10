import torch.nn.functional as F

from tests.engines.networks import Case, network, simple


def gate(layer, inputs, tensors, training):
    return inputs[0] * tensors["weight"].T[:, None].square()


def hardswish(layer, inputs, tensors, training):
    stretch = 3 / layer.reach
    return F.hardswish(inputs[0] * stretch) / stretch


TWINS = {
    "gate": gate,
    "hardswish": hardswish,
}
CASES = {
    "gate_hardswish": simple(
        "1x1x7", "dense:19 gate:3 member_dense:5:init_scale=4 hardswish:1.5 gate ensemble"
    ),
    "exp_relative": Case(
        network(
            x="data:shape=1x1x4",
            logarithms="member_dense:3:2",
            members="exp",
            mean="ensemble",
            y="data:array=y:shape=1x1x3",
            moving="dense:3",
            sizes="exp",
            cost="squared_error:inputs=mean,sizes,members:relative=0.7",
        ),
        floats=True,
    ),
}
