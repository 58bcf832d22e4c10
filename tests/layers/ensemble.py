import torch
import torch.nn.functional as F

from mptrain.net.layers.weighted import weight_name
from tests.engines.networks import Case, network, simple


def member_dense(layer, inputs, tensors, training):
    members = []
    for member in range(len(tensors["weight"])):
        own = (x[:, :, 0, member if x.shape[3] > 1 else 0] for x in inputs)
        y = sum(F.linear(x, tensors[weight_name(n)][member]) for n, x in enumerate(own))
        members.append(y + tensors["bias"].split(layer.units)[member] if layer.bias else y)
    return torch.stack(members, 2)[:, :, None]


def folds_of(inputs):
    values = inputs[1].flatten().tolist() if len(inputs) > 1 else [-1] * len(inputs[0])
    return [int(value) % inputs[0].shape[3] if value >= 0 else None for value in values]


def ensemble(layer, inputs, tensors, training):
    samples = zip(inputs[0], folds_of(inputs), strict=True)
    return torch.stack([x.mean(2) if k is None else x[:, :, k] for x, k in samples])[..., None]


def in_fold(layer, inputs, tensors, training):
    members = inputs[0].shape[3]
    left_out = [members - 1 if fold is None else fold for fold in folds_of(inputs)]
    kept = [[member for member in range(members) if member != fold] for fold in left_out]
    return torch.stack([x[:, :, own] for x, own in zip(inputs[0], kept, strict=True)])


TWINS = {"member_dense": member_dense, "ensemble": ensemble, "in_fold": in_fold}
CASES = {
    "members": simple(
        "1x1x7",
        "dense:9 member_dense:70:3 relu member_dense:17:max_norm=0.5 silu dropout:0.2 "
        "member_dense:3:bias=false conv:3:3 slice:1:3 ensemble",
    ),
    "in_fold": Case(
        network(
            x="data:shape=1x1x3",
            folds="dense:1:init_scale=6:lr_scale=0",
            members="member_dense:17:3:inputs=x",
            learners="in_fold:inputs=members,folds",
            y="data:array=y:shape=1x2x17",
            cost="squared_error:inputs=learners,y",
        ),
        floats=True,
    ),
    "bagging": Case(
        network(
            x="data:shape=1x1x8",
            last="slice:7:8",
            folds="add:coefficients=9",
            values="slice:0:7:inputs=x",
            own="member_dense:5:4",
            hidden="member_dense:17:4:inputs=own,values",
            bent="relu",
            members="member_dense:3",
            learners="in_fold:inputs=members,folds",
            mean="ensemble:inputs=members,folds",
            y="data:array=y:shape=1x1x3",
            moving="dense:3:inputs=values",
            cost="cross_entropy:inputs=mean,y,learners:smoothing=0.1",
            other="squared_error:inputs=mean,moving,members:coefficient=0.3",
        ),
        floats=True,
    ),
}
