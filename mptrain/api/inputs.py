"""Has a run's task read its data."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.api.tasks import default_task, named_tasks, task_asked_for, task_of_data
from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.runs.progress import RANKINGS
from mptrain.settings.groups import DATA_PATHS
from mptrain.settings.settings import Settings
from mptrain.training import inputs
from mptrain.training.inputs import Inputs

log = logging.getLogger("mptrain")


def read_options_of(settings: Settings) -> ReadOptions:
    """What the readers are asked for these settings."""
    kind = named_tasks()[settings.task].target_kind if settings.task else None
    general = inputs.read_options_of(settings.data, settings.table, settings.network, kind)
    return task_asked_for(settings).read_options(settings, general)


def inputs_key(settings: Settings) -> tuple[Any, ...]:
    """A key that is equal for settings that `load_inputs` treats alike."""
    read_options = replace(read_options_of(settings), earlier=None)
    own = settings.group(task_asked_for(settings).options) if settings.task else None
    paths = [getattr(settings.data, key) for key in DATA_PATHS]
    start = settings.network.init_from if read_options.features == "rich" else None
    ranks = settings.stopping.metric in RANKINGS
    return (settings.task, own, read_options, start, settings.data.stream, ranks, *paths)


def load_inputs(settings: Settings, arrays: Mapping[str, Source] | None = None) -> Inputs:
    """The run's data, which knows its task. `arrays` stands in for the paths of its parts."""
    sources = {key: getattr(settings.data, key) for key in ("data", "val", "test")}
    sources |= arrays or {}
    if sources["data"] is None:
        raise InputError("--data is needed")
    read_options = read_options_of(settings)
    if sources["val"] is not None:
        if settings.data.val_split:
            raise InputError("--val and --val-split cannot go together")
        read_options = replace(read_options, val_split=0.0, bagged=False)
    parts = task_asked_for(settings).read(settings, read_options, sources)
    preprocessing = parts.train.preprocessing
    kind = read_options.target_kind or preprocessing.target_kind
    preprocessing = replace(preprocessing, task=settings.task or default_task(kind).name)
    for part in filter(None, parts):
        part.preprocessing = preprocessing
    if settings.data.folds and not (preprocessing.table and preprocessing.table.target):
        raise InputError("--folds is for a table with a --target")
    if settings.stopping.metric in RANKINGS:
        _check_rankable(settings.stopping.metric, parts.val)
    if log.isEnabledFor(logging.INFO):
        inputs.describe_inputs(parts, task_of_data(preprocessing).describe(preprocessing))
    return parts


def _check_rankable(metric: str, val: Dataset | None) -> None:
    if val is None or "y" not in val.preprocessing.labels:
        raise InputError(f"--metric {metric} needs a classifier, and --val or --val-split")
    if np.count_nonzero(val.class_sizes()) < 2:
        raise InputError(f"--metric {metric} needs two classes in the validation data: give more")
