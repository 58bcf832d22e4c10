import torch

from tests.engines.networks import Case, network, simple
from tests.layers.ensemble import ensemble


def forest(layer, inputs, tensors, training):
    x = inputs[0].flatten(1)
    features, thresholds, leaves = (
        tensors[part].flatten(0, 2) for part in ("features", "thresholds", "leaves")
    )
    trees = torch.arange(len(leaves))
    nodes = torch.ones(len(x), len(leaves), dtype=torch.long)
    for _ in range(layer.depth):
        values = x.gather(1, features[trees, nodes].long())
        nodes = 2 * nodes + (values > thresholds[trees, nodes])
    reached = leaves[trees, nodes - 2**layer.depth]
    members = reached.reshape(len(x), layer.members, layer.units, -1).sum(3).transpose(1, 2)
    return ensemble(None, [members[:, :, None], *inputs[1:]], {}, training)


TWINS = {"forest": forest}
CASES = {
    "forest": simple("1x1x7", "forest:3:19:4:members=2 dense:3", floats=True, batch_size=67),
    "forest_folds": Case(
        network(
            x="data:shape=1x1x5",
            folds="dense:1:init_scale=6:lr_scale=0",
            hidden="dense:4:inputs=x",
            trees="forest:2:3:1:members=3:inputs=hidden,folds",
            both="dense:2:inputs=trees,hidden",
            y="data:array=y:shape=1x1x2",
            cost="squared_error:inputs=both,y",
        ),
        floats=True,
    ),
}
