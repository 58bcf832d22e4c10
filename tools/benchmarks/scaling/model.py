"""Predicts the time of any number of workers on one core.

A pool that only pretends to have the workers times each one's ops alone. A step then lasts as
long as the slowest worker between each two barriers, with the bytes that it fetches from other
cores, and the barriers themselves.
"""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from mptrain.engines.cpu.members.program import TRAIN
from mptrain.engines.cpu.program import INTERPRETER, Program
from mptrain.engines.cpu.stages import Phase
from mptrain.kernels import contract, member_words
from mptrain.runtime.arena import Ref
from mptrain.runtime.cpus import TOPOLOGY
from mptrain.runtime.pool import Space, WorkerPool
from tools.benchmarks.scaling.crossing import crossing_bytes

# These three are fitted to the rows measured on a Xeon, whose cores are far apart.
BYTES_PER_SECOND = 8e9
BARRIER_SECONDS = 0.3e-6  # Times the root of the number of workers.
UNEVENNESS = 0.03  # By which the slowest core lags, for each doubling of the workers.
# What a worker reads beyond a second-level cache has come from afar when it was timed, too.
CACHE_FILE = Path(TOPOLOGY, "cpu0/cache/index2/size")
CACHE_BYTES = 1024 * int(CACHE_FILE.read_text().strip("K\n")) if CACHE_FILE.exists() else 2**20
# Handing a call to a worker process, and taking its answer.
CALL_SECONDS = 40e-6
# A worker's ops are timed in turns of at least this length, and in fewer turns if they are long.
TURN_SECONDS = 3e-4
TURNS = 9
TIMING_SECONDS = 1.0
# A worker whose step is shorter may find its values still in its cache, so it takes one untimed.
WARMED_SECONDS = 3e-3
PARTS = ("work", "imbalance", "crossing", "barriers", "parent")
INTERPRETER_ARGUMENTS = ("records", "steps", "control", "barrier")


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


def _mean_thread_time(run: Callable[[int, int], object], steps: int) -> float:
    began = time.thread_time()
    for step in range(steps):
        run(step, 1)
    return (time.thread_time() - began) / steps


class Call:
    """One call of a program, whose tapes can be run here in any arrangement."""

    def __init__(self, spaces: Sequence[Space], arguments: Mapping[str, Any]) -> None:
        self.spaces = spaces
        self.arguments = arguments
        self.chunk_ends = None
        if "chunk_table" in arguments:
            table = self.view("chunk_table").reshape(-1, member_words.CHUNK_WORDS)
            self.chunk_ends = table[: arguments["chunks"], member_words.CHUNK_END]
            self.steps = int(self.chunk_ends[-1])
        else:
            self.steps = int(self.view("control")[contract.LIMIT])

    def view(self, name: str) -> np.ndarray:
        ref: Ref = self.arguments[name]
        memory = self.spaces[ref.space - 1].reshape(-1)
        return memory[ref.offset : ref.offset + ref.size * ref.dtype.itemsize].view(ref.dtype)

    def ops(self, tid: int) -> list[np.ndarray]:
        """A worker's ops and barriers, changed to use the first worker's record of the step."""
        tapes = self.view("tapes").copy()
        steps = self.arguments["steps"]
        tapes[tapes == int(steps + tid * contract.STEP_WORDS)] = int(steps)
        ops = []
        word = tapes[2 * tid]
        while tapes[word] != contract.END:
            ops.append(tapes[word : word + tapes[word + 1]])
            word += len(ops[-1])
        return ops

    def runner(self, ops: list[np.ndarray]) -> Callable[[int, int], np.ndarray]:
        """A function that runs those ops for a number of steps from a first, with a learning rate
        of 0. It returns each op's mean seconds."""
        tapes = np.concatenate([[2, 2], *ops, [contract.END]])
        tapes[2 + np.cumsum([0, *map(len, ops[:-1])]) + 2] = np.arange(len(ops))
        timers = np.zeros(len(ops), np.int64)
        records = self.view("records")[: self.steps * contract.RECORD].copy()
        records[contract.RATE :: contract.RECORD] = 0
        given = {name: self.arguments[name] for name in INTERPRETER_ARGUMENTS}
        own = {"tapes": tapes, "timers": timers, "records": records}
        arguments = given | own | {"active": 1, "timer_count": len(ops)}
        call = WorkerPool().prepare(INTERPRETER, self.spaces, arguments, 1)

        def run(first: int, count: int) -> np.ndarray:
            first %= self.steps - count + 1
            self.view("steps")[contract.NEXT_STEP] = first
            self.view("control")[contract.LIMIT] = first + count
            timers[:] = 0
            call()
            return timers / count / 1e9

        return run

    def timed(self, workers: int) -> np.ndarray:
        """Each worker's seconds in each interval. Each op counts with one of its quicker turns,
        so that a busy machine does little harm."""
        tapes = [self.ops(tid) for tid in range(workers)]
        crossed = [np.cumsum([op[0] == contract.BARRIER for op in ops]) for ops in tapes]
        barriers = crossed[0][-1]
        # One true step, worker after worker, leaves values for each to find when it runs alone.
        in_turn = [
            ops[place]
            for interval in range(barriers + 1)
            for ops, numbers in zip(tapes, crossed, strict=True)
            for place in np.flatnonzero(numbers == interval)
        ]
        began = time.thread_time()
        self.runner(in_turn)(0, 1)
        whole = time.thread_time() - began
        count = min(math.ceil(TURN_SECONDS * workers / whole), max(1, self.steps // 2))
        turns = max(1, min(TURNS, int(TIMING_SECONDS / whole)))
        runs = [self.runner(ops) for ops in tapes]
        if barriers == 1 and whole > WARMED_SECONDS * workers:
            # One long interval needs no timers, and the thread's own clock ignores other programs.
            return np.array([[_mean_thread_time(run, turns)] for run in runs])
        times: list[list[np.ndarray]] = [[] for _ in tapes]
        for turn in range(turns):
            for run, own in zip(runs, times, strict=True):
                if whole < WARMED_SECONDS * workers:
                    run(2 * turn * count, 1)
                own.append(run((2 * turn + 1) * count, count))
        seconds = np.zeros((workers, barriers))
        for tid, (ops, numbers) in enumerate(zip(tapes, crossed, strict=True)):
            each = np.quantile(times[tid], 0.25, axis=0, method="lower")
            # A barrier of one worker takes only as long as the timer.
            timer = min(each[place] for place, op in enumerate(ops) if op[0] == contract.BARRIER)
            seconds[tid] = np.bincount(numbers % barriers, (each - timer).clip(0), barriers)
        return seconds


class PretendedPool(WorkerPool):
    """Runs only what it takes to time a program, and adds each call's predicted time to `spent`.

    So the scores of a run on it mean nothing, but the parent does all its usual work.
    """

    shared = True

    def __init__(self, workers: int) -> None:
        super().__init__()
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

    def start(self, kernel: str, spaces: Sequence[Space], **arguments: Any) -> None:
        self.count_parent()
        call = Call(spaces, arguments)
        key = id(arguments["tapes"])
        program, phases = self._programs[key]
        if key not in self.steps:
            crossing = crossing_bytes(phases, program.batch, program.workers)
            self.steps[key] = Step(call.timed(program.workers), crossing)
            call.view("control")[contract.LIMIT] = call.steps
        teams = arguments["active"] // program.workers
        members = arguments["members"] if kernel == TRAIN else 1
        parts = Counter(
            {
                part: own * call.steps * members / teams
                for part, own in self.steps[key].parts().items()
            }
        )
        if teams > 1:
            # Teams with a member each end with the slowest; others half a chunk apart.
            chunk = parts.total() * teams / members / len(call.chunk_ends)
            lag = parts.total() * UNEVENNESS * math.log2(teams)
            parts["imbalance"] += lag if teams == members else chunk / 2
        if parts.total() > self._longest:
            self._longest = parts.total()
            self.used = arguments["active"]
            self.longest_step = self.steps[key]
            self._teams = teams
        self.spent += parts
        self.spent["parent"] += CALL_SECONDS * arguments["active"]
        self.results = [-1]
        self.count_parent(0.0)
