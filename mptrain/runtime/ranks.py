"""The processes of an MPI job, one for each machine. Start workers before making `Ranks`."""

import contextlib
import logging
import os
import re
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
import psutil

from mptrain.errors import InputError, RunError, import_extra
from mptrain.runtime.cpus import allowed_cpus
from mptrain.runtime.integers import ceil_div

Value = TypeVar("Value")

# A rank that has waited this long for the others sleeps between looks, and frees its core.
PATIENCE_SECONDS = 0.05
SLEEP_SECONDS = 0.001
# mpiexec drops what it has not yet forwarded when a job aborts.
FORWARDING_SECONDS = 0.1
# Where launchers state how many processes they started. The innermost launcher comes first,
# since mpiexec may start fewer processes than the Slurm job around it has tasks.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")

log = logging.getLogger("mptrain")


def _narrow(values: np.ndarray) -> np.ndarray:
    """Round to bfloat16, which has float32's range: no gradient overflows or vanishes."""
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    # Adding just under a half, and the last bit that is kept, rounds ties to even.
    last_kept = (bits >> 16) % 2
    rounded = bits + np.uint32(0x7FFF) + last_kept
    return (rounded >> 16).astype(np.uint16)


def _widen(halves: np.ndarray) -> np.ndarray:
    return (halves.astype(np.uint32) << 16).view(np.float32)


def _unlink_mpich_segments() -> None:
    """Remove the names of the memory that MPICH shares among a machine's ranks.

    It keeps them until it ends in good order, so a kill or an abort would leave them behind.
    """
    with contextlib.suppress(OSError):
        maps = Path("/proc/self/maps").read_bytes()
        for name in re.findall(rb"/dev/shm/mpich_shm_\w+$", maps, re.MULTILINE):
            os.unlink(name)


def _check_launched_alone() -> None:
    """Refuse ranks that are each a job of their own, as under a launcher that MPI does not know."""
    variable = next((name for name in SIZE_VARIABLES if name in os.environ), None)
    if variable and os.environ[variable].isdecimal() and int(os.environ[variable]) > 1:
        raise InputError(
            f"--mpi: {variable} is {os.environ[variable]}, but MPI sees this process alone: "
            "start it with the mpiexec of the library that mpi4py uses, or with srun --mpi=pmix"
        )


def _is_bound_to_one_core(local_size: int) -> bool:
    """Whether this process has one core, on a machine with more cores than ranks."""
    threads = psutil.cpu_count() or 1
    cores = psutil.cpu_count(logical=False) or threads
    return cores > local_size and len(allowed_cpus()) <= ceil_div(threads, cores)


class Ranks:
    """The processes of an MPI job. Every rank must make the same calls in the same order.

    As a context manager it ends the whole job when an exception leaves the block, since the
    other ranks would wait for this one for ever.
    """

    def __init__(self, half: bool = False) -> None:
        try:
            self._world = import_extra("mpi4py.MPI", "mpi").COMM_WORLD
        except (ImportError, RuntimeError):
            raise InputError(
                "--mpi needs an MPI library: load your cluster's, or run pip install mpich"
            ) from None
        self.rank: int = self._world.rank
        self.size: int = self._world.size
        self.half = half
        self._agreed: BaseException | None = None
        if self.size == 1:
            _check_launched_alone()
        hosts = self.gather(socket.gethostname())
        _unlink_mpich_segments()
        # This rank's place among those on its machine, and their number.
        self.local_rank = hosts[: self.rank].count(hosts[self.rank])
        self.local_size = hosts.count(hosts[self.rank])
        bound = self.gather(_is_bound_to_one_core(self.local_size))
        if any(bound) and self.rank == 0:
            log.warning(
                f"warning: rank {bound.index(True)} may use only one of its machine's cores: "
                "give Open MPI --bind-to none, or Slurm --cpus-per-task"
            )

    def sum(self, array: np.ndarray, half_ok: bool = False) -> None:
        """Replace a float32, float64 or int64 array by its sum over the ranks.

        Each rank adds up one slice, in rank order, and sends it to all. MPI's own reduction
        moves as many bytes, but does not promise every rank the same bits.
        """
        if self.size == 1:
            return
        half = self.half and half_ok and array.dtype.kind == "f"
        values = _narrow(array) if half else array
        slices = np.empty((self.size, ceil_div(array.size, self.size)), values.dtype)
        flat = slices.reshape(-1)
        flat[: array.size] = values.reshape(-1)
        flat[array.size :] = 0
        parts = np.empty_like(slices)
        self._wait(self._world.Ialltoall(slices, parts))
        with np.errstate(all="ignore"):  # A run that diverges says so itself.
            total = _narrow(_widen(parts).sum(0)) if half else parts.sum(0)
        self._wait(self._world.Iallgather(total, slices))
        sums = _widen(flat) if half else flat
        array[...] = sums[: array.size].reshape(array.shape)

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in rank order, on every rank."""
        if self.size == 1:
            return [value]
        self._wait(self._world.Ibarrier())
        return self._world.allgather(value)

    def first(self, value: Value) -> Value:
        """Rank 0's value, on every rank."""
        if self.size == 1:
            return value
        self._wait(self._world.Ibarrier())
        return self._world.bcast(value)

    def any(self, condition: bool) -> bool:
        """Whether it holds on some rank: how ranks agree on a signal or a clock."""
        return any(self.gather(condition))

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """A block that calls no other rank. If any rank fails in it, all raise the first error,
        and may end as usual; so a flag that is wrong on every rank can be reported once."""
        error = None
        try:
            yield
        except (InputError, RunError) as caught:
            error = caught
        errors = self.gather(error)
        for rank, error in enumerate(errors):
            if error:
                self._agreed = error if all(errors) else type(error)(f"rank {rank}: {error}")
                raise self._agreed

    def abort(self, reason: str, status: int = 1) -> NoReturn:
        """End every rank now. Their workers end when they see their parents gone."""
        print(f"mptrain: rank {self.rank}: {reason}", file=sys.stderr, flush=True)
        time.sleep(FORWARDING_SECONDS)
        self._world.Abort(status)
        os._exit(status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None or self.size == 1:
            return
        if error is not self._agreed:
            if not isinstance(error, InputError | RunError | OSError | KeyboardInterrupt):
                traceback.print_exception(error)
            self.abort(str(error) or repr(error), 2 if isinstance(error, InputError) else 1)
        if self.rank:
            raise SystemExit(2 if isinstance(error, InputError) else 1)

    @staticmethod
    def _wait(request: Any) -> None:
        """Wait for a request without spinning, which would starve the workers on shared cores."""
        patient_until = time.monotonic() + PATIENCE_SECONDS
        while not request.Test():
            if time.monotonic() < patient_until:
                os.sched_yield()
            else:
                time.sleep(SLEEP_SECONDS)


class OneRank(Ranks):
    """A job of this process alone, which needs no MPI."""

    def __init__(self) -> None:
        self.rank = 0
        self.local_rank = 0
        self.size = 1
        self.local_size = 1
        self.half = False
