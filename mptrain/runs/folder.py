"""The run folder: its lock, config, metrics, checkpoint and result."""

import csv
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mptrain.engines.engine import State
from mptrain.errors import InputError, RunError
from mptrain.inference.metrics import Whole
from mptrain.net.model import Model, check_format, read_model, write_model
from mptrain.net.placement import unplaced_settings
from mptrain.runs.ownership import (
    FILES,
    HELD_OUT,
    NETWORKS,
    OPTIONAL,
    OUT_OF_FOLD,
    VALIDATED,
    check_config,
    check_inputs,
    check_run_files,
    is_run_file,
)
from mptrain.runs.progress import Block, Progress
from mptrain.runtime.files import locked, set_permissions, write_whole
from mptrain.settings.config import encode_config
from mptrain.settings.schema import flag
from mptrain.settings.settings import Settings

CHECKPOINT_FORMAT = 1
RESULT_FORMAT = 1
# The prefix of the state that --greedy may go back to. No layer's name has a slash.
BEFORE = "before/"
AVERAGE = "average/"
START = "start/"
SCRATCH = ".mptrain-scratch"


class _Record(msgspec.Struct):
    format: int
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    progress: Progress
    updates: Whole
    updates_before: Whole | None = None


class Checkpoint(NamedTuple):
    progress: Progress
    state: State
    before: State | None = None
    average: dict[str, np.ndarray] | None = None
    start: dict[str, np.ndarray] | None = None  # What a warm start began with.


class RunFolder:
    """The files of the run in --out.

    A run that replaces another writes into a scratch folder at first. Its files take the place
    of the old ones once it has trained a block without a fault, or has ended well.
    """

    def __init__(self, settings: Settings, config: str | Path | None = None) -> None:
        """Refuses at once a folder that the run could not take. `config` is the settings' file."""
        if settings.output.out is None:
            raise InputError("--out is needed: the folder for the run")
        self.path = Path(settings.output.out)
        self._write_in(self.path)
        self._written: tuple[str, ...] = (*FILES, HELD_OUT, VALIDATED, NETWORKS)
        if settings.data.folds:
            self._written += (OUT_OF_FOLD,)
        self._resume = settings.output.resume
        self._overwrite = settings.output.overwrite
        self._old_status: dict[str, os.stat_result] = {}
        check_config(settings.output.out, config)
        check_inputs(self.path, settings.data, settings.network, self.resumes)
        self._check_free()

    def _write_in(self, folder: Path) -> None:
        self.current = folder
        self.result = folder / "result.json"
        self.last = folder / "last.safetensors"
        self.best = folder / "best.safetensors"
        self.metrics = folder / "metrics.csv"
        self.config = folder / "config.toml"
        self.out_of_fold = folder / OUT_OF_FOLD
        self.held_out = folder / HELD_OUT
        self.validated = folder / VALIDATED
        self.networks = folder / NETWORKS

    @property
    def resumes(self) -> bool:
        """Whether the run goes on from a checkpoint."""
        return self._resume and os.path.exists(self.last)

    @property
    def keeps_old_run(self) -> bool:
        """Whether the folder still holds the run that this one is to replace."""
        return self.current != self.path

    def _check_free(self) -> None:
        if os.path.exists(self.path) and not self.path.is_dir():
            raise InputError(f"--out {self.path} is not a folder")
        check_run_files(self.path, self._written)
        if self._overwrite or self.resumes:
            return
        if not self._resume and any(os.path.exists(self.path / name) for name in FILES):
            raise InputError(f"{self.path} holds a run already: give --resume or --overwrite")
        if os.path.exists(self.result):
            raise InputError(
                f"cannot resume: the run in {self.path} has lost its {self.last.name}; "
                "give --overwrite to replace it"
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Create and lock the folder, and clear away what a killed run left in it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot create {self.path}: {error.strerror}") from None
        with locked(self.path / ".lock", f"{self.path} is in use by another run"):
            self._check_free()
            for name in (*FILES, *OPTIONAL):
                for draft in self.path.glob(f".{name}.[0-9]*.tmp"):
                    draft.unlink()
            shutil.rmtree(self.path / SCRATCH, ignore_errors=True)
            try:
                yield
            finally:
                shutil.rmtree(self.path / SCRATCH, ignore_errors=True)

    def _scratch(self) -> Path:
        """A new, private folder inside the held one. This run or the next clears it."""
        try:
            (self.path / SCRATCH).mkdir(exist_ok=True)
            return Path(tempfile.mkdtemp(dir=self.path / SCRATCH))
        except OSError as error:
            raise RunError(f"cannot write in {self.path}: {error.strerror}") from None

    def _keep_permissions(self) -> None:
        """Give the run's files the permissions that their predecessors had."""
        for name in list(self._old_status):
            if (self.current / name).exists():
                set_permissions(self.current / name, self._old_status.pop(name))

    def _remove_old(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.path / name
            # A run that draws no previews may share its folder with a user's preview.png.
            if path.is_file() and is_run_file(path):
                path.unlink()

    def _replace_old_run(self) -> None:
        """A kill at any point leaves a best model, and no checkpoint beside another run's files."""
        made = [name for name in (*OPTIONAL, *FILES) if (self.current / name).exists()]
        self._keep_permissions()
        self._remove_old([*OPTIONAL, self.result.name, self.last.name])
        for name in reversed(made):
            os.replace(self.current / name, self.path / name)
        self._write_in(self.path)

    def begin(self, settings: Settings, blocks: int) -> None:
        """Make the folder ready to go on after so many blocks, or for a new run."""
        old = [self.path / name for name in (*FILES, *OPTIONAL)]
        self._old_status = {path.name: path.stat() for path in old if path.is_file()}
        if self.resumes:
            self.result.unlink(missing_ok=True)
            self.held_out.unlink(missing_ok=True)
            for best_block in (self.validated, self.networks):
                if best_block.exists():
                    os.replace(best_block, self.best)
        elif self.best.exists() or self.last.exists():
            self._write_in(self._scratch())
        else:
            self._remove_old([*OPTIONAL, *FILES])
        with write_whole(self.config) as file:
            file.write(encode_config(settings))
        # Rows that came after the checkpoint will be written again.
        rows = self.metrics.read_bytes().splitlines(True) if self.metrics.exists() else []
        with write_whole(self.metrics) as file:
            file.write(f"{','.join(Block.__struct_fields__)}\n".encode())
            file.writelines(row for row in rows[1 : 1 + blocks] if row.endswith(b"\n"))
        self._keep_permissions()

    def add_row(self, block: Block) -> None:
        row = io.StringIO()
        values = msgspec.structs.astuple(block)
        cells = (int(value) if isinstance(value, bool) else value for value in values)
        csv.writer(row, lineterminator="\n").writerow(cells)
        try:
            with open(self.metrics, "a") as file:
                file.write(row.getvalue())
        except OSError as error:
            raise RunError(f"cannot write {self.metrics}: {error.strerror}") from None

    def write_checkpoint(
        self, model: Model, settings: Settings, fingerprints: dict[str, str], point: Checkpoint
    ) -> None:
        progress, state, before, average, start = point
        record = _Record(CHECKPOINT_FORMAT, _fixed(settings), fingerprints, progress, state.updates)
        extras = dict(state.slots)
        if before:
            record.updates_before = before.updates
            extras |= {BEFORE + k: v for k, v in (before.tensors | before.slots).items()}
        extras |= {AVERAGE + name: values for name, values in (average or {}).items()}
        extras |= {START + name: values for name, values in (start or {}).items()}
        facts = msgspec.to_builtins(record)
        saved = replace(model, tensors=state.tensors, checkpoint=facts, extras=extras)
        write_model(self.last, saved)
        if self.keeps_old_run and progress.last and progress.last.block:
            self._replace_old_run()

    def read_checkpoint(
        self, model: Model, settings: Settings, fingerprints: dict[str, str]
    ) -> Checkpoint:
        """The checkpoint, once it is known to be of this very run."""
        saved = read_model(self.last)
        version = (saved.checkpoint or {}).get("format")
        check_format(version, CHECKPOINT_FORMAT, f"the checkpoint {self.last}")
        try:
            record = msgspec.convert(saved.checkpoint, _Record)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.last} is damaged: {error}") from None
        now = json.loads(json.dumps(_fixed(settings)))
        # A setting that is newer than the checkpoint had its default.
        usual = _fixed(Settings(settings.task_options, metric="error", warmup=0.0, split="random"))
        then = {key: usual[key] for key in now.keys() & usual.keys()} | record.settings
        then = {key: value for key, value in then.items() if key not in settings.changeable}
        hint = " with --init-from" if record.progress.last else ""
        for key in now | then:
            if then.get(key) != now.get(key):
                change = f"{flag(key)} was {then.get(key, 'not set')}, not {now.get(key, 'unset')}"
                raise InputError(
                    f"cannot resume: {'the layers differ' if key == 'layers' else change}; "
                    f"for other settings, start a new run{hint}"
                )
        for key in ("data", "val"):
            if record.fingerprints.get(key) != fingerprints.get(key):
                raise InputError(f"cannot resume: {flag(key)} has changed since the run began")
        shapes = {name: tensor.shape for name, tensor in model.as_stored().graph.tensors.items()}
        stored = saved.tensors | saved.extras
        for name, values in stored.items():
            bare = name.removeprefix(BEFORE).removeprefix(AVERAGE).removeprefix(START)
            if values.shape != shapes.get(bare, shapes.get(bare.rpartition(".")[0])):
                raise InputError(f"{self.last} is damaged: {name} does not fit the network")

        def state(prefix: str, updates: int) -> State:
            own = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
            if missing := shapes.keys() - own.keys():
                raise InputError(f"{self.last} is damaged: it lacks {prefix}{min(missing)}")
            tensors = {name: own.pop(name) for name in shapes}
            return State(tensors, {k: v for k, v in own.items() if "/" not in k}, updates)

        before = None if record.updates_before is None else state(BEFORE, record.updates_before)
        averaged = any(name.startswith(AVERAGE) for name in stored)
        average = state(AVERAGE, 0).tensors if averaged else None
        start = {k.removeprefix(START): v for k, v in stored.items() if k.startswith(START)}
        if start and (missing := model.graph.tensors.keys() - start.keys()):
            raise InputError(f"{self.last} is damaged: it lacks {START}{min(missing)}")
        current = state("", record.updates)
        return Checkpoint(record.progress, current, before, average, start or None)

    def write_result(self, result: dict[str, Any]) -> None:
        encoded = msgspec.json.encode({**result, "format": RESULT_FORMAT})
        with write_whole(self.result) as file:
            file.write(msgspec.json.format(encoded) + b"\n")
        self._keep_permissions()
        if self.keeps_old_run and result["stopped"] != "signal":
            self._replace_old_run()


def read_result(folder: Path) -> dict[str, Any]:
    path = folder / "result.json"
    try:
        result = msgspec.json.decode(path.read_bytes(), type=dict)
    except (OSError, msgspec.MsgspecError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    check_format(result.get("format"), RESULT_FORMAT, str(path))
    return result


def _fixed(settings: Settings) -> dict[str, Any]:
    """The settings that a resumed run must repeat. The layers' devices are not among them."""
    return unplaced_settings(settings.fixed())
