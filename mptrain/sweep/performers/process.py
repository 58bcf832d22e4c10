"""A performer's process. It runs job after job, and keeps its workers and data between them."""

import contextlib
import importlib
import json
import logging
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from mptrain.errors import InputError, RunError
from mptrain.runtime.files import locked
from mptrain.runtime.pool import ProcessPool, WorkerPool
from mptrain.sweep.jobs.job import Outcome, command_module, plain
from mptrain.sweep.performers.local import JobRequest, end_children
from mptrain.sweep.performers.shared_data import SharedDataset, receive, send

Data = TypeVar("Data")

log = logging.getLogger("mptrain")


class _LogCapture(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, record.getMessage()))


@contextlib.contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with contextlib.suppress(OSError):  # A full disk is reported by the job's own files.
            handler.close()


class JobContext:
    """What a job may ask of its performer, which asks the manager in turn."""

    def __init__(self, channel: Connection, workers: int) -> None:
        self._channel = channel
        self._workers = workers
        self._inbox: queue.SimpleQueue[tuple[Any, SharedDataset | None]] = queue.SimpleQueue()
        self._pool = WorkerPool()
        self._source: str | None = None
        self._inputs: Any = None
        self._request: JobRequest | None = None
        self._dataset: SharedDataset | None = None
        self._loading = False
        self.folder = Path()
        self.stop = threading.Event()

    def pool(self, workers: int | None) -> WorkerPool:
        workers = workers or self._workers
        if self._pool.workers != workers or not getattr(self._pool, "ready", True):
            self._pool.close()
            self._pool = ProcessPool(workers) if workers > 1 else WorkerPool()
        return self._pool

    def inputs(self, load: Callable[[], Data]) -> Data:
        """The job's data: from the last job, from another performer, or else loaded."""
        assert self._request
        if self._source != self._request.job.source:
            self._source = None
            self._inputs = None
            if self._dataset and self._dataset.content:
                self._inputs = self._dataset.open()
            else:
                self._loading = True
                with _logging_to(captured := _LogCapture()):
                    self._inputs = load()
                self._loading = False
                if not self._dataset:
                    send(
                        self._channel,
                        "loaded",
                        captured.lines,
                        dataset=SharedDataset.pack(self._inputs),
                    )
            self._source = self._request.job.source
        return self._inputs

    def reserve(self, size: int) -> None:
        """Wait until the machine has that many bytes for this job."""
        self._ask("reserve", size)

    def begin(self) -> None:
        """Start the clock of the job's time limit."""
        send(self._channel, "begun", None)

    def should_prune(self, block: int, value: float) -> bool:
        """Whether a job that has come this far, lower being better, should be given up."""
        return bool(
            self._request and self._request.prunable and self._ask("should_prune", (block, value))
        )

    def _ask(self, question: str, details: Any) -> Any:
        send(self._channel, question, details)
        return self._inbox.get()[0]

    def listen(self) -> None:
        """Receive messages, in a thread, so as to notice a stop or a lost manager during a job."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                (kind, details), dataset = receive(self._channel)
                if kind == "stop":
                    self.stop.set()
                    continue
                if kind == "job":
                    self.stop.clear()
                self._inbox.put((details, dataset))
                del dataset
        end_children(os.getpid())
        os._exit(0)

    def on_sigterm(self, *_: object) -> None:
        if not self._request:
            os._exit(128 + signal.SIGTERM)
        self._pool.spare()
        self.stop.set()

    def serve(self) -> None:
        while True:
            request, self._dataset = self._inbox.get()
            self._request = request
            self.folder = Path(request.folder)
            self._loading = False
            began = time.perf_counter()
            with _logging_to(captured := _LogCapture()):
                status, result, reason = self._attempt(request)
            seconds = time.perf_counter() - began
            warnings = [plain(line) for level, line in captured.lines if level == logging.WARNING]
            outcome = Outcome(
                status, result, plain(reason), seconds, bad_data=self._loading, warnings=warnings
            )
            self._request = None
            self._dataset = None
            send(self._channel, "ended", outcome)

    def _attempt(self, request: JobRequest) -> tuple[str, dict[str, Any], str]:
        """The status, the result, and the reason for a failure."""
        with contextlib.ExitStack() as stack:
            try:
                self.folder.mkdir(exist_ok=True)
                # A performer whose manager or worker was lost may need a moment more to end.
                stack.enter_context(locked(self.folder / ".job.lock"))
                for draft in self.folder.glob(".*.tmp"):
                    draft.unlink()
                file = logging.FileHandler(self.folder / "log.txt", "a", "utf-8", errors="replace")
                stack.enter_context(_logging_to(file))
                result = command_module(request.job.command).perform(request.job.values, self)
                ends = {"signal": "stopped", "pruned": "pruned"}
                return ends.get(result["stopped"], "done"), result, ""
            except (InputError, RunError, OSError) as error:
                self._loading = self._loading and isinstance(error, InputError)
                log.error(error)
                return "failed", {}, " ".join(str(error).splitlines())
            except Exception as error:
                self._loading = False
                log.exception("the job failed")
                lacking = isinstance(error, MemoryError)
                return "failed", {}, "out of memory" if lacking else f"{error!r}: see its log.txt"


def main() -> None:
    """Serve a manager's jobs.

    The arguments are the descriptor of a socket to the manager, the number of workers,
    environment variables as JSON, and the jobs' command.
    """
    os.environ.update(json.loads(sys.argv[3]))
    logging.raiseExceptions = False
    log.setLevel(logging.INFO)
    log.addHandler(logging.NullHandler())
    log.propagate = False
    context = JobContext(Connection(int(sys.argv[1])), int(sys.argv[2]))
    # It is blocked at launch, but Python's resource tracker would unblock it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, context.on_sigterm)
    threading.Thread(target=context.listen, daemon=True).start()
    # The first job comes only once another performer has loaded its data.
    importlib.import_module(command_module(sys.argv[4]).RUNNER)
    with contextlib.suppress(ConnectionError):
        context.serve()
