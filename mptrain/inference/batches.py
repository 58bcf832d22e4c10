"""Predictions as they leave a network: a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mptrain.data.images.depth import to_bytes
from mptrain.errors import InputError
from mptrain.inference.requests import Columns
from mptrain.net.model import Model

TOO_LARGE = "its values are too large for this model, which computes in float32"


def check_finite(values: np.ndarray, what: str, names: Sequence[str] | None, start: int) -> None:
    """Refuses a NaN or an infinity. `start` is the number of samples that came before these."""
    finite = np.isfinite(values).reshape(len(values), -1).all(1)
    if not finite.all():
        row = int(finite.argmin())
        sample = repr(names[row]) if names else f"sample {start + row + 1:,}"
        raise InputError(f"the {what} for {sample} is NaN or infinite: {TOO_LARGE}")


def in_units(images: np.ndarray) -> np.ndarray:
    return images / np.float32(255) if images.dtype == np.uint8 else images


def squared_errors(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # The errors are checked.
        return np.square(outputs - in_units(targets))


def inside_border(border: int, height: int, width: int) -> tuple[slice, slice]:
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

    def columns(self, stem: str) -> Columns:
        """A column for each value: `stem` alone, or else `stem_0`, `stem_1` and so on."""
        values = self.outputs.reshape(len(self), -1)
        if values.shape[1] == 1:
            return [(stem, values[:, 0])]
        return [(f"{stem}_{place}", own) for place, own in enumerate(values.T)]

    def error_maps(self, border: int = 0) -> np.ndarray:
        """N×H×W: each pixel's RMSE over its channels. For vectors, each value's distance."""
        assert self.targets is not None
        squares = squared_errors(self.outputs, self.targets)
        if squares.shape[1:3] == (1, 1):
            return np.sqrt(squares[:, 0])
        rows, columns = inside_border(border, *squares.shape[1:3])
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
