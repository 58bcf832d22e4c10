"""Predicts the time of any number of workers on one core.

A pool that only pretends to have the workers times each one's ops alone. A step then lasts as
long as the slowest worker between each two barriers, with the bytes that it fetches from other
cores, and the barriers themselves.
"""

import contextlib
import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from mptrain.engines.cpu.claiming import ClaimingProgram
from mptrain.engines.cpu.members.program import TRAIN
from mptrain.engines.cpu.program import Program
from mptrain.engines.cpu.stages import Phase
from mptrain.kernels import contract
from mptrain.runtime.cpus import TOPOLOGY
from mptrain.runtime.pool import Space, WorkerPool
from tools.benchmarks.scaling.crossing import crossing_bytes
from tools.benchmarks.scaling.timing import Call, Yardstick

# These three are fitted to the rows measured on a Xeon, whose cores are far apart.
BYTES_PER_SECOND = 8e9
BARRIER_SECONDS = 0.3e-6  # Times the root of the number of workers.
UNEVENNESS = 0.03  # By which the slowest core lags, for each doubling of the workers.
# What a worker reads beyond a second-level cache has come from afar when it was timed, too.
CACHE_FILE = Path(TOPOLOGY, "cpu0/cache/index2/size")
CACHE_BYTES = 1024 * int(CACHE_FILE.read_text().strip("K\n")) if CACHE_FILE.exists() else 2**20
# Handing a call to a worker process, and taking its answer.
CALL_SECONDS = 40e-6
PARTS = ("work", "imbalance", "crossing", "barriers", "parent")


class Step(NamedTuple):
    """The seconds and the bytes that cross, for each worker and each interval between barriers."""

    seconds: np.ndarray
    crossing: np.ndarray

    def parts(self, slowness: float = 1.0) -> Counter[str]:
        """The predicted seconds by cause, on cores that compute `slowness` times as slowly."""
        workers, barriers = self.seconds.shape
        seconds = self.seconds * slowness
        fetching = np.minimum(self.crossing, CACHE_BYTES) / BYTES_PER_SECOND
        slowest = seconds.max(0).sum()
        work = seconds.mean(0).sum()
        return Counter(
            work=work,
            imbalance=slowest * (1 + UNEVENNESS * math.log2(workers)) - work,
            crossing=(seconds + fetching).max(0).sum() - slowest,
            barriers=barriers * BARRIER_SECONDS * math.sqrt(workers) if workers > 1 else 0,
        )


class PretendedPool(WorkerPool):
    """Runs only what it takes to time a program, and adds each call's predicted time to `spent`.

    So the scores of a run on it mean nothing, but the parent does all its usual work.
    """

    shared = True

    def __init__(self, workers: int, yardstick: Yardstick) -> None:
        super().__init__()
        self._yardstick = yardstick
        self.workers = workers
        self.spent: Counter[str] = Counter()
        self.steps: dict[int, Step] = {}
        self.used = 0  # The most workers that the longest call has had.
        self.longest_step: Step  # That call's.
        self._longest = 0.0
        self._teams = 1
        self._programs: dict[int, tuple[Program, list[Phase]]] = {}
        self._since = time.thread_time()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Learn the phases of all programs that are made meanwhile. That is no part of a block."""
        assemble = Program.assemble

        def recorded(program: Program, phases: list[Phase], *more: Any) -> None:
            assemble(program, phases, *more)
            self._programs[id(program.interpreter_arguments()["tapes"])] = program, phases

        with mock.patch.object(Program, "assemble", recorded):
            yield

    def start_over(self) -> None:
        """Forget the calls so far. One of them, such as the first scoring, may be the longest."""
        self.spent.clear()
        self._longest = 0.0

    def count_parent(self, share: float = 1.0) -> None:
        """Count this thread's time since the last call as the parent's."""
        now = time.thread_time()
        self.spent["parent"] += (now - self._since) * share
        self._since = now

    def defer(self, job: Callable[[], None]) -> None:
        self.count_parent()
        job()
        # The parent needs a core, and workers that meet at barriers all wait for the one displaced.
        if self.used < self.workers:
            self.count_parent(0.0)
        else:
            self.count_parent(1 / self._teams)

    def starter(
        self, kernel: str, spaces: Sequence[Space], arguments: Mapping[str, Any]
    ) -> Callable[[], None]:
        return functools.partial(self._pretend, kernel, spaces, arguments)

    def _pretend(self, kernel: str, spaces: Sequence[Space], arguments: Mapping[str, Any]) -> None:
        self.count_parent()
        key = id(arguments["tapes"])
        program, phases = self._programs[key]
        call = Call(spaces, {**program.interpreter_arguments(), **arguments})
        if key not in self.steps:
            self.steps[key] = self._timed(call, program, phases)
        step = self.steps[key]
        teams = arguments["active"] // program.team
        members = arguments.get("members", 1)
        in_turn = call.steps * members / teams
        parts = Counter({part: own * in_turn for part, own in step.parts().items()})
        if teams == members > 1:
            parts["imbalance"] += parts.total() * UNEVENNESS * math.log2(teams)
        elif teams > 1:
            # Teams that take their work from a queue end half a piece apart.
            piece = call.steps / len(call.chunk_ends) if kernel == TRAIN else 1
            parts["imbalance"] += step.parts().total() * piece / 2
        if parts.total() > self._longest:
            self._longest = parts.total()
            self.used = arguments["active"]
            self.longest_step = step
            self._teams = teams
        self.spent += parts
        self.spent["parent"] += CALL_SECONDS * arguments["active"]
        call.view("control")[[contract.LIMIT, contract.DONE]] = call.steps
        self.results = [-1]
        self.count_parent(0.0)

    def _timed(self, call: Call, program: Program, phases: list[Phase]) -> Step:
        if isinstance(program, ClaimingProgram):
            return Step(np.array([[call.timed_whole(self._yardstick)]]), np.zeros((1, 1)))
        crossing = crossing_bytes(phases, program.batch, program.workers)
        return Step(call.timed(program.workers, self._yardstick), crossing)
