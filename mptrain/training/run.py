"""One run: all that a task is given to fit its model, and what every run leaves behind."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.leaks import overlap_facts
from mptrain.data.learnt import UNKNOWN, Learnt
from mptrain.engines.engine import Engine, State, TrainConfig
from mptrain.engines.factory import make_engine
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.model import Model, write_model
from mptrain.runs.folder import Checkpoint, RunFolder, read_result
from mptrain.runs.progress import Block, Progress
from mptrain.runtime import target
from mptrain.runtime.pool import WorkerPool
from mptrain.runtime.ranks import Ranks
from mptrain.settings.config import read_shared_config
from mptrain.settings.groups import VERDICT_SETTINGS
from mptrain.settings.settings import Settings
from mptrain.training.backbone import network_on, origin_of, pretrained_tensors
from mptrain.training.build import build_graph
from mptrain.training.head import Head
from mptrain.training.inputs import Inputs
from mptrain.training.warm_start.record import Hashes, hashes_of, record_of
from mptrain.version import VERSION

Result = dict[str, Any]
# What result.json holds besides the result.
PROVENANCE = ("format", "version", "cpu", "fingerprint")

# The settings by which a finished run can be scored anew.
SCORING = ("test", "test_labels", "test_targets", "test_crops", "folds")


class Interrupted(Exception):
    """A signal has stopped a fit that has nothing to save."""


@dataclass
class Hooks:
    """How a caller follows a run and stops it."""

    # Polled often. Once it is true the run saves and ends, with `stopped` as "signal".
    interrupted: Callable[[], bool] = lambda: False
    # Told each finished block. It may return a reason to end the run, such as "pruned".
    on_block: Callable[[Block], str | None] = lambda block: None
    # Told the samples done, the samples of the whole run if it has an end, and the recent error.
    on_progress: Callable[[int, int | None, str | None], None] | None = None
    # Called once all has been loaded and checked, just before the run's folder first changes.
    on_start: Callable[[], None] = lambda: None


@dataclass
class Run:
    """The settings with every choice made, the data, the workers, and where the model goes."""

    settings: Settings
    inputs: Inputs
    pool: WorkerPool
    hooks: Hooks
    ranks: Ranks
    folder: RunFolder | None  # Only the first MPI rank has it.
    # What a warm start began with. The file of --init-from may be replaced, even by this run.
    start: dict[str, np.ndarray] | None = None

    def training_engine(self, graph: Graph, config: TrainConfig) -> Engine:
        return make_engine(self.settings.machine, graph, config, self.pool, self.ranks)

    def inference_engine(self, model: Model) -> Engine:
        """An engine that runs the model, with its tensors if it has them. The caller closes it."""
        engine = make_engine(self.settings.machine, model.graph, None, self.pool)
        if model.tensors:
            engine.set_state(State(model.tensors))
        return engine

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Those of the data that must not change when the run is resumed."""
        parts = {"data": self.inputs.train, "val": self.inputs.val}
        return {key: data.fingerprint for key, data in parts.items() if data}

    @cached_property
    def _hashes(self) -> Hashes | None:
        return hashes_of(self.inputs.train, self.settings.data.data)

    def record_after(self, data: Dataset, graph: Graph) -> Learnt:
        """The samples that a model knows once it has learnt that part of the training data."""
        earlier = data.earlier or (UNKNOWN if self.settings.network.init_from else Learnt())
        return record_of(data, self._hashes, graph, earlier)

    @property
    def is_flattered(self) -> bool:
        """Whether this resumes a warm start that was split with no regard to what it knew."""
        train, val, _ = self.inputs
        is_given = val is not None and val.is_separate
        return bool(self.settings.network.init_from) and not (train.earlier or is_given)

    def new_model(self, head: Head) -> Model:
        """The run's network, with drawn tensors and any backbone's, for `fit_at_once`."""
        network = network_on(self.settings.network, head.preprocessing)
        graph = build_graph(network, head)
        tensors = graph.initial_tensors(self.settings.optimizer.seed)
        origin = origin_of(network, head.preprocessing)
        tensors |= pretrained_tensors(graph, network)
        return Model(graph, head.preprocessing, tensors, backbone=origin)

    def fit_at_once(
        self,
        model: Model,
        fit: Callable[[bool], Result],
        write_more: Callable[[RunFolder], None] = lambda folder: None,
    ) -> Result:
        """The whole run, for a model that is fitted without the block loop.

        `fit` completes `model` and returns its scores. It is told whether the model already has the
        tensors of a run that is resumed. It may raise `Interrupted`, and then nothing is saved.
        `write_more` adds the task's own files to the folder, before the result.
        """
        folder = self.folder
        if folder is None or self.ranks.size > 1:
            raise InputError(f"--mpi does not apply: the task {self.settings.task} has no batches")
        began = time.perf_counter()
        with folder.held():
            if folder.resumes:
                saved = folder.read_checkpoint(model, self.settings, self.fingerprints)
                model.tensors = saved.state.tensors
            try:
                result = fit(folder.resumes)
            except Interrupted:
                return {"stopped": "signal"}
            seconds = round(time.perf_counter() - began, 3)
            result |= {"samples": len(self.inputs.train), "seconds": seconds, "stopped": "length"}
            self.hooks.on_start()
            folder.begin(self.settings, 0)
            write_model(folder.best, model)
            point = Checkpoint(Progress(), State(model.tensors))
            folder.write_checkpoint(model, self.settings, self.fingerprints, point)
            write_more(folder)
            self.write_result(result)
        return result

    def standing_result(self, reason: str) -> Result | None:
        """The stored result of a run that has ended for that reason, and was tested as asked."""
        folder = self.folder
        if not (folder and folder.resumes and folder.result.exists() and folder.config.exists()):
            return None
        result = read_result(folder.path)
        then = read_shared_config(folder.config)
        now = self.settings.stored()
        is_untested = self.inputs.test and result.get("test_error") is None
        has_changed = any(then.get(key) != now.get(key) for key in SCORING)
        if result.get("stopped") != reason or is_untested or has_changed:
            return None
        return {key: value for key, value in result.items() if key not in PROVENANCE}

    def asks_for_other_verdicts(self) -> bool:
        """Whether the run in the folder was to decide between its classes in another way."""
        assert self.folder
        then = read_shared_config(self.folder.config)
        return any(then.get(key) != getattr(self.settings.data, key) for key in VERDICT_SETTINGS)

    def write_result(self, result: Result) -> None:
        assert self.folder
        result |= overlap_facts(self.inputs.train)
        fingerprint = self.inputs.train.fingerprint
        facts = {"version": VERSION, "cpu": target.CPU_NAME, "fingerprint": fingerprint}
        self.folder.write_result(result | facts)
