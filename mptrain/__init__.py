"""Train small neural networks and huge sparse linear models fast, on the CPUs you have.

Every worker process imports this file, so it loads nothing heavy.
"""

import importlib
from typing import Any

from mptrain.errors import InputError, RunError
from mptrain.version import VERSION as __version__

__all__ = ["InputError", "OnlineLearner", "RunError", "Sweep", "__version__", "load", "train"]

# The module of each name that is imported when it is first used.
_LAZY = {
    # These two need an extra, so `import *` leaves them out.
    "Classifier": "mptrain.estimators.models",
    "Regressor": "mptrain.estimators.models",
    "OnlineLearner": "mptrain.online.learner",
    "Sweep": "mptrain.sweep.api",
    "load": "mptrain.api.predictor",
    "train": "mptrain.api.train",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'mptrain' has no attribute {name!r}")
