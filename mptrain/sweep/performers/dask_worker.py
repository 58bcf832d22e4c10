"""What runs on a Dask worker: it keeps performers there, as the manager does on its own machine.

The jobs are in those processes, so a job that crashes or hangs takes no worker with it.
"""

import asyncio
import os
import pickle
import threading
from typing import NamedTuple

from mptrain.errors import InputError
from mptrain.sweep.jobs.job import Outcome
from mptrain.sweep.performers.local import POLL_SECONDS, JobRequest, LocalPerformer
from mptrain.sweep.performers.machine import Machine
from mptrain.version import VERSION

# Performers are closed after this long without a job, in case their manager has died.
IDLE_SECONDS = 3.0


class RemoteRequest(NamedTuple):
    version: str
    sweep: str
    workers: int
    request: JobRequest

    def packed(self) -> bytes:
        """This request as bytes, since Dask looks for tasks inside arguments that it can open."""
        return pickle.dumps(self)


class _SweepPerformers:
    """One sweep's performers on this worker."""

    def __init__(self) -> None:
        self.machine = Machine()
        self.idle: list[LocalPerformer] = []
        self.busy = 0
        self.ended = 0


_lock = threading.Lock()
_sweeps: dict[str, _SweepPerformers] = {}
_pruned: set[str] = set()


def perform(packed: bytes) -> Outcome:
    from distributed import get_worker

    version, sweep, workers, request = pickle.loads(packed)
    worker = get_worker()
    key = worker.get_current_task()
    name = str(worker.name)
    if version != VERSION:
        raise InputError(f"the Dask worker {name} has mptrain {VERSION}, not {version}")
    if not os.path.exists(lock := os.path.join(os.path.dirname(request.folder), ".lock")):
        raise InputError(
            f"the Dask worker {name} cannot see {os.path.dirname(lock)}: "
            "--out and the data must be on a shared disk, at the same paths"
        )

    def stopping() -> bool:
        """Whether the scheduler has cancelled the task, as it does when the manager ends."""
        return getattr(worker.state.tasks.get(key), "state", None) != "executing"

    def should_prune(block: int, value: float) -> bool:
        """Whether to give up the job. The answer lags, so that no job waits for the network."""
        worker.log_event(sweep, [key, worker.address, block, value])
        return key in _pruned

    with _lock:
        performers = _sweeps.setdefault(sweep, _SweepPerformers())
        performers.busy += 1
        if not performers.idle:
            performers.idle.append(LocalPerformer(name, performers.machine, workers))
        performer = performers.idle.pop()
    try:
        return performer.perform(request, stopping, should_prune)
    finally:
        with _lock:
            performers.idle.append(performer)
            performers.busy -= 1
            performers.ended += 1
            _pruned.discard(key)
            timer = threading.Timer(IDLE_SECONDS, _close, (sweep, performers.ended))
        timer.daemon = True
        timer.start()


def prune(key: str) -> None:
    _pruned.add(key)


def _close(sweep: str, ended: int | None = None) -> bool:
    """End the sweep's performers, unless one is busy or more than `ended` jobs have ended."""
    with _lock:
        performers = _sweeps.get(sweep)
        if performers and (performers.busy or ended not in (None, performers.ended)):
            return False
        _sweeps.pop(sweep, None)
    for performer in performers.idle if performers else ():
        performer.close()
    return True


async def close_performers(sweep: str) -> None:
    """Returns once jobs that were stopped have saved, and no performer is left."""
    while not _close(sweep):
        await asyncio.sleep(POLL_SECONDS)
