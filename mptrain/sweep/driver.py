"""One run of a sweep, for the command and for `Sweep` alike: its folder, performers and tables."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from mptrain.sweep.jobs.job import Job, JobFactory
from mptrain.sweep.manager import Manager, SweepOptions
from mptrain.sweep.performers.local import LocalPerformer
from mptrain.sweep.results.ledger import Ledger
from mptrain.sweep.results.tables import Tables

if TYPE_CHECKING:
    from mptrain.sweep.performers.dask_client import Cluster

log = logging.getLogger("mptrain")


class _EachWarningOnce(logging.Filter):
    """Jobs share their data and most settings, and so most of their warnings."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        is_new = record.getMessage() not in self._seen
        self._seen.add(record.getMessage())
        return is_new


class Driver:
    """Holds the sweep's folder from its creation until `close`.

    Enter the jobs in `manager`, `connect` to any clusters, and then `start` and `join`.
    """

    def __init__(self, factory: JobFactory, ledger: Ledger, options: SweepOptions) -> None:
        factory.fetch()
        self.manager = Manager(factory, ledger, options)
        self.performers: list[LocalPerformer] = []
        self._clusters: list[Cluster] = []
        self._joined = False
        self._resources = ExitStack()
        self._resources.enter_context(ledger.held())
        once = _EachWarningOnce()
        log.addFilter(once)
        self._resources.callback(log.removeFilter, once)

    def connect(self, address: str, workers: int | None, max_performers: int | None = None) -> None:
        """Use the workers of a Dask scheduler, and those that join it later."""
        from mptrain.sweep.performers.dask_client import Cluster

        cluster = Cluster(address, workers, max_performers)
        self._clusters.append(self._resources.enter_context(cluster))

    def start(self, performers: Sequence[LocalPerformer], jobs: Sequence[Job] = ()) -> None:
        """Add performers on this machine and on the clusters, and queue jobs. Returns at once."""
        self.performers += performers
        self.manager.add_performers(performers)
        self._poll()
        self.manager.submit(jobs)

    def _poll(self) -> None:
        for cluster in self._clusters:
            self.manager.add_performers(cluster.create_performers())
        if self.manager.stopping:
            for performer in self.performers:
                performer.resume()

    def join(self) -> Tables:
        """Wait until all jobs have ended or saved. The tables are written whatever happens."""
        self._joined = True
        try:
            self.manager.join(self._poll)
        finally:
            tables = self.manager.ledger.write_tables()
        return tables

    def close(self) -> None:
        """Stop what still runs, and release the clusters and the folder."""
        with self._resources:
            if not self._joined:
                self._clusters.clear()  # Polling one that is lost would hide the first error.
                self.manager.stop()
                self.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
