"""Deals texts to the workers. Only their real tokens cost time, so their lengths decide."""

import numpy as np

from mptrain.engines.engine import Inference, Samples
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Shape
from mptrain.net.layers.tokens import id_layers
from mptrain.runtime.integers import ceil_div, floor_power_of_two

# A worker takes so many texts at a time, to repay reading the weights, within a limit on values.
TEXTS = 32
TEXT_VALUES = 2**22
# The texts that are measured at a time, so that they are never copied whole.
PIECE = 4096


def texts_at_a_time(shape: Shape) -> int:
    """How many samples of that shape, with all their padding, a worker takes together."""
    return floor_power_of_two(max(1, min(TEXTS, TEXT_VALUES // shape.size)))


def text_batch(graph: Graph, workers: int) -> int:
    """The samples in a step of inference, or 0 if the network reads no texts."""
    if not id_layers(graph.layers):
        return 0
    return workers * texts_at_a_time(max(graph.shapes.values(), key=lambda shape: shape.size))


def balanced_order(graph: Graph, samples: Samples, batch: int, workers: int) -> np.ndarray | None:
    """An order in which each worker has about as many tokens of a step. None if any will do.

    No sample leaves its step.
    """
    arrays = {layer.array for layer in graph.data_for(id_layers(graph.layers))}
    arrays &= samples.arrays.keys()
    steps = len(samples.rows) // batch
    if not (arrays and steps) or workers == 1 or batch % workers:
        return None
    rows = samples.rows[: steps * batch]
    lengths = np.zeros(len(rows), np.int64)
    for places in np.array_split(np.arange(len(rows)), ceil_div(len(rows), PIECE)):
        for name in arrays:
            ids = samples.arrays[name][rows[places]].reshape(len(places), -1)
            lengths[places] += (ids >= 0).sum(1)
    turns = lengths.reshape(steps, batch).argsort(1).reshape(steps, -1, workers)
    # Whoever gets the longest text of one turn gets the shortest of the next.
    turns[:, 1::2] = turns[:, 1::2, ::-1].copy()
    dealt = turns.transpose(0, 2, 1).reshape(steps, batch) + batch * np.arange(steps)[:, None]
    return np.concatenate([dealt.ravel(), np.arange(len(rows), len(samples.rows))])


def in_given_order(result: Inference, order: np.ndarray) -> Inference:
    """The result of whole steps that ran in a `balanced_order`, put back in the samples' own."""
    for values in (*result.scores, *result.outputs.values()):
        values[order[: len(values)]] = values.copy()
    return result
