"""Finds layers and their implementations, so that a new one needs only new files."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any


def modules_of(package: str) -> Iterator[ModuleType]:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        yield importlib.import_module(f"{package}.{module.name}")


def implementations_in(package: str) -> dict[str, Any]:
    """The union of the `IMPLEMENTATIONS` of a package's modules, by kind of layer."""
    found: dict[str, Any] = {}
    for module in modules_of(package):
        for kind, implementation in getattr(module, "IMPLEMENTATIONS", {}).items():
            if kind in found:
                raise TypeError(f"{package} implements the layer {kind} twice")
            found[kind] = implementation
    return found
