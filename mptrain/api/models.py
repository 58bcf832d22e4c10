"""Loads a model of either kind: a network, or a sparse one of `mptrain online`."""

import os
from contextlib import suppress
from pathlib import Path

from mptrain.net.model import Model, read_model
from mptrain.online.io import ownership
from mptrain.online.model.vw_binary import is_vw_model


def is_online_model(path: str | Path) -> bool:
    """Whether it is a file that `mptrain online -i` takes: our own, or Vowpal Wabbit's."""
    file = Path(path)
    with suppress(OSError):  # What cannot be read is refused by `read_model`.
        if os.path.isfile(file):
            return (
                ownership.is_model(file) or ownership.is_text_model(file) or is_vw_model(str(file))
            )
    return False


def read_any_model(path: str | Path) -> Model:
    """The model in a file, or a run folder's best."""
    if not is_online_model(path):
        return read_model(path)
    from mptrain.tasks.online.loading import as_model, read_sparse  # Loads the learner.

    return as_model(read_sparse(path))
