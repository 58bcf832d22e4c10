"""Pictures of what a network makes of a few fixed images, beside its inputs."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.data.images.depth import to_bytes
from mptrain.data.images.output import write_image
from mptrain.engines.engine import Engine, Samples
from mptrain.net.model import Model
from mptrain.runs.ownership import PREVIEWS, check_run_files
from mptrain.runtime.integers import round_up

MAX_PAIRS = 24
PAIRS_ACROSS = 4
SHEET_WIDTH = 1024  # Small images are enlarged towards it.
GAP = 2
WHITE = 255


class Panels(NamedTuple):
    """The images of a preview, each N×H×W×C bytes."""

    row: list[np.ndarray]  # Those that stand side by side for each sample.
    made: np.ndarray  # The one among them that the network made.


class Previews:
    """Writes the pictures of a run whose network makes images. A task may draw other panels."""

    def __init__(self, model: Model, data: Dataset, folder: Path) -> None:
        check_run_files(folder, PREVIEWS)
        self.model = model
        height, width, _ = model.graph.shapes[model.graph.output]
        self.across = max(1, min(PAIRS_ACROSS, SHEET_WIDTH // (2 * width)))
        down = max(1, min(MAX_PAIRS // PAIRS_ACROSS, SHEET_WIDTH // height))
        places = spread(len(data), self.across * down)
        self.samples = Samples(data.take(places), np.arange(len(places)))

    def take(self, engine: Engine, folder: Path) -> Callable[[], None]:
        """Run the network now, and return what writes its pictures."""
        output = self.model.graph.output
        target = self.model.graph.main_loss.target
        values = engine.infer(self.samples, [output, target], scored=False).outputs
        return functools.partial(self._write, values[output], values[target], folder)

    def _write(self, outputs: np.ndarray, targets: np.ndarray, folder: Path) -> None:
        row, made = self.panels(outputs, targets)
        pictures = (row[0][0], made[0], self._sheet(np.concatenate(row, 2)))
        for name, pixels in zip(PREVIEWS, pictures, strict=True):
            write_image(folder / name, [pixels], len(pixels))

    def panels(self, outputs: np.ndarray, targets: np.ndarray) -> Panels:
        """The target beside the output; or the input, the output and the target, if they fit."""
        true = to_bytes(targets)
        made = to_bytes(self.model.predictions(outputs))
        target = self.model.target
        given = None if target and target.array == "x" else self.samples.arrays.get("x")
        if given is not None and given.shape[3] == true.shape[3]:
            given = given if given.dtype == np.uint8 else to_bytes(given)
            scale = true.shape[1] // given.shape[1]
            given = given.repeat(scale, 1).repeat(scale, 2)
            if given.shape == true.shape:
                return Panels([given, made, true], made)
        return Panels([true, made], made)

    def _sheet(self, pairs: np.ndarray) -> np.ndarray:
        across = min(self.across, len(pairs))
        blanks = round_up(len(pairs), across) - len(pairs)
        margins = ((0, blanks), (GAP, GAP), (GAP, GAP), (0, 0))
        cells = np.pad(pairs, margins, constant_values=WHITE)
        _, height, width, channels = cells.shape
        rows = cells.reshape(-1, across, height, width, channels).swapaxes(1, 2)
        sheet = rows.reshape(-1, across * width, channels)
        zoom = max(1, min(2, SHEET_WIDTH // sheet.shape[1]))
        return sheet.repeat(zoom, 0).repeat(zoom, 1)
