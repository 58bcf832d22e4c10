"""Runs a network that makes images on a photograph of any size, a tile at a time."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mptrain.data.images.depth import row_strips
from mptrain.data.preprocessing import check_sample
from mptrain.engines.engine import Engine, Samples
from mptrain.inference.session import InferenceSession
from mptrain.net.graph import Graph
from mptrain.net.model import Model
from mptrain.net.resizing import geometry_of, resized
from mptrain.runtime.integers import round_up
from mptrain.runtime.pool import WorkerPool

MIN_SIDE = 128
VALUES_AT_ONCE = 2**20


def can_tile(model: Model) -> bool:
    """Whether it runs at any size, or learnt patches and so can be slid over a photo."""
    graph = model.graph
    if not model.makes_images or model.arrays_for(graph.output) != ("x",):
        return False
    cropped = any(layer.crop for layer in graph.data_layers.values())
    keeps_size = graph.shapes[graph.output][:2] == model.preprocessing.shapes["x"][:2]
    return bool(geometry_of(graph) or (model.preprocessing.patches and keeps_size and not cropped))


class _Span(NamedTuple):
    """A tile, along one side of the photograph."""

    read: np.ndarray  # The places of its input.
    kept: slice  # The part of its output that is used.
    placed: slice  # Where that part goes.


class Tiler:
    """Cuts a photograph into tiles, and joins what the network makes of them.

    Tiles overlap by the network's reach and never cross the photograph's edge, so the result is
    what one pass over all of it would give.
    """

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self.model = session.model
        self.geometry = geometry_of(self.model.graph)
        self.step = Fraction(1)
        self.period = 1
        self.margin = 0
        if self.geometry:
            self.step = self.geometry.steps[self.model.graph.output]
            self.period = self.geometry.period
            self.margin = round_up(self.geometry.reach, self.period)
        self._pool: WorkerPool | None = None
        self._engine: Engine | None = None
        self._tile: tuple[int, ...] = ()

    def output_shape(self, photo: np.ndarray) -> tuple[int, int, int]:
        check_sample(photo.shape, "the image")
        graph = self.model.graph
        height, width, _ = photo.shape
        return self._scaled(height), self._scaled(width), graph.shapes[graph.output].channels

    def strips(self, photo: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The predictions for H×W×C, from the top down, with the rows that they fill.

        Each strip is good until the next is asked for.
        """
        height, width, channels = self.output_shape(photo)
        tile = self._tile_for(photo)
        tile_height, tile_width = tile
        downs = list(self._spans(photo.shape[0], tile_height))
        acrosses = list(self._spans(photo.shape[1], tile_width))
        engine = self._engine_for(tile)
        output = self.model.graph.output
        tile_values = self._scaled(tile_height) * self._scaled(tile_width) * channels
        at_once = max(1, VALUES_AT_ONCE // tile_values)
        buffer_shape = (self._scaled(tile_height), acrosses[-1].placed.stop, channels)
        buffer = np.empty(buffer_shape, np.float32)
        for down in downs:
            # Past the photograph's edge, its last row and column are repeated.
            band = photo.take(down.read, axis=0, mode="clip")
            for start in range(0, len(acrosses), at_once):
                spans = acrosses[start : start + at_once]
                tiles = np.stack([band.take(span.read, axis=1, mode="clip") for span in spans])
                samples = Samples({"x": tiles}, np.arange(len(spans)))
                made = engine.infer(samples, [output], scored=False).outputs[output]
                for across, values in zip(spans, made, strict=True):
                    kept = values[down.kept, across.kept]
                    buffer[: len(kept), across.placed] = kept
            top = down.placed.start
            for rows in row_strips(min(down.placed.stop, height) - top, width * channels):
                placed = slice(top + rows.start, top + rows.stop)
                yield placed, self.session.predictions(buffer[rows, :width])

    def _tile_for(self, photo: np.ndarray) -> tuple[int, ...]:
        if not self.geometry:
            return self.model.preprocessing.shapes["x"][:2]
        longest = max(MIN_SIDE, 6 * self.margin)
        return tuple(round_up(min(side, longest), self.period) for side in photo.shape[:2])

    def _scaled(self, side: int) -> int:
        return math.ceil(side / self.step)

    def _spans(self, side: int, tile: int) -> Iterator[_Span]:
        side = max(round_up(side, self.period), tile)
        done = 0
        while done < side:
            start = min(max(0, done - self.margin), side - tile)
            end = side if start + tile == side else start + tile - self.margin
            kept = slice(self._scaled(done - start), self._scaled(end - start))
            placed = slice(self._scaled(done), self._scaled(end))
            yield _Span(np.arange(start, start + tile), kept, placed)
            done = end

    def _engine_for(self, tile: tuple[int, ...]) -> Engine:
        model = self.model
        if self._engine is None or tile != self._tile:
            if self._engine:
                self._engine.close()
            graph = resized(model.graph, self.geometry, *tile) if self.geometry else model.graph
            self._engine = self._loaded(graph)
            self._tile = tile
        return self._engine

    def _loaded(self, graph: Graph) -> Engine:
        tensors = {
            own: self.model.tensors[self.model.graph.tensor_names[name][part]]
            for name, tensor_names in graph.tensor_names.items()
            for part, own in tensor_names.items()
        }
        self._pool = self._pool or self.session.make_pool()
        return self.session.loaded(graph, tensors, self._pool)

    def close(self) -> None:
        if self._engine:
            self._engine.close()
        if self._pool:
            self._pool.close()
