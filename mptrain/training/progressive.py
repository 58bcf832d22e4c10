"""Progressive resizing: the first half of a run sees smaller images, which cost less."""

from msgspec.structs import replace

from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer
from mptrain.net.layers.spatial import Resize
from mptrain.training.head import unused_name

SMALL_SHARE = 0.5


def shrunk_graph(graph: Graph, size: int) -> Graph:
    """The same tensors, behind a layer that shrinks the input's shorter side to `size`."""
    source = next(iter(graph.data_layers))
    sides = graph.shapes[source][:2]
    if size >= min(sides):
        raise InputError(f"--first-size must be smaller than the input, {graph.shapes[source]}")
    height, width = (round(side * size / min(sides)) for side in sides)
    name = unused_name("shrunk", graph.layers)
    layers: dict[str, Layer] = {name: Resize(height=height, width=width, inputs=(source,))}
    for key, layer in graph.layers.items():
        inputs = tuple(name if each == source else each for each in layer.inputs)
        layers[key] = replace(layer, inputs=inputs)
    try:
        shrunk = Graph(layers)
    except InputError as error:
        raise InputError(f"the network does not work at --first-size {size}: {error}") from None
    for key, tensor in graph.tensors.items():
        if shrunk.tensors[key].shape != tensor.shape:
            raise InputError(
                f"--first-size {size} changes the shape of {key}: put a pool over the whole image, "
                "such as avgpool, before that layer"
            )
    return shrunk
