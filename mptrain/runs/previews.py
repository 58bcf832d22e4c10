"""Pictures of what a network makes of a few fixed images, beside its inputs."""

from pathlib import Path

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.data.images.depth import to_bytes
from mptrain.data.images.output import write_image
from mptrain.engines.engine import Engine, Samples
from mptrain.inference.maps import with_classes
from mptrain.net.model import Model
from mptrain.runs.ownership import PREVIEWS, check_run_files
from mptrain.runtime.integers import round_up

MAX_PAIRS = 24
PAIRS_ACROSS = 4
SHEET_WIDTH = 1024  # Small images are enlarged towards it.
GAP = 2
WHITE = 255


def _middle(images: np.ndarray, height: int, width: int) -> np.ndarray:
    top = (images.shape[1] - height) // 2
    left = (images.shape[2] - width) // 2
    return images[:, top : top + height, left : left + width]


class Previews:
    def __init__(self, model: Model, data: Dataset, folder: Path) -> None:
        check_run_files(folder, PREVIEWS)
        self.model = model
        height, width, _ = model.graph.shapes[model.graph.output]
        self.across = max(1, min(PAIRS_ACROSS, SHEET_WIDTH // (2 * width)))
        down = max(1, min(MAX_PAIRS // PAIRS_ACROSS, SHEET_WIDTH // height))
        places = spread(len(data), self.across * down)
        self.samples = Samples(data.take(places), np.arange(len(places)))

    def write(self, engine: Engine, folder: Path) -> None:
        output = self.model.graph.output
        target = self.model.graph.main_loss.target
        values = engine.infer(self.samples, [output, target], scored=False).outputs
        true = to_bytes(values[target])
        made = to_bytes(self.model.predictions(values[output]))
        row = [true, made]
        given = None if self.model.reconstructs else self.samples.arrays.get("x")
        if given is not None and self.model.preprocessing.masks:
            photos = _middle(given, *true.shape[1:3])
            made = with_classes(photos, values[output])
            row = [with_classes(photos, values[target]), made]
            given = None
        if given is not None and given.shape[3] == true.shape[3]:
            given = given if given.dtype == np.uint8 else to_bytes(given)
            scale = true.shape[1] // given.shape[1]
            given = given.repeat(scale, 1).repeat(scale, 2)
            if given.shape == true.shape:
                row = [given, made, true]
        pictures = (row[0][0], made[0], self._sheet(np.concatenate(row, 2)))
        for name, pixels in zip(PREVIEWS, pictures, strict=True):
            write_image(folder / name, [pixels], len(pixels))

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
