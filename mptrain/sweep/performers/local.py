"""A performer as its manager sees it: a process that is given one job at a time."""

import contextlib
import json
import math
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing import connection
from typing import Protocol

import psutil

from mptrain.runtime.gpus import gpu_environment
from mptrain.runtime.launch import describe_exit, launch
from mptrain.sweep.jobs.job import Job, Outcome
from mptrain.sweep.performers.machine import Machine
from mptrain.sweep.performers.shared_data import SharedDataset, receive, send

POLL_SECONDS = 0.05
# How long a job that was told to stop may take to save, and one that ran out of time.
SAVE_SECONDS = 60.0
TIMEOUT_SAVE_SECONDS = 5.0
# A time limit starts with the training. Loading and compiling may take this much longer.
SETUP_SECONDS = 600.0

# Told a block's number and value; says whether to give the job up.
Pruner = Callable[[int, float], bool]


@dataclass(frozen=True)
class JobRequest:
    job: Job
    folder: str
    timeout: float | None = None
    prunable: bool = False


class Performer(Protocol):
    name: str
    gpus: Sequence[str]

    def perform(
        self, request: JobRequest, stopping: Callable[[], bool], should_prune: Pruner
    ) -> Outcome:
        """Block until the job has ended or, once `stopping` is true, has saved."""

    def close(self) -> None: ...


def end_children(pid: int) -> None:
    """End a process's children. Workers would notice its end by themselves, but compilers not."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children():
            with contextlib.suppress(psutil.Error):
                child.kill()


class LocalPerformer:
    """A performer on this machine. Its process starts with the first job, and again if it dies."""

    def __init__(
        self, name: str, machine: Machine, workers: int = 1, gpus: Sequence[str] = ()
    ) -> None:
        self.name = name
        self.machine = machine
        self.workers = workers
        self.gpus = gpus
        self._process: subprocess.Popen[bytes] | None = None
        # Holding the dataset keeps it on offer to the other performers.
        self._dataset: SharedDataset | None = None

    def __str__(self) -> str:
        gpus = f"GPU {','.join(self.gpus)}"
        width = f"{self.workers} worker{'s' if self.workers > 1 else ''}"
        return f"{self.name} ({gpus if self.gpus else width})"

    def _start(self, command: str) -> "subprocess.Popen[bytes]":
        if self._process and self._process.poll() is None:
            return self._process
        self.close()
        self._channel, theirs = connection.Pipe()
        with theirs:
            end = theirs.fileno()
            variables = json.dumps(gpu_environment(self.gpus))
            arguments = (str(end), str(self.workers), variables, command)
            self._process = launch("mptrain.sweep.performers.process", *arguments, pass_fds=[end])
        return self._process

    def perform(
        self, request: JobRequest, stopping: Callable[[], bool], should_prune: Pruner
    ) -> Outcome:
        process = self._start(request.job.command)
        began = time.monotonic()
        try:
            outcome = self._follow(request, stopping, should_prune)
        except (EOFError, ConnectionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            self.close()
            reason = f"its performer {describe_exit(process.returncode)}"
            outcome = Outcome("failed", reason=reason, lost=True)
        finally:
            self.machine.release(self)
        seconds = outcome.seconds or time.monotonic() - began
        return replace(outcome, performer=self.name, seconds=seconds)

    def _follow(
        self, request: JobRequest, stopping: Callable[[], bool], should_prune: Pruner
    ) -> Outcome:
        channel = self._channel
        source = request.job.source
        limit = request.timeout or math.inf
        self._dataset = self.machine.claim(self, source, stopping) if source else None
        if stopping():
            return Outcome("stopped")
        send(channel, "job", request, dataset=self._dataset)
        deadline = time.monotonic() + limit + SETUP_SECONDS
        begun = False
        # What comes of the job if it ends because it was told to.
        early_outcome: Outcome | None = None
        while True:
            now = time.monotonic()
            if not early_outcome and (stopping() or now > deadline):
                if now > deadline:
                    reason = f"it ran past the time limit of {limit:g} s"
                    early_outcome = Outcome("failed", reason=reason)
                    grace = TIMEOUT_SAVE_SECONDS
                else:
                    early_outcome = Outcome("stopped")
                    grace = SAVE_SECONDS
                deadline = now + grace if begun else -math.inf
                send(channel, "stop", None)
            if early_outcome and (now > deadline or self.machine.abandoned):
                self.close()
                return early_outcome
            if not channel.poll(POLL_SECONDS):
                continue
            (kind, details), dataset = receive(channel)
            if kind == "loaded":
                assert source and dataset
                self._dataset = dataset
                self.machine.offer(self, source, dataset, details)
            elif kind == "reserve":
                self.machine.reserve(self, details, stopping)
                deadline = time.monotonic() + limit + SETUP_SECONDS
                if not stopping():
                    send(channel, "answer", None)
            elif kind == "begun":
                deadline = time.monotonic() + limit
                begun = True
            elif kind == "should_prune":
                send(channel, "answer", should_prune(*details))
            elif details.status != "stopped":
                return details
            elif early_outcome:
                return early_outcome
            else:
                self.close()
                return Outcome("failed", reason="its performer got SIGTERM", lost=True)

    def resume(self) -> None:
        """Continue the process and its workers if they were suspended, so that the job can save."""
        if process := self._process:
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                for member in (parent, *parent.children()):
                    member.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self._dataset = None
        if self._process:
            if self._process.poll() is None:
                end_children(self._process.pid)
            self._process.kill()
            self._process.wait()
            self._channel.close()
            self._process = None
