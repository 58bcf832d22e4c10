"""Finds out which samples the model of --init-from has learnt."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mptrain.api.settings import read_config
from mptrain.data.learnt import UNKNOWN, Learnt
from mptrain.errors import InputError
from mptrain.net.model import Model, read_model
from mptrain.runs.ownership import NETWORKS, VALIDATED
from mptrain.runtime.progress import silence
from mptrain.settings.config import as_begun
from mptrain.settings.settings import Settings
from mptrain.training.inputs import Inputs
from mptrain.training.warm_start.record import hashed_columns, hashes_of, record_of

BEST = "best.safetensors"
LAST = "last.safetensors"

# Reads the data of a run whose earlier model has that record.
Loader = Callable[[Settings, Learnt | None], Inputs]


def earlier_record(settings: Settings, load: Loader) -> Learnt | None:
    """The record that a run starts from. None if it is no warm start, or began without one."""
    if not settings.network.init_from:
        return None
    checkpoint = Path(settings.output.out or "", LAST)
    if settings.output.resume and os.path.exists(checkpoint):
        # The earlier model may have been replaced since, even by this run.
        return read_model(checkpoint).learnt
    return _record_in(_file_of(settings.network.init_from), load)


def _file_of(path: str) -> Path:
    return Path(path, BEST) if os.path.isdir(path) else Path(path)


def _record_in(path: Path, load: Loader) -> Learnt:
    model = read_model(path)
    if model.learnt and model.checkpoint is None:
        return model.learnt
    path = path.resolve()
    if path.name not in (BEST, LAST, VALIDATED, NETWORKS):
        return UNKNOWN
    # What the readers say of another run's data would be taken for this one's.
    with suppress(InputError), silence():
        # A checkpoint has only the record that its run began with.
        return read_model(path.parent).learnt or _from_data(model, path, load)
    return UNKNOWN


def _from_data(model: Model, path: Path, load: Loader) -> Learnt:
    """The record of a model that has none, if its run's data is still as it was."""
    folder = path.parent
    settings = Settings(**as_begun(read_config(folder / "config.toml")))
    settings = settings.replace(out=str(folder), resume=True, stream=True, test=None)
    checkpoint = read_model(folder / LAST)
    train = load(settings, checkpoint.learnt).train
    if (checkpoint.checkpoint or {}).get("fingerprints", {}).get("data") != train.fingerprint:
        return UNKNOWN
    earlier = checkpoint.learnt or Learnt()
    if settings.network.init_from and not checkpoint.learnt:
        start = _file_of(settings.network.init_from)
        # A file that is not older has replaced the one that the run began with.
        is_original = start.is_file() and start.stat().st_mtime_ns < path.stat().st_mtime_ns
        earlier = _record_in(start, load) if is_original else UNKNOWN
        if earlier.columns != hashed_columns(train, None):
            earlier = UNKNOWN
    return record_of(train, hashes_of(train, settings.data.data), model.graph, earlier)
