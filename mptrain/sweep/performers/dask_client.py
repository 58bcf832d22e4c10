"""Performers on the workers of a Dask cluster, as the manager sees them."""

import concurrent.futures
import contextlib
import logging
import queue
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Self

from mptrain.errors import InputError, RunError, import_extra
from mptrain.sweep.jobs.job import Outcome
from mptrain.sweep.performers import dask_worker
from mptrain.sweep.performers.local import POLL_SECONDS, JobRequest, Pruner
from mptrain.version import VERSION

CONNECT_SECONDS = 10
# Dask itself runs a lost worker's task again. These are for a performer that ends before its
# worker does, as when a machine shuts down.
ATTEMPTS = 3
SCAN_SECONDS = 1.0

log = logging.getLogger("mptrain")


class Cluster:
    """A connection to a scheduler. Each thread of its workers is a slot for one performer."""

    def __init__(
        self, address: str, workers: int | None = None, max_performers: int | None = None
    ) -> None:
        self._dask = import_extra("distributed", "dask")
        self.address = address
        self.workers = workers
        self._max_performers = max_performers
        self.sweep = f"mptrain-{uuid.uuid4().hex}"
        self.events: dict[str, queue.SimpleQueue[Any]] = {}
        self._slots = 0
        self._scanned = 0.0
        try:
            self.client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self.client.subscribe_topic(self.sweep, self._on_event)

    def _on_event(self, event: tuple[float, Sequence[Any]]) -> None:
        key, *block = event[1]
        if inbox := self.events.get(key):
            inbox.put(block)

    def create_performers(self) -> list["RemotePerformer"]:
        """Performers for the threads that have joined since the last call."""
        if time.monotonic() < self._scanned + SCAN_SECONDS:
            return []
        first = not self._scanned
        self._scanned = time.monotonic()
        if self.client.status != "running":
            raise RunError(f"lost the Dask scheduler at {self.address}")
        try:
            threads = self.client.nthreads()
        except OSError:
            raise RunError(f"lost the Dask scheduler at {self.address}") from None
        slots = sum(max(1, count // (self.workers or 1)) for count in threads.values())
        added = min(slots, self._max_performers or slots) - self._slots
        if added > 0:
            self._slots += added
            log.info(f"{self._slots} performers on the Dask workers {', '.join(threads)}")
        elif first:
            log.warning(f"waiting for a worker to join the Dask scheduler at {self.address}")
        return [RemotePerformer(self) for _ in range(added)]

    def outcome(self, future: Any) -> Outcome:
        try:
            return future.result()
        except self._dask.KilledWorker:
            return Outcome("failed", reason="each Dask worker that took it was lost")
        except InputError:
            raise
        except concurrent.futures.CancelledError:
            raise RunError(
                f"the Dask scheduler at {self.address} dropped a job, or was lost"
            ) from None
        except Exception as error:
            raise RunError(
                f"the Dask cluster cannot run jobs ({str(error).strip().splitlines()[-1:]}): "
                f"its scheduler and workers need mptrain {VERSION}"
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # If this fails, the workers close their performers a little later by themselves.
        if self.client.status == "running":
            with contextlib.suppress(Exception):
                self.client.run(dask_worker.close_performers, self.sweep, on_error="ignore")
        self.client.close()


class RemotePerformer:
    """A performer on a cluster. Dask picks the worker anew for each job."""

    name = "dask"
    gpus: Sequence[str] = ()

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def perform(
        self, request: JobRequest, stopping: Callable[[], bool], should_prune: Pruner
    ) -> Outcome:
        for _ in range(ATTEMPTS):
            outcome = self._attempt(request, stopping, should_prune)
            if not outcome.lost:
                break
        return outcome

    def _attempt(
        self, request: JobRequest, stopping: Callable[[], bool], should_prune: Pruner
    ) -> Outcome:
        cluster = self._cluster
        key = f"mptrain-{uuid.uuid4().hex}"
        inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        cluster.events[key] = inbox
        remote = dask_worker.RemoteRequest(VERSION, cluster.sweep, cluster.workers or 1, request)
        future = cluster.client.submit(dask_worker.perform, remote.packed(), key=key)
        future.add_done_callback(lambda _: inbox.put(None))
        try:
            while not future.done():
                if stopping():
                    future.cancel()
                    return Outcome("stopped")
                with contextlib.suppress(queue.Empty):
                    if not (event := inbox.get(timeout=POLL_SECONDS)):
                        continue
                    worker, block, value = event
                    if should_prune(block, value):
                        cluster.client.run(
                            dask_worker.prune, key, workers=[worker], on_error="ignore"
                        )
            return cluster.outcome(future)
        finally:
            del cluster.events[key]

    def close(self) -> None:
        """Do nothing, since the cluster closes all its performers at once."""
