"""Starts fresh interpreters that import mptrain and never the user's script."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = str(Path(__file__).parent.parent.parent)
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# A terminal sends these to the whole process group. They are the parent's to handle.
TERMINAL_SIGNALS = {signal.SIGINT, signal.SIGHUP}


@contextmanager
def signals_blocked(numbers: Iterable[int]) -> Iterator[None]:
    """Block signals for a while. A child started meanwhile inherits the mask, until it lifts it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def launch(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Run `module.main()` in a child, which neither Ctrl-C nor a hangup reaches."""
    search = [path or os.getcwd() for path in sys.path] + [ROOT]
    program = f"import sys; sys.path[:] = {search!r}; from {module} import main; main()"
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, **options}
    with signals_blocked(TERMINAL_SIGNALS):
        return subprocess.Popen(
            [sys.executable, "-c", program, *arguments], env=os.environ | ONE_THREAD, **options
        )


def describe_exit(code: int) -> str:
    """How a child ended, from its return code."""
    if code >= 0:
        return f"exited with status {code}"
    names = {known.value: known.name for known in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
