"""A module here gives `EXAMPLES` for its tasks, and the contract suite runs them all."""

from collections.abc import Callable
from typing import NamedTuple

from mptrain.net.layers.discovery import modules_of


class Example(NamedTuple):
    # Writes small data into the working folder.
    write: Callable[[], object]
    # The settings of a short run on it. `data` is also given to `predict` and `eval`.
    settings: dict
    # More flags that `eval` needs.
    eval_flags: str = ""


def examples():
    return {k: v for module in modules_of(__name__) for k, v in module.EXAMPLES.items()}
