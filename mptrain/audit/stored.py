"""A run as its folder has it, with its data if that can still be read."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from mptrain.api.inputs import load_inputs
from mptrain.api.settings import read_config
from mptrain.api.tasks import task_of_model
from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.inference.scored import Scored, score_samples
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model, read_model
from mptrain.runs.folder import read_result
from mptrain.runs.held_out import read_held_out
from mptrain.runs.ownership import VALIDATED
from mptrain.settings.config import as_begun
from mptrain.settings.settings import Settings
from mptrain.training.inputs import Inputs

log = logging.getLogger("mptrain")


def is_run(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("config.toml", "best.safetensors"))


@contextmanager
def collected_log() -> Iterator[list[logging.LogRecord]]:
    """Collects the log in place of printing it, since `train` has printed the reader's already."""
    records: list[logging.LogRecord] = []

    def collect(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    level = log.level
    log.addFilter(collect)
    log.setLevel(logging.INFO)
    try:
        yield records
    finally:
        log.removeFilter(collect)
        log.setLevel(level)


class StoredRun:
    """Whatever is missing is None, and `notes` has a line that says why."""

    def __init__(self, folder: Path, data: str | None = None, workers: int | None = None) -> None:
        """`data` is where the run's --data lies now, if it has moved."""
        if not is_run(folder):
            cause = "has no config.toml with a model" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {cause}: name the folder of one run of `mptrain train`")
        self.folder = folder
        self.workers = workers
        self.notes: list[str] = []
        self.model = read_model(folder)
        self.task = task_of_model(self.model)
        self.settings = Settings(self.task.options, **as_begun(read_config(folder / "config.toml")))
        if data:
            self.settings = self.settings.replace(data=str(Path(data).absolute()))
        self.result: dict[str, Any] = {}
        if (folder / "result.json").exists():
            self.result = read_result(folder)
        self.is_finished = self.result.get("stopped", "signal") != "signal"
        if not self.is_finished:
            self.note("the run has not finished, so it has no held-out predictions: --resume it")
        self.reader_log: list[logging.LogRecord] = []
        self.inputs = self._read()
        fingerprint = self.result.get("fingerprint")
        self.has_its_data = bool(self.inputs and self.inputs.train.fingerprint == fingerprint)
        if self.inputs and fingerprint and not self.has_its_data:
            self.note(
                "the data has changed since the run: labels are judged as they were then, and "
                "copies and columns as they are now"
            )

    def note(self, line: str) -> None:
        self.notes.append(line)
        log.warning(line)

    @property
    def reading(self) -> Settings:
        """The settings that read the data as a resumed run does, without keeping it in memory."""
        return self.settings.replace(stream=True, resume=True, out=str(self.folder))

    def _read(self) -> Inputs | None:
        if not self.settings.data.data:
            self.note("the run was given arrays and no file, so its data cannot be read again")
            return None
        # Test data that has gone is no reason to do without the rest.
        untested = self.reading.replace(test=None, test_labels=None, test_targets=None)
        for settings in (self.reading, untested) if self.settings.data.test else (untested,):
            try:
                with collected_log() as self.reader_log:
                    return load_inputs(settings)
            except (InputError, OSError) as error:
                cause = error
        self.note(f"the run's data cannot be read ({cause}): if it has moved, name it in --data")
        return None

    def session(self, model: Model) -> InferenceSession:
        return InferenceSession(model, self.workers)

    @cached_property
    def validated_model(self) -> Model:
        """The model that has not learnt the validation data, which the kept one may have."""
        path = self.folder / VALIDATED
        return read_model(path) if path.is_file() else self.model

    @cached_property
    def scored(self) -> Scored | None:
        """The results that the run's validation score was made of, as it stored them."""
        return read_held_out(self.folder) if self.is_finished else None

    @cached_property
    def held_out(self) -> Scored | None:
        """The results on samples that the model had not learnt, for as many as can be had."""
        if not self.is_finished:
            return None
        stored = self.scored
        if not (self.inputs and self.inputs.val and self.has_its_data):
            return stored
        train, val = self.inputs.train, self.inputs.val
        table = self.model.preprocessing.table
        is_warm = bool(self.settings.network.init_from)
        # Some member of a bagged model has left out each row, also one that was never scored.
        if table and table.bagged and not (is_warm or val.is_separate):
            return stored if stored and len(stored) == len(train) else self._score(train)
        return stored or (self._score(val) if self.model.graph.has_loss and not is_warm else None)

    @property
    def judges_val(self) -> bool:
        """Whether `held_out` is of the samples in --val, and not of those in --data."""
        return bool(self.settings.data.val) and self.result.get("split", "given") == "given"

    @property
    def judged(self) -> Dataset | None:
        """The data that has the samples of `held_out`."""
        if self.inputs is None:
            return None
        return self.inputs.val if self.judges_val else self.inputs.train

    def _score(self, data: Dataset) -> Scored:
        model = self.validated_model
        with self.session(model).engine() as (engine, pool):
            return score_samples(engine, model, data, pool)
