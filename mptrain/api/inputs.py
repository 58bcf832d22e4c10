"""Has a run's task read its data."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mptrain.api.earlier import LAST, earlier_record
from mptrain.api.tasks import default_task, named_tasks, task_asked_for, task_of_data
from mptrain.data.leaks import without_leaks
from mptrain.data.learnt import Learnt
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source, is_table
from mptrain.errors import InputError
from mptrain.net.backbones.hub import DEFAULT
from mptrain.net.model import read_model
from mptrain.runs.progress import RANKINGS
from mptrain.settings.groups import DATA_PATHS
from mptrain.settings.settings import Settings
from mptrain.tasks.supervised.default_backbone import fetch_default, photo_defaults
from mptrain.training import inputs, validation
from mptrain.training.backbone import network_on
from mptrain.training.inputs import Inputs
from mptrain.training.warm_start import unlearnt

log = logging.getLogger("mptrain")


def read_options_of(settings: Settings) -> ReadOptions:
    """What the readers are asked for these settings."""
    kind = named_tasks()[settings.task].target_kind if settings.task else None
    general = inputs.read_options_of(settings.data, settings.table, settings.network, kind)
    if _resumes_whole_table(settings):
        general = replace(general, whole_table=True)
    return task_asked_for(settings).read_options(settings, general)


def _resumes_whole_table(settings: Settings) -> bool:
    """Whether the run to go on with has judged all rows of its table, as older ones always did."""
    checkpoint = Path(settings.output.out or "", LAST)
    data = settings.data.data
    if not (settings.output.resume and checkpoint.exists()):
        return False
    if not (settings.table.target or (data and is_table(data, expected=False))):
        return False
    table = read_model(checkpoint).preprocessing.table
    return bool(table and not table.sampled)


def unasked_choices(settings: Settings) -> dict[str, Any]:
    """The defaults that follow from a look at the files, and decide how those are read."""
    choices = photo_defaults(settings, read_options_of(settings))
    if settings.network.finetune and not (settings.network.backbone or "backbone" in choices):
        raise InputError(f"--finetune needs --backbone, such as {DEFAULT}")
    return choices


def fetched_choices(settings: Settings) -> dict[str, Any]:
    """The same, once any backbone among them has been downloaded."""
    choices = unasked_choices(settings)
    if "backbone" in choices:
        fetch_default()
    return choices


def inputs_key(settings: Settings) -> tuple[Any, ...]:
    """A key that is equal for settings that `load_inputs` treats alike."""
    network = settings.network
    read_options = replace(
        read_options_of(settings), earlier=None, whole_table=settings.table.whole_table
    )
    own = settings.group(task_asked_for(settings).options) if settings.task else None
    paths = [getattr(settings.data, key) for key in DATA_PATHS]
    start = settings.network.init_from
    ranks = settings.stopping.metric in RANKINGS
    # These decide how photos are validated.
    of_photos = (network.has_layers, network.finetune, bool(network.augment))
    splits = (
        settings.data.split,
        settings.data.folds,
        settings.data.likeliest,
        None if settings.table.target and not settings.data.labels else of_photos,
    )
    # A backbone decides the size of photos, and a table's texts are encoded as it is read.
    encoder = network.backbone, settings.machine.int8 if settings.table.target else None
    return (
        settings.task,
        own,
        read_options,
        start,
        encoder,
        settings.data.stream,
        ranks,
        splits,
        *paths,
    )


def load_inputs(settings: Settings, arrays: Mapping[str, Source] | None = None) -> Inputs:
    """The run's data, which knows its task. `arrays` stands in for the paths of its parts."""
    return load_after(settings, earlier_record(settings, load_after), arrays)


def load_after(
    settings: Settings, earlier: Learnt | None, arrays: Mapping[str, Source] | None = None
) -> Inputs:
    """The same, given the record of what the model of --init-from has learnt."""
    sources = {key: getattr(settings.data, key) for key in ("data", "val", "test")}
    sources |= arrays or {}
    if sources["data"] is None:
        raise InputError("--data is needed")
    read_options = replace(
        read_options_of(settings), key_columns=earlier.columns if earlier else ()
    )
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
    task = task_of_data(preprocessing)
    share = task.default_share(settings, parts.train)
    share = 0.0 if parts.val else share
    if settings.data.split != "random":
        parts = _without_leaks(parts, settings, share)
    if earlier:
        parts = unlearnt.without_learnt(parts, settings.data, earlier)
    if settings.network.init_from and sources["val"] is None:
        unlearnt.report_no_score(parts.train, _is_split(parts, settings, share))
    parts = validation.held_out(parts, settings.data, share)
    if settings.stopping.metric in RANKINGS:
        validation.check_rankable(settings.stopping.metric, parts.val)
    if log.isEnabledFor(logging.INFO):
        task.describe_inputs(parts)
        for other in named_tasks().values():
            if line := other.hint(sources["data"], read_options, parts.train):
                log.info(line)
    return parts


def _is_split(parts: Inputs, settings: Settings, default_share: float) -> bool:
    """Whether some training samples will be held out, once or fold by fold."""
    data = settings.data
    share = default_share if data.val_split is None else data.val_split
    # On a backbone, a recipe may yet choose to cross-validate.
    network = network_on(settings.network, parts.train.preprocessing)
    may_fold = network.backbone and data.val_split is None and not parts.val
    return bool(share or data.folds or may_fold)


def _without_leaks(parts: Inputs, settings: Settings, default_share: float) -> Inputs:
    """The parts with their copies found, as far as any score depends on that."""
    data = settings.data
    given = {key: part for key in ("val", "test") if (part := getattr(parts, key))}
    # So may that of a default network, to find a threshold for a rare class.
    is_open = not (settings.network.has_layers or parts.val) and data.val_split is None
    is_binary = len(parts.train.preprocessing.labels.get("y", ())) == 2
    may_fold = is_open and is_binary and not parts.train.preprocessing.table
    splits = may_fold or _is_split(parts, settings, default_share)
    if not (splits or given):
        return parts
    train, left = without_leaks(parts.train, given, splits, data.folds or 0)
    return Inputs(train, left.get("val"), left.get("test"))
