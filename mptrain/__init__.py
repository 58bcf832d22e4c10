"""Train small neural networks and huge sparse linear models fast, on the CPUs you have.

Every worker process imports this file, so it loads nothing heavy.
"""

from mptrain.errors import InputError, RunError
from mptrain.version import VERSION as __version__

__all__ = ["InputError", "RunError", "__version__"]
