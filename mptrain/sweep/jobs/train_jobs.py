"""`mptrain train` as a sweep's job."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from mptrain.api.inputs import inputs_key, load_inputs, unasked_choices
from mptrain.api.run import run_training
from mptrain.api.settings import (
    check_machine,
    gather_settings,
    graph_of,
    read_config,
    resolve,
    schema,
)
from mptrain.api.tasks import task_of_data
from mptrain.data.arrays.idx import labels_beside
from mptrain.data.dataset import Dataset
from mptrain.data.prefetcher import WORKING_SET_BYTES
from mptrain.data.sources import files_of
from mptrain.errors import InputError
from mptrain.net.backbones.families import local_files
from mptrain.runs.ownership import backbone_files, initial_model
from mptrain.runtime.guard import NamedPath
from mptrain.settings.config import as_begun
from mptrain.settings.groups import DATA_PATHS, PATHS
from mptrain.settings.groups import NEGATABLE as NEGATABLE
from mptrain.settings.schema import choices, flag
from mptrain.settings.settings import Settings
from mptrain.sweep.jobs.job import ResolvedSettings
from mptrain.tasks.supervised.default_backbone import FROM_NOTHING, fetch_default
from mptrain.training.inputs import Inputs
from mptrain.training.run import Hooks

if TYPE_CHECKING:
    from mptrain.sweep.performers.process import JobContext

RUNNER = "mptrain.api.run"
# The keys that name files to read.
INPUTS = ("config", *DATA_PATHS, "init_from", "backbone")
# The keys that decide `unasked`, besides those that decide how the data is read.
DECISIVE = ("backbone", "finetune", "loss", "normalize", *FROM_NOTHING)
ALIASES: dict[str, str] = {}
ALTERNATIVES = (("epochs", "blocks"),)
# Bytes for each weight: itself, its gradient, the optimiser's state and the copies for saving.
WEIGHT_BYTES = 40
# And for each activation of a batch: itself and its gradient.
ACTIVATION_BYTES = 8


def _kind(hint: Any) -> type:
    def leaves(hint: Any) -> list[Any]:
        return [leaf for part in get_args(hint) for leaf in leaves(part)] or [hint]

    found = [*leaves(hint), *map(type, choices(hint))]
    return next((kind for kind in (str, bool, float, int) if kind in found), str)


def kinds() -> dict[str, type]:
    return {"config": str} | {key: _kind(hint) for key, hint in schema().types.items()}


def defaults() -> dict[str, Any]:
    return Settings(save_every=1).stored()


def _without_needless(values: dict[str, Any]) -> dict[str, Any]:
    """The values without two that the run would choose anyway, and that so make no other job."""
    has_plain_net = values.keys() & {"net", "layers"} and not values.keys() & {"backbone", "task"}
    is_table = "target" in values and "labels" not in values
    usual: dict[str, Any] = {}
    if "optimizer" in values or is_table or has_plain_net:
        usual["warmup"] = 0.0
    if not values.keys() & {"target", "loss", "class_weight"}:
        usual["metric"] = "error"
    return {key: value for key, value in values.items() if value != usual.get(key)}


def resolve_settings(given: dict[str, Any]) -> ResolvedSettings:
    for key in given.keys() & schema().types.keys():
        # Spreadsheets capitalise words.
        if isinstance(given[key], str) and given[key].lower() in choices(schema().types[key]):
            given[key] = given[key].lower()
    config = given.pop("config", None)
    settings = gather_settings(given, config)
    if settings.data.data is None:
        raise InputError("--data is needed")
    if settings.machine.mpi:
        raise InputError("a sweep's jobs cannot use mpi")
    values = _without_needless(settings.stored())
    # A config's choice of cores was for a run alone.
    for key in {"workers", "cpus"} - given.keys():
        values.pop(key, None)
    inputs = {key: _files(values[key]) for key in PATHS if key in values}
    if files := local_files(settings.network.backbone):
        inputs["backbone"] = list(map(str, files))
    return ResolvedSettings(values, inputs, repr(inputs_key(settings)))


def unasked(values: dict[str, Any]) -> dict[str, Any]:
    """The defaults that follow from a look at a job's files."""
    return unasked_choices(_given(values))


def fetch(choices: dict[str, Any]) -> None:
    """Downloads what those defaults need."""
    if "backbone" in choices:
        fetch_default()


def _given(values: dict[str, Any]) -> Settings:
    """A job's settings. A fixed default was not given, and so must not win over a recipe."""
    fixed = Settings().stored()
    return Settings(**{key: value for key, value in values.items() if value != fixed.get(key)})


def _files(path: str) -> list[str]:
    named = "images" in Path(path).name.lower() and Path(path).is_file()
    labels = labels_beside(Path(path)) if named else None
    return [path, str(labels)] if labels else [path]


def input_files(key: str, path: str) -> list[NamedPath]:
    """Every file that a job may read because a setting has this path."""
    if key in DATA_PATHS:
        return files_of(flag(key), path)
    if key == "backbone":
        return backbone_files(path)
    if key == "init_from":
        return [initial_model(path)]
    return [("the config", path)]


def to_arguments(values: dict[str, Any]) -> list[str]:
    """The run folder's config says it all."""
    return []


def _load(settings: Settings) -> Inputs:
    train, val, test = load_inputs(settings)
    for part in filter(None, (train, val)):
        _ = part.fingerprint  # Computed once here, it travels with the data.
    return Inputs(train, val, test if test is None or settings.data.stream else test.shared())


def _as_begun(settings: Settings) -> Settings:
    """The settings with the defaults that the job began with, if it has a checkpoint."""
    folder = Path(settings.output.out or "")
    if not all((folder / name).exists() for name in ("config.toml", "last.safetensors")):
        return settings
    earlier = as_begun(read_config(folder / "config.toml"))
    return settings.with_defaults(
        {k: v for k, v in earlier.items() if k not in ("workers", "cpus")}
    )


def _network_bytes(settings: Settings, data: Dataset) -> int:
    graph = graph_of(settings, data.preprocessing)
    batch = min(settings.optimizer.batch_size or 1, len(data))
    size = WEIGHT_BYTES * sum(tensor.size for tensor in graph.tensors.values())
    size += ACTIVATION_BYTES * batch * sum(shape.size for shape in graph.shapes.values())
    return size if data.resident else size + 2 * WORKING_SET_BYTES


def perform(values: dict[str, Any], context: "JobContext") -> dict[str, Any]:
    settings = _given(values).replace(out=str(context.folder), resume=True)
    check_machine(settings)
    pool = context.pool(1 if settings.machine.engine == "xla" else settings.machine.workers)
    begun = _as_begun(settings)
    if inputs_key(begun) == inputs_key(settings):
        inputs = context.inputs(lambda: _load(settings))
    else:
        inputs = _load(begun)
    settings = begun
    resolved = resolve(settings, inputs.train)
    task = task_of_data(inputs.train.preprocessing)
    context.reserve(task.run_bytes(inputs.train) or _network_bytes(resolved, inputs.train))

    metric = resolved.stopping.metric or "error"

    def on_block(block: Any) -> str | None:
        prune = block.block and context.should_prune(block.block, block.rank(metric)[0])
        return "pruned" if prune else None

    hooks = Hooks(context.stop.is_set, on_block, on_start=context.begin)
    return run_training(settings, pool, inputs, hooks)
