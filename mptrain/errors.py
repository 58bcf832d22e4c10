"""The two ways in which mptrain fails. Each message is one line that names the cause."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Bad flags, settings or files. The command line exits with 2."""


class RunError(RuntimeError):
    """A run that began and could not finish. The command line exits with 1."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}: run pip install '.[{extra}]' in mptrain's source folder"
        ) from None
