"""Fills the cache in one go, which is quicker than starting a compiler for each test's kernels."""

import importlib
import pkgutil

from numba.extending import is_jitted

from mptrain.runtime.cache import PACKAGE, compile_missing


def kernels(package):
    for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        module = importlib.import_module(found.name)
        for name, value in vars(module).items():
            own = is_jitted(value) and value.py_func.__module__ == module.__name__
            if own and not value.targetoptions.get("forceinline"):
                yield f"{module.__name__}:{name}"


if __name__ == "__main__":
    compile_missing(kernels("mptrain.kernels"))
    tasks = [folder.parent.name for folder in PACKAGE.glob("tasks/*/kernels")]
    compile_missing(name for task in tasks for name in kernels(f"mptrain.tasks.{task}.kernels"))
