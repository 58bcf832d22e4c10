"""Scores rows of a table with a model that has learned from one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.paths import Source
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.faults import Fault
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import RawTable
from mptrain.data.tables.roles import read_weights
from mptrain.data.tables.targets import class_numbers
from mptrain.online import layout
from mptrain.online.io.batch import BatchBuffer
from mptrain.online.model.history import chances_of
from mptrain.online.model.state import Model
from mptrain.online.options import Options
from mptrain.online.pipeline import Pipeline
from mptrain.online.tables import reading
from mptrain.online.tables.encoder import Encoder
from mptrain.online.tables.examples import Examples
from mptrain.runtime.pool import WorkerPool

BATCH_BYTES = 2**20


class Scores(NamedTuple):
    outputs: np.ndarray  # Float32, rows × classes of probabilities; or rows × 1 for a number.
    targets: np.ndarray | None  # Class numbers or values, as float64, with NaN for none.
    weights: np.ndarray | None
    faults: dict[int, Fault]  # Where rows may be rejected: what is wrong with each of those.


class _Collector:
    def __init__(self) -> None:
        self.numbers = bytearray()

    def place(self, line: int) -> str:
        return f"row {line}"

    def drain(self, buffer: BatchBuffer) -> None:
        buffer.take_events()
        self.numbers += buffer.take("predictions")

    def save_line(self) -> None:
        """A table has no such line."""


class Scorer:
    """One thread at a time may use it."""

    def __init__(self, model: Model) -> None:
        assert model.schema
        model.fold()
        self.model = model
        self.schema = model.schema
        options = Options(testonly=True, quiet=True, probabilities=len(self.schema.classes) > 2)
        self._pipeline = Pipeline(model, options, WorkerPool(), BATCH_BYTES, ["predictions"])
        settings = self._pipeline.workspace.settings
        settings.as_numbers = True
        settings.warn = False
        settings.binary = False
        if self.schema.classes:
            settings.link = layout.IDENTITY
        elif model.hyperparameters.loss_function == "poisson":
            settings.link = layout.EXPONENTIAL
        self._last: tuple[ReadOptions, ReadOptions, Encoder] | None = None

    def chunks(
        self,
        source: Source,
        read_options: ReadOptions,
        needed: Sequence[str],
        first: ChunkSize,
        keep_empty: bool,
    ) -> Iterator[RawTable]:
        """Yield the rows of a path, a pipe or a frame, with the `needed` columns too."""
        told = reading.options_for(self.schema, read_options)
        return reading.model_chunks(source, self.schema, told, needed, first, keep_empty)

    def score(
        self, table: RawTable, read_options: ReadOptions, with_targets: bool = False
    ) -> Scores:
        """Return a result for each row. A bad cell raises BadCell, unless rows may be rejected."""
        if not self._last or self._last[0] != read_options:
            told = reading.options_for(self.schema, read_options)
            self._last = read_options, told, Encoder(self.schema, told, labels=False)
        _, told, encoder = self._last
        blocks, found = encoder.encode(table)
        collector = _Collector()
        self._pipeline.run(Examples(blocks), collector)
        outputs = np.frombuffer(collector.numbers, np.float32).reshape(table.rows, -1)
        if self.schema.positive is not None:
            scores = outputs * ((-1, 1) if self.schema.positive else (1, -1))
            outputs = chances_of(scores, self.model.hyperparameters, -1).astype(np.float32)
        faults = dict(reversed(found)) | dict(table.faults)
        if not with_targets:
            return Scores(outputs, None, None, faults)
        cells = Cells(table, told)
        targets, weights = self._labels(cells)
        return Scores(outputs, targets, weights, cells.faults | faults)

    def _labels(self, cells: Cells) -> tuple[np.ndarray, np.ndarray | None]:
        table = cells.raw_table
        target = self.schema.target
        weight = self.schema.weight
        index = table.find(target.name, "with the targets")
        if self.schema.classes:
            targets = class_numbers(cells, index, self.schema.classes, target.spelling)
        else:
            targets = cells.values(index, target.form, target.spelling).values
        if not weight or not table.has(weight.name):
            return targets, None
        return targets, read_weights(cells, table.find(weight.name, ""), weight.spelling).values
