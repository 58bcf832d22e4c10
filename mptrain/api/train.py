"""`mptrain.train`."""

import os
from pathlib import Path
from typing import Any

from mptrain.api.inputs import fetched_choices, load_inputs
from mptrain.api.run import run_training
from mptrain.api.settings import check_machine, gather_settings
from mptrain.engines.factory import make_pool
from mptrain.errors import InputError
from mptrain.runs.folder import RunFolder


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
    check_machine(gathered)
    gathered = gathered.with_defaults(fetched_choices(gathered))
    with make_pool(gathered.machine) as pool:
        return run_training(gathered, pool, load_inputs(gathered, arrays))
