"""Decides who does what in a step, and where workers must wait for each other."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace

from mptrain.engines.cpu.barriers import place_barriers
from mptrain.engines.cpu.buffers import Buffer
from mptrain.engines.cpu.stages import Mode, Phase, Shard, Stage
from mptrain.runtime.integers import ceil_div

# Multiply-adds that repay one more worker in a step, and in one stage.
MIN_STEP_WORK = 500_000
MIN_STAGE_WORK = 40_000
# Values of the samples that go through a chain of stages together, so as to stay in the cache.
CHUNK_VALUES = 96_000


def bounds(count: int, parts: int) -> list[int]:
    """Where even parts of `count` things start, and where the last ends."""
    return [count * part // parts for part in range(parts + 1)]


def useful_workers(work: float, workers: int, least: float | None = None) -> int:
    """The number of workers, up to `workers`, that leaves each at least `least` of the work."""
    return int(max(1, min(workers, work // (least or MIN_STEP_WORK))))


class Spreader:
    """Cuts tensor-parallel stages into shards, and chooses their workers.

    Small stages that wait for no other take the workers in turn. But those of one layer keep the
    same workers, in whose caches its weights are.
    """

    def __init__(self, batch: int, workers: int) -> None:
        self.batch = batch
        self.workers = workers
        self._next = 0
        self._parts: dict[str, int] = {}
        self._chosen: dict[tuple[str, int], list[int]] = {}

    def shards(self, stage: Stage) -> dict[int, Shard]:
        """The stage's shards that have something to do, by worker."""
        parts = int(max(1, min(self.workers, stage.work / MIN_STAGE_WORK)))
        if stage.is_movable:
            parts = max(parts, self._parts.get(stage.layer, 1))
        else:
            self._parts.setdefault(stage.layer, parts)
        every = (Shard(stage.label, 0, self.batch, part, parts) for part in range(parts))
        shards = [shard for shard in map(stage.filled, every) if shard.ops]
        key = stage.layer, len(shards)
        tids = [shard.part for shard in shards]
        # A stage that is cut for all workers whatever its size may rely on their private buffers.
        if not stage.is_movable or stage.work == math.inf or len(shards) == self.workers:
            self._chosen.setdefault(key, tids)
            return dict(zip(tids, shards, strict=True))
        if key not in self._chosen:
            self._chosen[key] = [(self._next + n) % self.workers for n in range(len(shards))]
            self._next += len(shards)
        return dict(zip(self._chosen[key], shards, strict=True))


def schedule(stages: list[Stage], batch: int, workers: int, trains: bool) -> list[Phase]:
    """The stages grouped into phases, with each worker's ops and the barriers between them."""
    # Workers with no sample then repeat what another does, rather than wait for it.
    repeat = trains and batch == 1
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
    spreader = Spreader(batch, workers)
    for phase in phases:
        _partition(phase, batch, workers, spreader)
    for buffer in place_barriers(phases, batch, alternate=trains):
        buffer.alternates = True
    return phases


def _partition(phase: Phase, batch: int, workers: int, spreader: Spreader) -> None:
    stage = phase.stages[0]
    if phase.mode is Mode.DATA_PARALLEL:
        fitting = CHUNK_VALUES // max(1, sum(stage.size for stage in phase.stages))
        fitting = max(fitting, *(stage.least_samples for stage in phase.stages))
        for tid, (start, stop) in enumerate(itertools.pairwise(bounds(batch, min(batch, workers)))):
            chunks = ceil_div(stop - start, fitting)
            for first, end in itertools.pairwise(bounds(stop - start, chunks)):
                phase.chunk = max(phase.chunk, end - first)
                for stage in phase.stages:
                    phase.assign(stage.filled(Shard(stage.label, start + first, end - first)), tid)
    elif phase.mode is Mode.TENSOR_PARALLEL:
        for tid, shard in spreader.shards(stage).items():
            phase.assign(shard, tid)
    else:
        for tid in range(workers):
            phase.assign(stage.filled(Shard(stage.label, 0, batch)), tid)
    if phase.mode is Mode.REPLICATED:
        for buffer, accesses in phase.touched.items():
            buffer.private |= any(write for _, write in accesses)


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
