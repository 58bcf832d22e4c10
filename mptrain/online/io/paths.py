"""The checks on all of a run's paths, before any learning."""

import os
from pathlib import Path

from mptrain.errors import InputError
from mptrain.online.io.data import Data
from mptrain.online.model.readable import is_readable_model
from mptrain.online.model.vw_binary import is_vw_model
from mptrain.online.options import STANDARD_OUTPUT, Options
from mptrain.runtime.files import remove_stale_drafts
from mptrain.runtime.guard import NamedPath, check_outputs


def _check_writable(path: str) -> None:
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if os.path.exists(path) and not os.path.isfile(path):
        return
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")


def prepare_outputs(options: Options, data: Data, saves: bool, tagged: str | None = None) -> None:
    """Refuse an output that cannot be written or that would destroy a file of the run, and remove
    the drafts that killed runs left of the others.

    `saves` is whether this process writes the model. `tagged` is the file that a line with the tag
    `save_NAME` names, in place of `-f`.
    """
    streams = {
        "-p": options.answers,
        "-r": options.raw_predictions,
        "--cache_file" if options.cache_file else "-c": data.cache_path,
    }
    binary = {"the tag save_": tagged} if tagged else {"-f": options.final_regressor}
    text = {"--readable_model": options.readable_model, "--invert_hash": options.invert_hash}
    theirs = {"--vw_model": options.vw_model}
    outputs = streams | binary | text | theirs if saves else streams
    files = {flag: path for flag, path in outputs.items() if path and path not in STANDARD_OUTPUT}
    for path in files.values():
        _check_writable(path)

    written: list[NamedPath] = list(files.items())
    if options.audit or any(path in STANDARD_OUTPUT for path in outputs.values()):
        written.append(("stdout", "/dev/stdout"))
    check_outputs(data.inputs, written)
    if model := options.initial_regressor:
        # A model may be updated in place, but not turned into another form.
        updates = text if is_readable_model(model) else binary
        if is_vw_model(model):
            updates = theirs
        check_outputs([("-i", model)], [pair for pair in written if pair[0] not in updates])

    for path in files.values():
        remove_stale_drafts(path)
