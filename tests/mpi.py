"""Starts real MPI ranks."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.processes import ROOT, calling

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"


def start_ranks(count, *arguments):
    """Python with these arguments, on `count` ranks."""
    return subprocess.Popen(
        [MPIEXEC, "-n", str(count), sys.executable, *map(str, arguments)],
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(job):
    try:
        printed = job.communicate(timeout=300)
    finally:
        job.terminate()
    return subprocess.CompletedProcess(job.args, job.returncode, *printed)


def run_ranks(count, function, *arguments):
    """Call a function of a test module, with arguments that `repr` keeps, on each rank."""
    return finish(start_ranks(count, *calling(function, *arguments)))
