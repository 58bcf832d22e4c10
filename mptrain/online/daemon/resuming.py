"""Which model a learning daemon starts from, so that a restart never discards what it saved."""

import dataclasses
import logging
from pathlib import Path

from mptrain.errors import InputError
from mptrain.online.io.ownership import RECOGNISERS
from mptrain.online.io.paths import has_content
from mptrain.online.options import Options
from mptrain.runtime.guard import identity

log = logging.getLogger("mptrain")


def resumed(options: Options) -> Options:
    """Return the options with the file of `-f` as `-i`, if an earlier run has written it."""
    saved = {
        flag: path
        for flag, path in options.model_files.items()
        if has_content(path) and RECOGNISERS[flag](Path(path))
    }
    if not saved or options.overwrite:
        return options
    start = options.initial_regressor
    if start and identity(start) in map(identity, saved.values()):
        return options
    if not start and "-f" in saved:
        log.info(f"going on from {saved['-f']}")
        return dataclasses.replace(options, initial_regressor=saved["-f"])
    flag, path = next(iter(saved.items()))
    raise InputError(
        f"the daemon would discard the model in {flag} {path}: give -i {path} to go on from it, "
        "or --overwrite to replace it"
    )
