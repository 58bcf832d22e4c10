"""A network's image of a large photograph, made strip by strip as it is used."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from mptrain.data.images.depth import row_strips, to_bytes
from mptrain.data.preprocessing import check_sample
from mptrain.errors import InputError
from mptrain.inference.batches import (
    PredictionBatch,
    check_finite,
    in_units,
    inside_border,
    squared_errors,
)
from mptrain.net.model import Model
from mptrain.tasks.restore.tiles import Tiler


class TiledPhoto(PredictionBatch):
    """A batch of one, computed as it is used, which must be before the next batch is asked for.

    Only `outputs` holds all of it as floats. The errors are noted as the strips pass, so writing
    the image and then asking for them runs the network once.
    """

    def __init__(
        self,
        tiler: Tiler,
        names: Sequence[str] | None,
        inputs: np.ndarray,
        targets: np.ndarray | None,
        start: int,
    ) -> None:
        self.tiler = tiler
        self.names = names
        self.inputs = inputs
        self.targets = targets
        self.start = start
        self.shape = (1, *tiler.output_shape(inputs[0]))
        self._error_map: np.ndarray | None = None  # H×W×1 bytes.
        self._square_sum = 0.0
        self._peak = 0.0
        if targets is not None and targets.shape != self.shape:
            made, true = ("x".join(map(str, shape[1:])) for shape in (self.shape, targets.shape))
            raise InputError(f"the network makes an image of {made}, but its target is {true}")

    def release(self) -> None:
        """Free its pixels, whoever still refers to it."""
        self.inputs = None
        self.targets = None
        self._error_map = None
        self.__dict__.pop("outputs", None)

    def _strips(self) -> Iterator[tuple[slice, np.ndarray]]:
        assert self.inputs is not None
        error_map = np.empty((*self.shape[1:3], 1), np.uint8) if self.targets is not None else None
        self._square_sum = 0.0
        self._peak = 0.0
        for rows, strip in self.tiler.strips(self.inputs[0]):
            check_finite(strip[np.newaxis], "prediction", self.names, self.start)
            if error_map is not None:
                squares = self._pixel_squares(rows, strip)
                error_map[rows, :, 0] = to_bytes(np.sqrt(squares))
                scored = self._scored(rows, squares)
                self._square_sum += float(scored.sum(dtype=np.float64))
                self._peak = max(self._peak, math.sqrt(scored.max(initial=0)))
            yield rows, strip
        self._error_map = error_map

    def _pixel_squares(self, rows: slice, strip: np.ndarray) -> np.ndarray:
        assert self.targets is not None
        return squared_errors(strip, self.targets[0, rows]).mean(2)

    def _window(self) -> tuple[slice, slice]:
        return inside_border(self.tiler.model.graph.main_loss.ignored_border, *self.shape[1:3])

    def _scored(self, rows: slice, squares: np.ndarray) -> np.ndarray:
        """The part of a strip that is inside the loss's border."""
        down, across = self._window()
        return squares[max(0, down.start - rows.start) : max(0, down.stop - rows.start), across]

    def _root_mean(self, square_sum: float) -> np.ndarray:
        pixels = math.prod(side.stop - side.start for side in self._window())
        errors = np.array([math.sqrt(square_sum / pixels)], np.float32)
        check_finite(errors, "error", self.names, self.start)
        return errors

    def _compared_map(self) -> np.ndarray:
        if self._error_map is None:
            for _ in self._strips():
                pass
        assert self._error_map is not None
        return self._error_map

    @cached_property
    def outputs(self) -> np.ndarray:  # type: ignore[override]
        check_sample(self.shape, "the network's image")
        outputs = np.empty(self.shape, np.float32)
        for rows, strip in self._strips():
            outputs[0, rows] = strip
        return outputs

    def errors(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        self._compared_map()
        return self._root_mean(self._square_sum), np.array([self._peak], np.float32)

    def input_errors(self, model: Model) -> np.ndarray | None:
        if self.inputs is None or self.inputs.shape != self.shape:
            return None
        square_sum = 0.0
        for rows in row_strips(*self.shape[1:3]):
            squares = self._pixel_squares(rows, in_units(self.inputs[0, rows]))
            square_sum += float(self._scored(rows, squares).sum(dtype=np.float64))
        return self._root_mean(square_sum)

    def output_pieces(self) -> Iterator[np.ndarray]:
        return (strip for _, strip in self._strips())

    def output_images(self) -> Iterator[Iterable[np.ndarray]]:
        yield map(to_bytes, self.output_pieces())

    def error_images(self) -> Iterator[Iterable[np.ndarray]]:
        error_map = self._compared_map()
        yield (error_map[rows] for rows in row_strips(*self.shape[1:3]))
