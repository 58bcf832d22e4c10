"""What a run leaves in its folder as it goes: rows, previews, the best model, the checkpoint."""

import logging
from dataclasses import replace

import numpy as np

from mptrain.engines.engine import Engine, State
from mptrain.net.model import Model, write_model
from mptrain.runs.block_log import describe_block
from mptrain.runs.folder import Checkpoint, RunFolder
from mptrain.runs.previews import Previews
from mptrain.runs.progress import Block
from mptrain.settings.schema import Settings
from mptrain.training.inputs import Inputs

log = logging.getLogger("mptrain")


class Recorder:
    """With no folder, as on every MPI rank but the first, it records nothing."""

    def __init__(
        self, settings: Settings, model: Model, inputs: Inputs, folder: RunFolder | None
    ) -> None:
        self.settings = settings
        self.model = model
        self.folder = folder
        self.fingerprints = {"data": inputs.train.fingerprint}
        if inputs.val:
            self.fingerprints["val"] = inputs.val.fingerprint
        self.previews = None
        if folder and model.makes_images:
            self.previews = Previews(model, inputs.val or inputs.train, folder.path)
        self.unsaved_best: dict[str, np.ndarray] | None = None

    def look(self, block: Block, state: State, engine: Engine) -> None:
        """Take what is needed of a block's weights, before a strategy can replace them."""
        if block.best:
            self.unsaved_best = state.tensors
        if self.previews and self.folder:
            self.previews.write(engine, self.folder.current)

    @property
    def keeps_old_run(self) -> bool:
        """Whether the folder still holds the run that this one is to replace."""
        return self.folder is not None and self.folder.keeps_old_run

    def report(self, block: Block) -> None:
        if self.folder:
            self.folder.add_row(block)
            if log.isEnabledFor(logging.INFO):
                reports_rmse = self.model.graph.main_loss.reports_rmse
                log.info(
                    describe_block(block, self.settings.epochs, self.settings.blocks, reports_rmse)
                )

    def save(self, point: Checkpoint) -> None:
        """The best goes first: a checkpoint must never speak of a best that is not on the disk."""
        self.save_best()
        if self.folder:
            self.folder.write_checkpoint(self.model, self.settings, self.fingerprints, point)

    def save_best(self) -> None:
        if self.folder and self.unsaved_best is not None:
            write_model(self.folder.best, replace(self.model, tensors=self.unsaved_best))
        self.unsaved_best = None
