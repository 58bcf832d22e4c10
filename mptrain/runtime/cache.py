"""Finds kernels in the cache, has the missing and damaged ones compiled, and prunes old ones."""

import contextlib
import functools
import hashlib
import importlib.util
import io
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import llvmlite

from mptrain.errors import InputError, RunError
from mptrain.runtime import target
from mptrain.runtime.cpus import usable_cores
from mptrain.runtime.files import cache_folder, locked
from mptrain.runtime.kernel_file import JOB_BYTES, read_kernel
from mptrain.runtime.launch import launch
from mptrain.runtime.library import Compiled
from mptrain.runtime.progress import ProgressBar

PACKAGE = Path(__file__).parent.parent
# Each takes about 200 MB, and no job has so many long kernels that more would help.
MAX_COMPILERS = 8
KEY_DIGITS = 16
MAX_UNUSED_SECONDS = 30 * 24 * 3600
# The sources that decide every kernel's machine code.
COMMON_SOURCES = (
    "runtime/barrier.py",
    "runtime/compiler.py",
    "runtime/front_end.py",
    "runtime/integers.py",
    "runtime/jit.py",
    "runtime/library.py",
    "runtime/target.py",
)
# And those of the kernels in each of the package's folders.
OWN_SOURCES = {
    "kernels": ("kernels/**/*.py", "runtime/mailbox.py"),
    "online": ("online/kernels/**/*.py", "online/**/layout.py", "online/choices.py"),
    "tasks": ("tasks/*/kernels/*.py", "kernels/functions.py", "kernels/vector.py"),
}

log = logging.getLogger("mptrain")
# A kernel's file is read once, so nothing that happens to it later can harm this process.
_loaded: dict[str, Compiled] = {}


def _sources(folder: str) -> list[Path]:
    own = [path for pattern in OWN_SOURCES.get(folder, ()) for path in PACKAGE.glob(pattern)]
    return [PACKAGE / name for name in COMMON_SOURCES] + sorted(own)


def _numba_version() -> bytes:
    """The text of numba's version file. Importing numba or its metadata would slow every start."""
    spec = importlib.util.find_spec("numba")
    if spec is None or spec.origin is None:
        raise RunError("numba is not installed: run pip install numba")
    return Path(spec.origin).with_name("_version.py").read_bytes()


def _key(folder: str) -> str:
    """A digest of the compiler, the target, and every source of the kernels in `folder`."""
    checks = os.environ.get("NUMBA_BOUNDSCHECK", "")
    facts = (llvmlite.__version__, target.TRIPLE, target.CPU_NAME, target.CPU_FEATURES, checks)
    digest = hashlib.sha256(repr((facts, target.AMX)).encode())
    digest.update(_numba_version())
    for source in _sources(folder):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:KEY_DIGITS]


def kernels_key() -> str:
    """A digest that changes with the machine code of the networks' kernels."""
    return _key("kernels")


@functools.cache
def _key_folder(folder: str) -> Path:
    path = cache_folder("kernels", _key(folder))
    with contextlib.suppress(OSError):  # A read-only cache is never pruned either.
        os.utime(path)
    return path


def _path(name: str) -> Path:
    folder = name.split(".")[1]
    return _key_folder(folder) / f"{name.replace(':', '.')}.kernel"


def _load_usable(names: Iterable[str]) -> list[str]:
    """Load the kernels whose files pass their checks, and return the names of the others."""
    missing = []
    for name in dict.fromkeys(names):
        if name in _loaded:
            continue
        if content := read_kernel(_path(name)):
            _loaded.setdefault(name, Compiled(name, content))
        else:
            missing.append(name)
    return missing


def _compile(names: list[str]) -> None:
    """Compile kernels side by side in other processes, so that numba never loads in this one."""
    count = min(usable_cores(), MAX_COMPILERS, len(names))
    jobs = [f"{name}={_path(name)}" for name in names]
    with contextlib.ExitStack() as stack:
        waiting, queue = (stack.enter_context(end) for end in _pipe())
        finished, reports = (stack.enter_context(end) for end in _pipe())
        queue.write(b"".join(number.to_bytes(JOB_BYTES) for number in range(len(jobs))))
        queue.close()
        compilers = []
        for _ in range(count):
            errors = stack.enter_context(tempfile.TemporaryFile(dir=_path(names[0]).parent))
            streams = {"stdin": waiting, "stdout": reports, "stderr": errors}
            compiler = stack.enter_context(launch("mptrain.runtime.compiler", *jobs, **streams))
            stack.callback(compiler.kill)
            compilers.append((compiler, errors))
        reports.close()
        bar = stack.enter_context(ProgressBar("kernel", "compiling", scaled=False))
        done = 0
        bar.show(done, len(jobs))
        while done < len(jobs) and finished.read(1):
            done += 1
            bar.show(done, len(jobs))
        if done == len(jobs):
            return
        for compiler, errors in compilers:
            if compiler.wait():
                errors.seek(0)
                complaint = errors.read().decode(errors="replace").strip()
                raise RunError(f"compiling failed: {complaint or 'the compiler was killed'}")


def _pipe() -> list[io.FileIO]:
    return [io.FileIO(end, mode) for end, mode in zip(os.pipe(), "rw", strict=True)]


def _is_unused(folder: Path) -> bool:
    return folder.stat().st_mtime < time.time() - MAX_UNUSED_SECONDS


def _prune(kernels: Path) -> None:
    """Remove the keys that no run has started with for a long time, unless one is compiling."""
    for folder in kernels.iterdir():
        with contextlib.suppress(OSError, InputError, RunError):
            if re.fullmatch(f"[0-9a-f]{{{KEY_DIGITS}}}", folder.name) and _is_unused(folder):
                with locked(folder / "lock", busy="it is in use"):
                    shutil.rmtree(folder)


def compile_missing(names: Iterable[str]) -> None:
    """Load the kernels, first compiling those that the cache lacks or cannot vouch for.

    They are begun in their order, so the slowest should come first.
    """
    missing = _load_usable(names)
    if not missing:
        return
    folder = _path(missing[0]).parent
    advice = "set MPTRAIN_CACHE to a folder of your own, on a local disk"
    # Another process may prune the folder at any time until this one holds its lock.
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / "lock", advice=advice):
        folder.mkdir(parents=True, exist_ok=True)
        missing = _load_usable(missing)
        if not missing:
            return
        log.info(f"compiling {len(missing)} kernels for this CPU; later runs reuse them")
        _compile(missing)
        if _load_usable(missing):
            raise RunError(f"other users can change the machine code in {folder}: {advice}")
    _prune(folder.parent)


def load_kernel(name: str) -> Compiled:
    """The kernel named `package.module:function`, compiled if this is its first use."""
    if name not in _loaded:
        compile_missing([name])
    return _loaded[name]
