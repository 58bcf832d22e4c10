"""Starts, watches and ends real processes. Other tests run beside these: look only at your own."""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 120

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc or /dev/shm")


def wait_until(condition):
    """The condition's value, once it is true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


@contextlib.contextmanager
def started(*arguments, mounts=(), env=None, **options):
    """Python with these arguments, leading a process group that does not outlive the block.

    `mounts` are arguments of `mount`, for file systems that only this process sees.
    """
    command = [sys.executable, *map(str, arguments)]
    if mounts:
        command = [*_privately(mounts), *command]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in (env or {}).items()}
    with subprocess.Popen(
        command, cwd=ROOT, env=env, text=True, start_new_session=True, **pipes | options
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)


def _privately(mounts):
    script = " && ".join([*(shlex.join(["mount", *map(str, m)]) for m in mounts), 'exec "$@"'])
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    try:
        subprocess.run([*command, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs user namespaces, to mount a small file system")
    return command


def tmpfs(path, options):
    return ("-t", "tmpfs", "-o", options, "tmpfs", path)


def ended(process):
    printed = process.communicate(timeout=PATIENCE_SECONDS)
    return subprocess.CompletedProcess(process.args, process.returncode, *printed)


def run_python(*arguments, **options):
    with started(*arguments, **options) as process:
        return ended(process)


def calling(function, *arguments):
    """Python's arguments for calling a test module's function, with values that `repr` keeps."""
    module = Path(function.__code__.co_filename).relative_to(ROOT).with_suffix("")
    name = function.__name__
    return "-c", f"from {'.'.join(module.parts)} import {name}; {name}(*{arguments!r})"


def workers_of(pid):
    family = psutil.Process(pid).children(recursive=True)
    return [child for child in family if "mptrain.runtime.worker" in " ".join(child.cmdline())]


def segments_of(pid):
    """The names of the shared memory that a process has mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[5] for line in lines if " /dev/shm/" in line}


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def leaving_nothing(pid):
    """After the block, the process's family of now must be gone, and so must their segments."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    segments = {name for process in family for name in segments_of(process.pid)}
    assert segments
    try:
        yield
        wait_until(lambda: not any(map(alive, family)))
    finally:
        for process in filter(alive, family):
            process.kill()
    assert not any(map(os.path.exists, segments))
