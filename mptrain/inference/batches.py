"""Predictions as they leave a network: a batch in memory, or a photograph strip by strip."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from mptrain.data.images.depth import row_strips, to_bytes
from mptrain.data.preprocessing import check_sample
from mptrain.errors import InputError
from mptrain.inference.tiles import Tiler
from mptrain.net.model import Model

TOO_LARGE = "its values are too large for this model, which computes in float32"


def check_finite(values: np.ndarray, what: str, names: Sequence[str] | None, start: int) -> None:
    """`start` is the number of samples that came before these."""
    finite = np.isfinite(values).reshape(len(values), -1).all(1)
    if not finite.all():
        row = int(finite.argmin())
        sample = repr(names[row]) if names else f"sample {start + row + 1:,}"
        raise InputError(f"the {what} for {sample} is NaN or infinite: {TOO_LARGE}")


def in_units(images: np.ndarray) -> np.ndarray:
    return images / np.float32(255) if images.dtype == np.uint8 else images


def _squares(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # The errors are checked.
        return np.square(outputs - in_units(targets))


def _inside(border: int, height: int, width: int) -> tuple[slice, slice]:
    if 2 * border >= min(height, width):
        raise InputError(f"the loss's border of {border} leaves nothing of {height}x{width}")
    return slice(border, height - border), slice(border, width - border)


class PredictionBatch:
    """Some samples of one size: N×H×W×C, or N×values."""

    def __init__(
        self,
        names: Sequence[str] | None,
        outputs: np.ndarray,
        targets: np.ndarray | None = None,
        inputs: np.ndarray | None = None,
        start: int = 0,
    ) -> None:
        """`start` is the number of samples that came before these."""
        check_finite(outputs, "prediction", names, start)
        self.names = names
        self.outputs = outputs
        self.shape = outputs.shape
        self.targets = targets
        self.inputs = inputs
        self.start = start
        self.ends: tuple[np.ndarray, np.ndarray] | None = None  # Of intervals, if asked for.

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def compared(self) -> bool:
        """Whether it has targets, and so errors."""
        return self.targets is not None

    def error_maps(self, border: int = 0) -> np.ndarray:
        """N×H×W: each pixel's RMSE over its channels. For vectors, each value's distance."""
        assert self.targets is not None
        squares = _squares(self.outputs, self.targets)
        if squares.shape[1:3] == (1, 1):
            return np.sqrt(squares[:, 0])
        rows, columns = _inside(border, *squares.shape[1:3])
        return np.sqrt(squares[:, rows, columns].mean(3))

    def errors(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's RMSE and peak error, without any border that the loss leaves out."""
        with np.errstate(over="ignore"):
            maps = self.error_maps(model.graph.main_loss.ignored_border)
            errors = np.sqrt(np.square(maps).mean((1, 2)))
        check_finite(errors, "error", self.names, self.start)
        return errors, maps.max((1, 2))

    def input_errors(self, model: Model) -> np.ndarray | None:
        """The RMSE that each sample had before the network, if inputs look like targets."""
        if self.inputs is None or self.inputs.shape != self.shape:
            return None
        return PredictionBatch(self.names, in_units(self.inputs), self.targets).errors(model)[0]

    def output_pieces(self) -> Iterator[np.ndarray]:
        """The values of `outputs` in order. Each piece is good until the next is asked for."""
        yield self.outputs

    def output_images(self) -> Iterator[Iterable[np.ndarray]]:
        """Each output as strips of bytes."""
        return ([image] for image in to_bytes(self.outputs))

    def error_images(self) -> Iterator[Iterable[np.ndarray]]:
        return ([image[:, :, np.newaxis]] for image in to_bytes(self.error_maps()))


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
        error_map = np.empty((*self.shape[1:3], 1), np.uint8) if self.compared else None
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
        return _squares(strip, self.targets[0, rows]).mean(2)

    def _window(self) -> tuple[slice, slice]:
        return _inside(self.tiler.model.graph.main_loss.ignored_border, *self.shape[1:3])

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
