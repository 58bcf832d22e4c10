"""Finds the tasks, and says which of them reads some data, learns from it, or runs a model."""

import functools
from collections.abc import Iterable

from mptrain.data.own_reading import OwnReading
from mptrain.data.preprocessing import Preprocessing, TargetKind
from mptrain.errors import InputError
from mptrain.net.layers.discovery import modules_of
from mptrain.net.model import Model
from mptrain.settings.settings import Settings
from mptrain.tasks.base import Task


@functools.cache
def all_tasks() -> tuple[Task, ...]:
    """The `TASKS` of every module and folder in `mptrain.tasks`."""
    modules = modules_of("mptrain.tasks")
    return tuple(task for module in modules for task in getattr(module, "TASKS", ()))


@functools.cache
def named_tasks() -> dict[str, Task]:
    """The task of each value of --task, which is no special case of another."""
    general_first = sorted(all_tasks(), key=_depth)
    names = sorted({task.name for task in general_first})
    return {name: next(task for task in general_first if task.name == name) for name in names}


def default_task(kind: TargetKind) -> Task:
    """The task for data with that kind of target."""
    tasks = named_tasks().values()
    return next(task for task in tasks if task.is_default and task.target_kind == kind)


def task_asked_for(settings: Settings) -> Task:
    """The task that reads the data. The base class does, where the data is to decide."""
    return _most_special(task for task in all_tasks() if task.is_asked_for(settings)) or Task()


def task_of_data(preprocessing: Preprocessing) -> Task:
    """The task that learns from data that has been read."""
    own = [task for task in all_tasks() if task.name == preprocessing.task]
    task = _most_special(task for task in own if task.suits(preprocessing))
    if task is None:
        raise InputError(f"the task {preprocessing.task} cannot learn from this data")
    return task


def task_of_model(model: Model) -> Task:
    """The task that runs a stored model."""
    if isinstance(model.preprocessing, OwnReading):
        from mptrain.tasks.online.task import task_of  # Loads the readers of tables.

        return task_of(model)
    task = _most_special(task for task in all_tasks() if task.serves(model))
    if task is None:
        name = model.preprocessing.task[:60]
        raise InputError(f"this mptrain cannot run a model of the task {name!r}: upgrade mptrain")
    return task


def _most_special(tasks: Iterable[Task]) -> Task | None:
    return max(tasks, key=_depth, default=None)


def _depth(task: Task) -> int:
    """How many classes it derives from, which is more for a special case than for its parent."""
    return len(type(task).__mro__)
