"""Series in the form in which a run and the commands hand data to a task."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.reading.future import panel_of
from mptrain.tasks.forecast.reading.history import History
from mptrain.tasks.forecast.reading.layout import KEY, Layout


@dataclass(kw_only=True)
class SeriesData(Dataset):
    """A sample is the value of a row. The networks' windows are cut from the panel."""

    layout: Layout
    history: History
    # Of more rows for a model: the history that the model keeps.
    kept: History | None = None

    @classmethod
    def of(cls, layout: Layout, history: History, kept: History | None = None) -> "SeriesData":
        stored = msgspec.json.decode(msgspec.json.encode(layout))
        preprocessing = Preprocessing(shapes={"x": (1, 1, 1)}, task_data={KEY: stored})
        return cls(
            {"x": history.values.reshape(-1, 1, 1, 1)},
            preprocessing,
            layout=layout,
            history=history,
            kept=kept,
        )

    @cached_property
    def panel(self) -> Panel:
        return panel_of(self.history, self.layout, None)

    @cached_property
    def extras(self) -> dict[str, np.ndarray]:
        """The tensors in which a model keeps the history."""
        return self.history.tensors()

    @cached_property
    def fingerprint(self) -> str:
        grid = self.layout.clock.grid
        total = zlib.crc32(msgspec.json.encode([grid, [own.name for own in self.layout.known]]))
        for tensor in self.extras.values():
            total = zlib.crc32(tensor.data, total)
        return f"{len(self)}-{total:08x}"
