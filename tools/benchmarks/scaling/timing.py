"""Times the ops of each of a program's workers alone, in this thread."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mptrain.engines.cpu.program import INTERPRETER
from mptrain.kernels import contract, member_words
from mptrain.runtime.arena import Ref
from mptrain.runtime.pool import Space, WorkerPool

# A worker's ops are timed in turns of at least this length, and in fewer turns if they are long.
TURN_SECONDS = 3e-4
MIN_TURNS = 3
TURNS = 9
TIMING_SECONDS = 1.0
# A worker whose step is shorter may find its values still in its cache, so it takes one untimed.
WARMED_SECONDS = 3e-3
INTERPRETER_ARGUMENTS = ("records", "steps", "control", "barrier")

# Runs some ops for a number of steps from a first, and returns each op's mean seconds.
Runner = Callable[[int, int], np.ndarray]


def _thread_seconds(run: Runner, first: int, count: int) -> float:
    began = time.thread_time()
    run(first, count)
    return time.thread_time() - began


def _quicker(times: Any) -> Any:
    """The time of one of the quicker turns, which other programs have not disturbed."""
    return np.quantile(times, 0.25, axis=0, method="lower")


class Yardstick:
    """The first step that was timed, timed again beside all others, since a core's speed drifts."""

    def __init__(self) -> None:
        self._run: Runner | None = None
        self._first: float | None = None
        self._times: list[float] = []

    def measure(self, candidate: Runner) -> None:
        self._run = self._run or candidate
        self._run(0, 1)
        self._times.append(_thread_seconds(self._run, 0, 1))

    def correction(self) -> float:
        """What to multiply the times by that were taken since the last correction."""
        now = _quicker(self._times)
        self._times.clear()
        self._first = self._first or now
        return self._first / now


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

    def runner(self, ops: list[np.ndarray]) -> Runner:
        """What runs those ops, with a learning rate of 0."""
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

    def timed(self, workers: int, yardstick: Yardstick) -> np.ndarray:
        """Each worker's seconds in each interval between barriers."""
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
        whole = _thread_seconds(self.runner(in_turn), 0, 1)
        count = min(math.ceil(TURN_SECONDS * workers / whole), max(1, self.steps // 2))
        turns = max(MIN_TURNS, min(TURNS, int(TIMING_SECONDS / whole)))
        runs = [self.runner(ops) for ops in tapes]
        times: list[list[np.ndarray]] = [[] for _ in tapes]
        for turn in range(turns):
            yardstick.measure(runs[0])
            for run, own in zip(runs, times, strict=True):
                if whole < WARMED_SECONDS * workers:
                    run(2 * turn * count, 1)
                own.append(run((2 * turn + 1) * count, count))
        seconds = np.zeros((workers, barriers))
        for tid, (ops, numbers) in enumerate(zip(tapes, crossed, strict=True)):
            each = _quicker(times[tid])
            # A barrier of one worker takes only as long as the timer.
            timer = min(each[place] for place, op in enumerate(ops) if op[0] == contract.BARRIER)
            seconds[tid] = np.bincount(numbers % barriers, (each - timer).clip(0), barriers)
        return seconds * yardstick.correction()

    def timed_whole(self, yardstick: Yardstick) -> float:
        """The mean seconds of the first few steps, in a program whose workers do whole ones."""
        run = self.runner(self.ops(0))
        seconds = []
        for step in range(min(TURNS, self.steps)):
            yardstick.measure(run)
            seconds.append(_thread_seconds(run, step, 1) * yardstick.correction())
        return float(np.mean(seconds))
