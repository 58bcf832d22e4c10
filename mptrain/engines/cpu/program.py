"""Scheduled stages as tapes in an arena, and the arrays through which the parent talks to them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset
from mptrain.engines.cpu.schedule import chunked_buffers
from mptrain.engines.cpu.stages import STEP, Mode, Op, Phase
from mptrain.errors import InputError
from mptrain.kernels import contract
from mptrain.runtime.arena import Arena, Ref
from mptrain.runtime.cache import compile_missing, load_kernel
from mptrain.runtime.pool import BARRIER_WORDS, Space, WorkerPool

INTERPRETER = "mptrain.kernels.interpreter:run"
# Nearly every job needs it later, when starting a compiler for it alone would take a second.
EMIT = "mptrain.kernels.samples:emit"
# Spaces 1 and 2 are the parameters' arena and the program's. The data's arrays follow.
FIRST_ARRAY = 3
MAX_OFFSET = 2**31
PROGRESS_SECONDS = 0.1
# Past the end of the list of rows, for the samples that are fetched ahead.
SPARE_ROWS = 8


def _listing(phases: list[Phase], tid: int) -> Iterator[str]:
    """The lines of a worker's listing. Calls of one kernel in a row are counted, not repeated."""
    for phase in phases:
        if phase.mode is Mode.ALL_REDUCE:
            yield "-- all-reduce --"
        elif phase.barrier:
            yield "-- barrier --"
        mode = phase.mode.name.lower().replace("_", "-")
        calls = ((op.label, op.kernel.removeprefix("mptrain.kernels.")) for op in phase.ops[tid])
        for (label, kernel), same in itertools.groupby(calls):
            count = len(list(same))
            times = f" × {count}" if count > 1 else ""
            yield f"{label:<24} {mode:<16} {kernel}{times}"


class Program:
    """The tapes of all workers, and the arrays that control them.

    One run takes up to `samples` samples in `steps` steps, from the data's arrays named `arrays`.
    """

    def __init__(
        self, arena: Arena, batch: int, workers: int, samples: int, steps: int, arrays: list[str]
    ) -> None:
        self.arena = arena
        self.batch = batch
        self.workers = workers
        self.most_samples = samples
        self.most_steps = steps
        self.arrays = arrays
        self.records = arena.add((steps, contract.RECORD), np.float64)
        self.steps = arena.add((workers, contract.STEP_WORDS), np.float64)
        self.control = arena.add(contract.CONTROL_WORDS, np.int64)
        self.barrier = arena.add((workers, BARRIER_WORDS), np.int64)
        self.rows = arena.add(samples + SPARE_ROWS, np.int64)
        self.encodings = arena.add(len(arrays), np.int64)
        self.losses = arena.add(samples)
        self.errors = arena.add(samples)
        self.labels = {"barrier": 0}
        self.timers: Ref | None = None
        # Buffers that lie in the memory of others. Set it before `assemble`.
        self.reused: dict[Buffer, Buffer] = {}
        self._reduced: list[Ref] = []
        self._kernels: dict[str, int] = {}
        self._listing: list[list[str]] = []
        self._chunked: dict[Buffer, int] = {}
        self._homes: dict[tuple[Buffer, int], Ref] = {}
        self._tables: dict[tuple[str, bytes], Ref] = {}

    @property
    def team(self) -> int:
        """The number of workers that share a step."""
        return self.workers

    def array(self, name: str) -> dict[str, Ref]:
        """The arguments by which a kernel finds one of the data's arrays."""
        index = self.arrays.index(name)
        data = Ref(FIRST_ARRAY + index, 0, 0, np.dtype(np.uint8))
        return {"data": data, "encoding": self.encodings + index}

    def assemble(self, phases: list[Phase], profile: bool, entry: str = INTERPRETER) -> None:
        """Plan all the rest of the arena. `entry` is the kernel that will run the tapes."""
        names = [op.kernel for phase in phases for ops in phase.ops.values() for op in ops]
        products = [name for name in names if name.endswith(":gemm")]
        compile_missing([*products, entry, *names, INTERPRETER, EMIT])
        first = FIRST_ARRAY + len(self.arrays)
        self._kernels = {name: first + n for n, name in enumerate(dict.fromkeys(names))}
        self._chunked = chunked_buffers(phases)
        reduced = [phase.stages[0].all_reduce for phase in phases if phase.mode is Mode.ALL_REDUCE]
        self._reduced = [self.home(buffer) for buffer in reduced if buffer]
        self._listing = [list(_listing(phases, tid)) for tid in range(self.workers)]
        alternates = any(buffer.alternates for phase in phases for buffer in phase.touched)
        words = [0] * (2 * self.workers)
        for tid in range(self.workers):
            words[2 * tid] = words[2 * tid + 1] = len(words)
            words += self._tape(phases, tid, odd=False)
            if alternates:
                words[2 * tid + 1] = len(words)
                words += self._tape(phases, tid, odd=True)
        self._tapes = self.arena.put(np.array(words, np.int64))
        self._timer_count = len(self.labels) + BARRIER_WORDS
        if profile:
            self.timers = self.arena.add((self.workers, self._timer_count), np.int64)

    def _tape(self, phases: list[Phase], tid: int, odd: bool) -> list[int]:
        """A worker's ops in an even or an odd step."""
        words = []
        all_reduce = 0
        for phase in phases:
            if phase.mode is Mode.ALL_REDUCE:
                words += [contract.PAUSE, contract.OP_HEADER, all_reduce]
                all_reduce += 1
            elif phase.barrier:
                words += [contract.BARRIER, contract.OP_HEADER, self.labels["barrier"]]
            for op in phase.ops[tid]:
                words += self._encode(op, tid, odd)
        return [*words, contract.END]

    def dump(self) -> str:
        """Each worker's ops and barriers in one step, for people."""
        lines = []
        for tid, listing in enumerate(self._listing):
            lines.append(f"worker {tid}")
            lines += [f"  {line}" for line in listing]
        return "\n".join(lines)

    def home(self, buffer: Buffer, tid: int = 0, odd: bool = False) -> Ref:
        """Where a worker finds a buffer, in an even or an odd step."""
        buffer = self.reused.get(buffer, buffer)
        key = buffer, int(odd and buffer.alternates)
        if buffer.private or buffer in self._chunked:
            key = buffer, tid
        if buffer.ref is None and key not in self._homes:
            rows = self._chunked.get(buffer) or buffer.rows or self.batch
            if buffer.rows is None and rows * buffer.stride >= MAX_OFFSET:
                raise InputError(
                    f"a minibatch of {self.batch:,} has over {MAX_OFFSET:,} values at one layer: "
                    "use a smaller --batch-size, with --accumulate"
                )
            self._homes[key] = self.arena.add(rows * buffer.stride, buffer.dtype)
        return buffer.ref or self._homes[key]

    def _encode(self, op: Op, tid: int, odd: bool = False) -> list[int]:
        given = op.arguments.items()
        arguments = {name: self._resolve(value, op, tid, odd) for name, value in given}
        words = load_kernel(op.kernel).encode(arguments)
        timer = self.labels.setdefault(op.label, len(self.labels))
        return [self._kernels[op.kernel], contract.OP_HEADER + len(words), timer, *words]

    def _resolve(self, value: Any, op: Op, tid: int, odd: bool) -> Any:
        if value is STEP:
            return self.steps + tid * contract.STEP_WORDS
        if isinstance(value, BufferOffset):
            buffer = value.buffer
            home = self.home(buffer, tid, odd)
            row = value.row - op.base if buffer in self._chunked else value.row
            offset = (row * buffer.stride + value.offset) * buffer.dtype.itemsize
            return Ref(home.space, home.offset + offset, 0, buffer.dtype)
        if isinstance(value, np.ndarray):
            table = value.astype(np.int32) if value.dtype.kind == "i" else value
            key = table.dtype.char, table.tobytes()
            if key not in self._tables:
                self._tables[key] = self.arena.put(table)
            return self._tables[key]
        return value

    def run(
        self,
        pool: WorkerPool,
        spaces: Sequence[Space],
        records: np.ndarray,
        tick: Callable[[int], bool],
        all_reduce: Callable[[np.ndarray], None],
    ) -> int:
        """Run steps, and return how many ran. `tick` hears how many have ended, and may stop it.

        The caller has filled in the rows, and the values that last from step to step.
        """
        arena = self.arena
        control = self.arena[self.control]
        arena[self.records][: records.size] = records.ravel()
        arena[self.steps].reshape(self.workers, -1)[:, contract.NEXT_STEP :] = 0
        control[:] = 0
        control[contract.LIMIT] = len(records)
        while True:
            pool.start(INTERPRETER, self.with_kernels(spaces), **self.interpreter_arguments())
            while not pool.wait(PROGRESS_SECONDS):
                if tick(int(control[contract.DONE])):
                    control[contract.STOP] = 1
            if pool.results[0] < 0:
                return int(control[contract.LIMIT])
            all_reduce(arena[self._reduced[pool.results[0]]])

    def prepare(
        self, pool: WorkerPool, spaces: Sequence[Space], records: np.ndarray
    ) -> Callable[[], object]:
        """A function that runs those steps in this process, as often as it is called."""
        assert not self._reduced  # Only a pause or a stop would change what is set here.
        self.arena[self.records][: records.size] = records.ravel()
        self.arena[self.control][contract.LIMIT] = len(records)
        arguments = self.interpreter_arguments()
        return pool.prepare(INTERPRETER, self.with_kernels(spaces), arguments, self.workers)

    @property
    def space_count(self) -> int:
        return FIRST_ARRAY + len(self.arrays) + len(self._kernels)

    def with_kernels(self, spaces: Sequence[Space]) -> list[Space]:
        """All the spaces that the tapes point into, given the arenas and the data's arrays."""
        return [*spaces, *map(load_kernel, self._kernels)]

    def interpreter_arguments(self) -> dict[str, Any]:
        return {
            "active": self.workers,
            "tapes": self._tapes,
            "records": self.records,
            "steps": self.steps,
            "control": self.control,
            "barrier": self.barrier,
            "timers": self.timers,
            "timer_count": self._timer_count,
        }

    def profile(self, timers: np.ndarray | None = None) -> list[tuple[str, float]]:
        """The seconds spent in each op so far, averaged over the workers or over those timers."""
        if self.timers is None:
            return []
        timers = self.arena[self.timers] if timers is None else timers
        seconds = timers.reshape(-1, self._timer_count).mean(0) / 1e9
        return [(label, float(seconds[timer])) for label, timer in self.labels.items()]
