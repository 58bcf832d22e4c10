"""The block loop, with its settings, stop rules, checkpoints and previews.

`mptrain.train` names both this package and the function `api.train`, so the package is callable.
"""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    def __call__(self, *arguments: Any, **settings: Any) -> dict[str, Any]:
        from mptrain.train.api import train

        return train(*arguments, **settings)


sys.modules[__name__].__class__ = _Callable
