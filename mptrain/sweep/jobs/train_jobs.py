"""`mptrain train` as a sweep's job."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from msgspec.structs import replace

from mptrain.data.arrays.idx import labels_beside
from mptrain.data.sources import files_of
from mptrain.errors import InputError
from mptrain.net.backbones.hub import local_files
from mptrain.runs.ownership import backbone_files, initial_model
from mptrain.runtime.guard import NamedPath
from mptrain.settings.config import gather_settings, read_config, stored_settings
from mptrain.settings.schema import DATA_PATHS, PATHS, Settings, choices, flag, setting_types
from mptrain.sweep.jobs.job import ResolvedSettings
from mptrain.training.inputs import Inputs, inputs_key, load_inputs, read_options_of

if TYPE_CHECKING:
    from mptrain.sweep.performers.process import JobContext

RUNNER = "mptrain.api.run"
# The keys that name files to read.
INPUTS = ("config", *DATA_PATHS, "init_from", "backbone")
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
    return {"config": str} | {key: _kind(hint) for key, hint in setting_types().items()}


@functools.cache
def defaults() -> dict[str, Any]:
    return stored_settings(Settings(metric="error"))


def resolve_settings(given: dict[str, Any]) -> ResolvedSettings:
    for key in given.keys() & setting_types().keys():
        # Spreadsheets capitalise words.
        if isinstance(given[key], str) and given[key].lower() in choices(setting_types()[key]):
            given[key] = given[key].lower()
    config = given.pop("config", None)
    settings = gather_settings(given, config)
    if settings.data is None:
        raise InputError("--data is needed")
    if settings.mpi:
        raise InputError("a sweep's jobs cannot use mpi")
    values = stored_settings(settings)
    # A config's choice of cores was for a run alone.
    for key in {"workers", "cpus"} - given.keys():
        values.pop(key, None)
    inputs = {key: _files(values[key]) for key in PATHS if key in values}
    if files := local_files(settings.backbone):
        inputs["backbone"] = list(map(str, files))
    return ResolvedSettings(values, inputs, repr(inputs_key(settings)))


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
    return Inputs(train, val, test if test is None or settings.stream else test.shared())


def _as_begun(settings: Settings) -> Settings:
    """A job that has a checkpoint keeps the defaults that it began with."""
    folder = Path(settings.out or "")
    if not all((folder / name).exists() for name in ("config.toml", "last.safetensors")):
        return settings
    earlier = read_config(folder / "config.toml")
    open_keys = [key for key in earlier if getattr(settings, key) is None]
    return replace(
        settings, **{key: earlier[key] for key in open_keys if key not in ("workers", "cpus")}
    )


def perform(values: dict[str, Any], context: "JobContext") -> dict[str, Any]:
    from mptrain.api.run import run_training
    from mptrain.data.prefetcher import WORKING_SET_BYTES
    from mptrain.engines.factory import check_engine
    from mptrain.training.build import build_graph
    from mptrain.training.defaults import resolve
    from mptrain.training.loop import Hooks

    settings = Settings(**values, out=str(context.folder), resume=True)
    check_engine(settings)
    pool = context.pool(1 if settings.engine == "xla" else settings.workers)
    begun = _as_begun(settings)
    if read_options_of(begun).features == read_options_of(settings).features:
        inputs = context.inputs(lambda: _load(settings))
    else:
        inputs = _load(begun)
    settings = begun
    resolved = resolve(settings, inputs.train)
    graph = build_graph(resolved, inputs.train.preprocessing)
    batch = min(resolved.batch_size or 1, len(inputs.train))
    size = WEIGHT_BYTES * sum(tensor.size for tensor in graph.tensors.values())
    size += ACTIVATION_BYTES * batch * sum(shape.size for shape in graph.shapes.values())
    if not inputs.train.resident:
        size += 2 * WORKING_SET_BYTES
    context.reserve(size)

    metric = resolved.metric or "error"

    def on_block(block: Any) -> str | None:
        prune = block.block and context.should_prune(block.block, block.rank(metric)[0])
        return "pruned" if prune else None

    hooks = Hooks(context.stop.is_set, on_block, on_start=context.begin)
    return run_training(settings, pool, inputs, hooks)
