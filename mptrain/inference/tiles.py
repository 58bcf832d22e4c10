"""Runs a network that makes images on a photograph of any size, a tile at a time."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from mptrain.data.preprocessing import check_sample
from mptrain.engines.engine import Engine, Samples
from mptrain.inference.session import InferenceSession
from mptrain.net.graph import Graph
from mptrain.net.model import Model
from mptrain.net.resizing import geometry_of, resized
from mptrain.runtime.pool import WorkerPool

MIN_SIDE = 128
VALUES_AT_ONCE = 2**22


def can_tile(model: Model) -> bool:
    """A network that is tied to its size can still be slid over a photo, if it learnt patches."""
    graph = model.graph
    if not model.makes_images or model.arrays_for(graph.output) != ("x",):
        return False
    cropped = any(layer.crop for layer in graph.data_layers.values())
    keeps_size = graph.shapes[graph.output][:2] == model.preprocessing.shapes["x"][:2]
    return bool(geometry_of(graph) or (model.preprocessing.patches and keeps_size and not cropped))


class Tiler:
    """Tiles overlap by the network's reach and never cross the photograph's edge, so the result
    is what one pass over all of it would give."""

    def __init__(self, session: InferenceSession) -> None:
        self.session, self.model = session, session.model
        graph, self.geometry = self.model.graph, geometry_of(self.model.graph)
        self.step, self.period, self.margin = Fraction(1), 1, 0
        if self.geometry:
            self.step, self.period = self.geometry.steps[graph.output], self.geometry.period
            self.margin = self._rounded(self.geometry.reach)
        self._pool: WorkerPool | None = None
        self._work = 0
        self._engine: Engine | None = None
        self._tile: tuple[int, ...] = ()

    def __call__(self, photo: np.ndarray) -> np.ndarray:
        """From H×W×C to the network's predictions."""
        sides, graph = photo.shape[:2], self.model.graph
        tile = self.model.preprocessing.shapes["x"][:2]
        if self.geometry:
            most = self._rounded(max(MIN_SIDE, 6 * self.margin))
            tile = (min(most, self._rounded(sides[0])), min(most, self._rounded(sides[1])))
        padded = [max(self._rounded(side), least) for side, least in zip(sides, tile, strict=True)]
        shape = (*map(self._scaled, padded), graph.shapes[graph.output].channels)
        check_sample((*padded, photo.shape[2]), "the image")
        check_sample(shape, "the network's image")
        extra = [(0, more - side) for more, side in zip(padded, sides, strict=True)]
        photo = np.pad(photo, [*extra, (0, 0)], "edge")
        places = list(itertools.product(*map(self._spans, padded, tile)))
        engine = self._engine_for(tile, len(places))
        result = np.empty(shape, np.float32)
        count = max(1, VALUES_AT_ONCE // (math.prod(tile) * photo.shape[2]))
        for some in (places[start : start + count] for start in range(0, len(places), count)):
            tiles = np.stack([photo[down[0], across[0]] for down, across in some])
            made = engine.infer(Samples({"x": tiles}, np.arange(len(some))), [graph.output], False)
            for (down, across), values in zip(some, made.outputs[graph.output], strict=True):
                result[down[2], across[2]] = values[down[1], across[1]]
        return self.model.predictions(result[: self._scaled(sides[0]), : self._scaled(sides[1])])

    def _rounded(self, side: int) -> int:
        return -(-side // self.period) * self.period

    def _scaled(self, side: int) -> int:
        return math.ceil(side / self.step)

    def _spans(self, side: int, tile: int) -> Iterator[tuple[slice, slice, slice]]:
        """Along one side: each tile's input, the part of its output to keep, and where it goes."""
        done = 0
        while done < side:
            start = min(max(0, done - self.margin), side - tile)
            end = side if start + tile == side else start + tile - self.margin
            kept = slice(self._scaled(done - start), self._scaled(end - start))
            yield slice(start, start + tile), kept, slice(self._scaled(done), self._scaled(end))
            done = end

    def _engine_for(self, tile: tuple[int, ...], count: int) -> Engine:
        """Workers are started once the photographs so far have been worth them."""
        model = self.model
        graph = resized(model.graph, self.geometry, *tile) if self.geometry else model.graph
        self._work += count * graph.macs(graph.layers)
        starting = self._pool is None and self.session.wants_pool(self._work)
        if self._engine is None or tile != self._tile or starting:
            if self._engine:
                self._engine.close()
            self._pool = self.session.make_pool() if starting else self._pool
            self._engine, self._tile = self._loaded(graph), tile
        return self._engine

    def _loaded(self, graph: Graph) -> Engine:
        tensors = {
            own: self.model.tensors[self.model.graph.tensor_names[name][part]]
            for name, tensor_names in graph.tensor_names.items()
            for part, own in tensor_names.items()
        }
        return self.session.loaded(graph, tensors, self._pool or WorkerPool())

    def close(self) -> None:
        if self._engine:
            self._engine.close()
        if self._pool:
            self._pool.close()
