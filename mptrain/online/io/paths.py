"""The checks on all of a run's paths, before any learning."""

import os
from pathlib import Path

from mptrain.errors import InputError
from mptrain.online.flags import STANDARD_OUTPUT
from mptrain.online.io.data import Data
from mptrain.online.io.ownership import RECOGNISERS
from mptrain.online.model.readable import is_readable_model
from mptrain.online.model.vw_binary import is_vw_model
from mptrain.online.options import Options
from mptrain.runtime.files import remove_stale_drafts
from mptrain.runtime.guard import NamedPath, check_outputs, check_replaceable


def check_writable(path: str) -> None:
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if os.path.exists(path) and not os.path.isfile(path):
        return
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")


def has_content(path: str) -> bool:
    """Return whether writing an output would replace a file that is not empty."""
    return path not in STANDARD_OUTPUT and os.path.isfile(path) and os.path.getsize(path) > 0


def _updates_of(model: str) -> tuple[str, ...]:
    """Return the flags that write a model in the form of this file."""
    if is_vw_model(model):
        return ("--vw_model",)
    return ("--readable_model", "--invert_hash") if is_readable_model(model) else ("-f",)


def prepare_outputs(options: Options, data: Data, saves: bool) -> None:
    """Refuse an output that cannot be written or would destroy a file, and remove stale drafts.

    `saves` is whether this process writes the model.
    """
    streams = {
        "-p": options.answers,
        "-r": options.raw_predictions,
        "--cache_file" if options.cache_file else "-c": data.cache_path,
    }
    outputs = streams | options.model_files if saves else streams
    files = {flag: path for flag, path in outputs.items() if path and path not in STANDARD_OUTPUT}
    for path in files.values():
        check_writable(path)

    written: list[NamedPath] = list(files.items())
    if options.audit or any(path in STANDARD_OUTPUT for path in outputs.values()):
        written.append(("stdout", "/dev/stdout"))
    check_outputs(data.inputs, written)
    if model := options.initial_regressor:
        # A model may be updated in place, but not turned into another form.
        updates = _updates_of(model)
        check_outputs([("-i", model)], [pair for pair in written if pair[0] not in updates])

    for flag, path in files.items():
        check_replaceable(flag, [path], RECOGNISERS[flag], options.overwrite)
        remove_stale_drafts(path)
