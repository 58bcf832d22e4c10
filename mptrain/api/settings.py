"""All settings of a run, shared and the tasks' own, and how their values come about."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from mptrain.api.tasks import all_tasks, named_tasks, task_asked_for, task_of_data
from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.engines.factory import check_engine, check_placement
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.settings import config
from mptrain.settings.groups import Group, OptimizerSettings, StoppingSettings, StrategySettings
from mptrain.settings.schema import Schema, flag
from mptrain.settings.settings import SHARED_GROUPS, Settings
from mptrain.tasks.base import Task
from mptrain.training.build import build_graph
from mptrain.training.defaults import with_general_defaults

OF_TRAINED_NETWORKS = (
    "init_from",
    "finetune",
    "normalize",
    "augment",
    "first_size",
    "loss",
    "loss_border",
    "label_smoothing",
    "class_weight",
    "mpi",
)


def task_groups() -> list[type[Group]]:
    """The groups of the tasks' own options."""
    return list(dict.fromkeys(task.options for task in all_tasks() if task.options is not Group))


@functools.cache
def schema() -> Schema:
    """Every key that `train` takes."""
    names: Any = Literal[tuple(named_tasks())]
    field = ("task", Annotated[names | None, "by default, the targets decide"], None)
    choice: Any = msgspec.defstruct("TaskChoice", [field], bases=(Group,), frozen=True)
    return Schema((choice, *SHARED_GROUPS, *task_groups()))


def read_config(path: str | Path) -> dict[str, Any]:
    """The settings that a file gives. Its paths are relative to its own folder."""
    return config.read_config(path, schema())


def gather_settings(given: Mapping[str, Any], file: str | Path | None = None) -> Settings:
    """The user's flags, config and preset, with those defaults that come before the data."""
    values = config.merged(schema(), given, file)
    if "class_weight" in values:
        # The plain error would prefer a model that ignores the rare class.
        values.setdefault("metric", "loss")
    settings = Settings(**values)
    task = task_asked_for(settings)
    for group in task_groups():
        foreign = [key for key in group.__struct_fields__ if values.get(key)]
        if foreign and group is not task.options:
            raise InputError(f"{flag(foreign[0])} needs {group.needs}")
    if task.loss is None:
        _refuse_training_flags(task, settings, given)
    return task.prepare(settings)


def _refuse_training_flags(task: Task, settings: Settings, flags: Mapping[str, Any]) -> None:
    """Refuses what only the block loop heeds. A stored config may have its defaults, though."""
    groups = (OptimizerSettings, StoppingSettings, StrategySettings)
    keys = [key for group in groups for key in group.__struct_fields__ if key != "seed"]
    refused = [key for key in keys if flags.get(key) is not None]
    if settings.stopping.epochs == 1 and "epochs" in refused:
        refused.remove("epochs")  # One pass is what such a task makes.
    refused += [key for key in OF_TRAINED_NETWORKS if settings.chosen.get(key)]
    if refused:
        raise InputError(f"{flag(refused[0])} does not apply: --task {task.name} trains no weights")


def check_machine(settings: Settings) -> None:
    """Refuses, before any data is loaded, an engine or devices that the run cannot have."""
    machine = settings.machine
    check_engine(machine)
    check_placement(machine, settings.network)
    if machine.mpi and not machine.sync_every and settings.optimizer.skip_below is not None:
        raise InputError("--mpi with --skip-below needs --sync-every")


def graph_of(settings: Settings, preprocessing: Preprocessing) -> Graph:
    """The whole network for such data, from settings that have layers."""
    return build_graph(settings.network, task_of_data(preprocessing).head(preprocessing))


def resolve(settings: Settings, data: Dataset) -> Settings:
    """The settings with every choice made: by the user, or the task's recipe, or in general."""
    task = task_of_data(data.preprocessing)
    for key in ("recall", "precision"):
        if getattr(settings.data, key) and key not in task.request_options:
            raise InputError(f"{flag(key)} needs a classifier of two classes")
    recipe: dict[str, Any] = {"task": task.name, **task.recipe(settings, data)}
    # A table's share is not stored, since one that is given also says not to learn those rows.
    if data.subset is not None and not data.preprocessing.table:
        recipe["val_split"] = task.default_share(settings, data)
    settings = settings.with_task_options(task.options).with_defaults(recipe)
    return settings if task.loss is None else with_general_defaults(settings, data)
