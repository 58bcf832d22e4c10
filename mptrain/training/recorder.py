"""What a run leaves in its folder as it goes: rows, previews, the best model, the checkpoint."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.learnt import Learnt
from mptrain.engines.engine import Engine, State
from mptrain.net.model import Model, write_model
from mptrain.runs.block_log import describe_block
from mptrain.runs.folder import Checkpoint
from mptrain.runs.previews import Previews
from mptrain.runs.progress import Block
from mptrain.training.run import Run

log = logging.getLogger("mptrain")


class Recorder:
    """Writes a run's folder. Without one, it only keeps the best tensors, in `unsaved_best`.

    Previews and saves are written while the workers begin the next block. The loop must
    `catch_up` before it comes here again.
    """

    def __init__(self, run: Run, model: Model, previews: Previews | None, data: Dataset) -> None:
        self.run = run
        self.model = model
        self.folder = run.folder
        self.previews = previews
        # Streamed data may keep the next block waiting, and ranks must fail in step.
        self.overlaps = data.resident and run.ranks.size == 1
        self.unsaved_best: dict[str, np.ndarray] | None = None

    def look(self, block: Block, state: State, engine: Engine) -> None:
        """Take what is needed of a block's weights, before a strategy can replace them."""
        if block.best:
            self.unsaved_best = state.tensors
        if self.previews and self.folder:
            self._write_soon(self.previews.take(engine, self.folder.current))

    def _write_soon(self, write: Callable[[], None]) -> None:
        # An old run gives way as soon as the new one has trained a block.
        if self.overlaps and self.folder and not self.keeps_old_run:
            self.run.pool.defer(write)
        else:
            write()

    def catch_up(self) -> None:
        """Write what is still to be written."""
        self.run.pool.catch_up()

    @property
    def keeps_old_run(self) -> bool:
        """Whether the folder still holds the run that this one is to replace."""
        return self.folder is not None and self.folder.keeps_old_run

    def report(self, block: Block) -> None:
        if self.folder:
            self.folder.add_row(block)
            if log.isEnabledFor(logging.INFO):
                stopping = self.run.settings.stopping
                reports_rmse = self.model.graph.main_loss.reports_rmse
                log.info(describe_block(block, stopping.epochs, stopping.blocks, reports_rmse))

    def save(self, point: Checkpoint) -> None:
        self._write_soon(partial(self._save, point._replace(progress=deepcopy(point.progress))))

    def _save(self, point: Checkpoint) -> None:
        """Saves the best model, and only then the checkpoint that speaks of it."""
        self.save_best()
        if self.folder:
            # Resuming must split as the run did, whatever has become of the earlier model.
            model = replace(self.model, learnt=self.run.inputs.train.earlier)
            point = point._replace(start=self.run.start)
            self.folder.write_checkpoint(model, self.run.settings, self.run.fingerprints, point)

    def save_best(self) -> None:
        if self.folder and self.unsaved_best is not None:
            best = replace(self.model, tensors=self.unsaved_best, learnt=self._learnt)
            write_model(self.folder.best, best)
            self.unsaved_best = None

    @cached_property
    def _learnt(self) -> Learnt:
        return self.run.record_after(self.run.inputs.train, self.model.graph)
