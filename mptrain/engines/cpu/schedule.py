"""Decides who does what in a step, and where workers must wait for each other."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field, replace

from mptrain.engines.cpu.buffers import Buffer
from mptrain.engines.cpu.stages import Access, Mode, Op, Shard, Stage
from mptrain.runtime.integers import ceil_div

# Multiply-adds that repay one more worker in a step, and in one stage.
MIN_STEP_WORK = 500_000
MIN_STAGE_WORK = 40_000
# Values of the samples that go through a chain of stages together, so as to stay in the cache.
CHUNK_VALUES = 96_000


@dataclass
class Phase:
    """Stages between which no worker needs anything from another."""

    stages: list[Stage]
    chunk: int = 0  # Samples at a time, in a chain of DATA_PARALLEL stages.
    barrier: bool = False  # Whether one comes first.
    ops: dict[int, list[Op]] = field(default_factory=lambda: defaultdict(list))
    # For each buffer, by worker and whether it writes, a rectangle around all its accesses.
    touched: dict[Buffer, dict[tuple[int, bool], Access]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    @property
    def mode(self) -> Mode:
        return self.stages[0].mode

    def run(self, stage: Stage, tid: int, shard: Shard) -> None:
        stage.emit(shard)
        shard.check_accesses()
        self.ops[tid] += shard.ops
        for access in shard.accesses:
            known = self.touched[access.buffer].get((tid, access.write), access)
            self.touched[access.buffer][tid, access.write] = access._replace(
                rows=_around(known.rows, access.rows),
                columns=_around(known.columns, access.columns),
            )


def _around(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop))


def _overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def bounds(count: int, parts: int) -> list[int]:
    """Where even parts of `count` things start, and where the last ends."""
    return [count * part // parts for part in range(parts + 1)]


def useful_workers(work: float, workers: int, least: float | None = None) -> int:
    """The number of workers, up to `workers`, that leaves each at least `least` of the work."""
    return int(max(1, min(workers, work // (least or MIN_STEP_WORK))))


def schedule(stages: list[Stage], batch: int, workers: int, repeat: bool) -> list[Phase]:
    """The stages grouped into phases, with each worker's ops and the barriers between them.

    If `repeat`, workers with no sample repeat what another does, rather than wait for it.
    """
    phases: list[Phase] = []
    for stage in stages:
        if stage.mode is Mode.DATA_PARALLEL and batch < workers:
            if stage.divisible:
                stage = replace(stage, mode=Mode.TENSOR_PARALLEL)
            elif repeat and stage.pure:
                stage = replace(stage, mode=Mode.REPLICATED)
        if phases and stage.mode is phases[-1].mode is Mode.DATA_PARALLEL:
            phases[-1].stages.append(stage)
        else:
            phases.append(Phase([stage]))
    for phase in phases:
        _partition(phase, batch, workers)
    _place_barriers(phases)
    return phases


def _partition(phase: Phase, batch: int, workers: int) -> None:
    stage = phase.stages[0]
    if phase.mode is Mode.DATA_PARALLEL:
        fitting = CHUNK_VALUES // max(1, sum(stage.size for stage in phase.stages))
        fitting = max(fitting, *(stage.least_samples for stage in phase.stages))
        for tid, (start, stop) in enumerate(itertools.pairwise(bounds(batch, min(batch, workers)))):
            chunks = ceil_div(stop - start, fitting)
            for first, end in itertools.pairwise(bounds(stop - start, chunks)):
                phase.chunk = max(phase.chunk, end - first)
                for stage in phase.stages:
                    phase.run(stage, tid, Shard(stage.label, start + first, end - first))
    elif phase.mode is Mode.TENSOR_PARALLEL:
        parts = int(max(1, min(workers, stage.work / MIN_STAGE_WORK)))
        for tid in range(parts):
            phase.run(stage, tid, Shard(stage.label, 0, batch, tid, parts))
    else:
        for tid in range(1 if phase.mode is Mode.SERIAL else workers):
            phase.run(stage, tid, Shard(stage.label, 0, batch))
    if phase.mode is Mode.REPLICATED:
        for buffer, accesses in phase.touched.items():
            buffer.private |= any(write for _, write in accesses)


def _conflict(earlier: Phase, later: Phase) -> bool:
    return any(
        one != other
        and (a.write or b.write)
        and _overlap(a.rows, b.rows)
        and _overlap(a.columns, b.columns)
        for buffer in earlier.touched.keys() & later.touched.keys()
        if not buffer.private
        for (one, _), a in earlier.touched[buffer].items()
        for (other, _), b in later.touched[buffer].items()
    )


def _place_barriers(phases: list[Phase]) -> None:
    """Put a barrier before each phase that conflicts with one since the last barrier.

    The phases are walked twice, to find the conflicts between one step and the next.
    """
    since_barrier: list[Phase] = []
    for phase in itertools.chain(phases, phases):
        phase.barrier |= phase.mode in (Mode.EXIT, Mode.ALL_REDUCE)
        phase.barrier |= any(_conflict(earlier, phase) for earlier in since_barrier)
        since_barrier = [phase] if phase.barrier else [*since_barrier, phase]
    # Workers learn at a barrier that they are to stop.
    phases[0].barrier |= not any(phase.barrier for phase in phases)


def chunked_buffers(phases: list[Phase]) -> dict[Buffer, int]:
    """The buffers that only one chain uses, with the samples that each worker needs room for."""
    users: dict[Buffer, list[Phase]] = defaultdict(list)
    for phase in phases:
        for buffer in phase.touched:
            users[buffer].append(phase)
    return {
        buffer: phase.chunk
        for buffer, (phase, *others) in users.items()
        if phase.chunk and not others and buffer.rows is None and buffer.ref is None
    }
