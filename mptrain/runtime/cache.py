"""Finds kernels in the cache, and has the missing ones compiled."""

import functools
import hashlib
import logging
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

import llvmlite

from mptrain.errors import RunError
from mptrain.runtime import target
from mptrain.runtime.cpus import usable_cores
from mptrain.runtime.files import cache_folder, locked
from mptrain.runtime.launch import launch
from mptrain.runtime.library import Compiled, open_compiled

PACKAGE = Path(__file__).parent.parent
MAX_COMPILERS = 4

log = logging.getLogger("mptrain")


@functools.cache
def _key(folder: str) -> str:
    """Changes with the target and with every source that a kernel in `folder` can call."""
    checks = os.environ.get("NUMBA_BOUNDSCHECK", "")
    facts = (llvmlite.__version__, target.TRIPLE, target.CPU_NAME, target.CPU_FEATURES, checks)
    digest = hashlib.sha256(repr(facts).encode())
    for source in sorted({*PACKAGE.glob("runtime/*.py"), *PACKAGE.glob(f"{folder}/**/*.py")}):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def _path(name: str) -> Path:
    folder = name.partition(":")[0].split(".")[1]
    return cache_folder("kernels", _key(folder)) / f"{name.replace(':', '.')}.kernel"


def compile_missing(names: Iterable[str]) -> None:
    """Compile side by side, in processes of their own, so that numba never loads in this one."""
    missing = [name for name in dict.fromkeys(names) if not _path(name).exists()]
    if not missing:
        return
    with locked(_path(missing[0]).with_name("lock")):
        missing = [name for name in missing if not _path(name).exists()]
        if not missing:
            return
        log.info(f"compiling {len(missing)} kernels for this CPU; later runs reuse them")
        count = min(usable_cores(), MAX_COMPILERS, (len(missing) + 1) // 2)
        jobs = [f"{name}={_path(name)}" for name in missing]
        compilers = [
            launch("mptrain.runtime.compiler", *jobs[index::count], stderr=subprocess.PIPE)
            for index in range(count)
        ]
        try:
            for compiler in compilers:
                complaint = compiler.communicate()[1].decode(errors="replace").strip()
                if compiler.returncode:
                    raise RunError(f"compiling failed: {complaint or 'the compiler was killed'}")
        finally:
            for compiler in compilers:
                compiler.kill()
                compiler.wait()


@functools.cache
def load_kernel(name: str) -> Compiled:
    """The kernel named `package.module:function`, compiled if this is its first use."""
    compile_missing([name])
    return open_compiled(str(_path(name)))
