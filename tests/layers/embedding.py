import torch
import torch.nn.functional as F

from tests.engines.networks import classifier, simple


def embedding(layer, inputs, tensors, training):
    ids = inputs[0].flatten(1)
    known = (ids >= 0) & (ids < layer.count)
    table = F.pad(tensors["weight"].flatten(1), (0, 0, 0, 1))
    rows = torch.where(known, ids.long(), layer.count)
    if layer.mode == "bag":
        vectors = F.embedding_bag(rows, table, mode="sum")
        vectors = (vectors / known.sum(1, keepdim=True).clamp(min=1).sqrt())[:, None]
    else:
        vectors = F.embedding(rows, table)
    members = [part.flatten(1) for part in vectors.split(layer.units, 2)]
    return torch.stack(members, 2)[:, :, None]


def piecewise(layer, inputs, tensors, training):
    edges = torch.linspace(layer.low, layer.high, layer.bins + 1)

    def encode(x):
        return ((x[..., None] - edges[:-1]) / edges.diff()).clamp(0, 1)

    middles = (edges[:-1] + edges[1:]) / 2
    fills = encode(inputs[0].flatten(1)) - encode(middles).mean(0)
    members = [torch.einsum("nib,ibu->niu", fills, own).flatten(1) for own in tensors["weight"]]
    return torch.stack(members, 2)[:, :, None]


TWINS = {"embedding": embedding, "piecewise": piecewise}
CASES = {
    "embedding": classifier(
        "1x1x5", "add:coefficients=40 embedding:31:5:members=3 tanh dense:3", floats=True
    ),
    "embedding_bag": simple(
        "1x1x9", "add:coefficients=12 embedding:11:19:members=2:mode=bag conv:3:3", floats=True
    ),
    "piecewise": classifier(
        "1x1x7",
        "piecewise:19:5:low=-0.8:high=0.7 dense:6 piecewise:3:7:members=3:low=-0.4:high=0.3 "
        "conv:3:3 dense:3",
        floats=True,
    ),
}
