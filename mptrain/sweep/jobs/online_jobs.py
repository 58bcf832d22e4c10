"""`mptrain online` as a sweep's job."""

import os
from typing import TYPE_CHECKING, Any

from mptrain.errors import InputError
from mptrain.online.flags import FLAGS, STANDARD_OUTPUT, read_names
from mptrain.online.model.cost_options import REDUCTIONS
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.options import parse_options
from mptrain.runtime.guard import NamedPath
from mptrain.sweep.jobs.job import ResolvedSettings

if TYPE_CHECKING:
    from mptrain.sweep.performers.process import JobContext

RUNNER = "mptrain.online.job"
_ROWS = {
    names.split()[-1][2:].replace("-", "_"): (names.split(), kind) for names, kind, *_ in FLAGS
}
ALTERNATIVES: tuple[tuple[str, ...], ...] = ()
ALIASES = {names[0][1:]: key for key, (names, _) in _ROWS.items() if len(names) > 1}
DECISIVE: tuple[str, ...] = ()
NEGATABLE: tuple[str, ...] = ()
INPUTS = ("data", "initial_regressor")
OUTPUTS = (
    "final_regressor",
    "vw_model",
    "readable_model",
    "invert_hash",
    "predictions",
    "raw_predictions",
)
# Jobs that hash in different ways would replace each other's cache. Each keeps a nameless one.
CACHING = ("cache", "cache_file", "kill_cache")
MODEL = "model.safetensors"
LEARNER = ("bit_precision", "ftrl", "coin", "lrq", "lrqfa", *REDUCTIONS)
OWN_FILES = ("job.json", "log.txt", ".job.lock")


def _is_list(key: str) -> bool:
    return _ROWS[key][1] not in (None, int, float, str, read_names)


def _items(text: str, has_columns: bool) -> list[str]:
    """Spaces separate a flag's values, but the name of a column may have one too."""
    items = text.split()
    are_whole = all("," in item or set(item) == {":"} for item in items)
    return items if are_whole or not has_columns else [text]


def kinds() -> dict[str, type]:
    scalars = {None: bool, int: int, float: float}
    return {key: scalars.get(kind, str) for key, (_, kind) in _ROWS.items()}


def defaults() -> dict[str, Any]:
    """The flags' defaults. Few have one, as a model that is read with -i brings its own."""
    return {"passes": 1, "random_seed": 0, "final_regressor": MODEL}


def unasked(values: dict[str, Any]) -> dict[str, Any]:
    """No default depends on the files."""
    return {}


def fetch(choices: dict[str, Any]) -> None:
    """Nothing is downloaded."""


def input_files(key: str, path: str) -> list[NamedPath]:
    """Every file that a job may read because a setting has this path."""
    return [(f"--{key}", path)]


def to_arguments(values: dict[str, Any]) -> list[str]:
    """The arguments of the same run made alone."""
    words = []
    for key, value in values.items():
        flag = _ROWS[key][0][-1]
        for item in value if isinstance(value, list) else [value]:
            if item is True:
                words.append(flag)
            elif str(item).startswith("-"):
                words.append(f"{flag}={item}")
            else:
                words += [flag, str(item)]
    return words


def resolve_settings(given: dict[str, Any]) -> ResolvedSettings:
    values: dict[str, Any] = {}
    for key, value in given.items():
        if key in INPUTS:
            values[key] = os.path.abspath(os.path.expanduser(value))
        elif key in OUTPUTS:
            values[key] = os.path.basename(value)
            if value in STANDARD_OUTPUT or values[key] in ("", *OWN_FILES):
                raise InputError(f"--{key} cannot be {value}: it names a file in the job's folder")
        elif _is_list(key):
            values[key] = _items(value, "target" in given) if isinstance(value, str) else value
        elif value is not False and key not in CACHING:
            values[key] = value
    if "data" not in values:
        raise InputError("--data is needed: a sweep's jobs cannot share stdin")
    if not values.get("testonly"):
        values.setdefault("final_regressor", MODEL)
    options = parse_options(to_arguments(values))
    if options.audit or options.answers in STANDARD_OUTPUT:
        raise InputError("a sweep's jobs have no stdout: leave out --audit, and give -p a file")
    values |= {k: _ROWS[k][1](v) for k, v in values.items() if _ROWS[k][1] in (int, float)}
    return ResolvedSettings(values, {key: [values[key]] for key in INPUTS if key in values})


def perform(values: dict[str, Any], context: "JobContext") -> dict[str, Any]:
    from mptrain.online.job import run_online
    from mptrain.online.model.storage import stored_schema
    from mptrain.online.pipeline import kernels_for
    from mptrain.runtime.cache import compile_missing

    outputs = {key: context.folder / values[key] for key in OUTPUTS if key in values}
    options = parse_options(to_arguments(values | outputs))
    pool = context.pool(options.workers)
    # With -i the flags need not make a model by themselves, so only these are taken.
    flags = {key: value for key, value in options.learning.items() if key in LEARNER}
    if options.table or stored_schema(options.initial_regressor):
        from mptrain.online.tables.recipe import MOST_BITS  # Loads the readers of tables.

        flags = {"bit_precision": MOST_BITS} | flags
        flags |= {key: ("ab1",) for key in ("lrq", "lrqfa") if key in flags}  # They name columns.
    learner = Hyperparameters(**flags)
    compile_missing(kernels_for(learner, options).values())
    context.reserve(4 * learner.slot_floats * 2**learner.bit_precision)
    context.begin()
    return run_online(options, pool, context.stop)
