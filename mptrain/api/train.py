"""`mptrain.train`."""

import os
from pathlib import Path
from typing import Any

from mptrain.api.run import run_training
from mptrain.engines.factory import engine_options, make_pool
from mptrain.errors import InputError
from mptrain.runs.folder import RunFolder
from mptrain.settings.config import gather_settings
from mptrain.training.inputs import load_inputs


def train(config: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    """Train a network, and return what `mptrain train --print-json` prints.

    Every flag of the command is a keyword. `data`, `val` and `test` may also be an array, a pair
    `(x, y)` or a mapping of arrays by name. Failures are InputError and RunError.

        result = mptrain.train(data=(x, y), net="dense:64 relu dense:10", epochs=5, out="run")
    """
    if not isinstance(config, str | os.PathLike | None):
        raise InputError("the first argument is a config file's path: give the data as data=")
    arrays = {
        key: settings.pop(key)
        for key in ("data", "val", "test")
        if not isinstance(settings.get(key), str | os.PathLike | None)
    }
    gathered = gather_settings(settings, config)
    RunFolder(gathered, config)
    with make_pool(engine_options(gathered)) as pool:
        return run_training(gathered, pool, load_inputs(gathered, arrays))
