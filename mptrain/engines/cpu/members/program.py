"""The program of one member, and the queue from which teams of workers take the members."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mptrain.engines.cpu import schedule, sizing, steps
from mptrain.engines.cpu.context import LoweringContext, ProgramSpec
from mptrain.engines.cpu.layers import LOWERINGS
from mptrain.engines.cpu.lowering import CompiledGraph
from mptrain.engines.cpu.members.copies import Copies, MemberTensors
from mptrain.engines.cpu.members.split import Members
from mptrain.engines.cpu.parameters import Layout, Parameters
from mptrain.engines.cpu.program import PROGRESS_SECONDS
from mptrain.engines.cpu.stages import STEP, Mode, Shard, Stage
from mptrain.engines.cpu.updates import GradientMode
from mptrain.engines.engine import UpdatePlan
from mptrain.kernels import contract, member_words
from mptrain.net.layers.ensemble import FOLD_LIMIT
from mptrain.net.layers.tensors import TensorSpec
from mptrain.runtime.arena import Arena, Ref
from mptrain.runtime.pool import Space, WorkerPool

TRAIN = "mptrain.kernels.members:train"
# A call is cut into so many chunks, so that teams end together however the members divide.
CHUNKS = 12
# Multiply-adds that repay fetching a member's weights.
MIN_CHUNK_WORK = 20_000_000
# A team of n workers is taken to be n to this power as quick as one.
TEAM_GAIN_POWER = 0.7


class Teams(NamedTuple):
    number: int
    size: int

    @classmethod
    def of(cls, members: int, workers: int, work: float) -> "Teams":
        """The quickest way to divide the workers, if a member's step is that much work."""
        sizes = range(1, sizing.training_workers(work, workers) + 1)
        ways = (cls(min(members, workers // size), size) for size in sizes)
        return max(ways, key=lambda teams: teams.number * teams.size**TEAM_GAIN_POWER)


class CompiledMember(CompiledGraph):
    """One member's training step. Its parameters and scores are in the member's own arena."""

    entry = TRAIN

    def __init__(
        self,
        members: Members,
        parameters: Parameters,
        grad_mode: GradientMode,
        workers: int,
        profile: bool,
    ) -> None:
        self.members = members
        self.own_arena = parameters.arena
        spec = ProgramSpec(grad_mode)
        batch = grad_mode.config.batch_size
        arena = Arena(2)
        super().__init__(members.graph, parameters, {}, arena, spec, batch, workers, True, profile)

    def after_loss(self, context: LoweringContext) -> None:
        program = context.program
        self.losses = self.own_arena.add(program.most_samples)
        self.errors = self.own_arena.add(program.most_samples)
        gradient = context.gradients[context.graph.output]
        fold = self.members.fold

        def emit(shard: Shard) -> None:
            source = context.values[fold.inputs[0]] if fold else None
            shard.call(
                "members:hold_out",
                folds=shard.read(source) + fold.start if fold and source else None,
                gradient=shard.write(gradient),
                folds_at=shard.each(source, source.pixels()) if source else None,
                gradient_at=shard.each(gradient, gradient.pixels()),
                channels=gradient.shape.channels,
                members=self.members.number,
                fold_limit=FOLD_LIMIT,
                losses=shard.read(context.losses),
                errors=program.errors,
                own_losses=self.losses,
                own_errors=self.errors,
                first=shard.first,
                samples=shard.count,
                step=STEP,
            )

        context.stages.append(Stage("hold out", Mode.DATA_PARALLEL, emit, pure=False))


class MemberQueue:
    """All members' weights, optimiser states and averages, and the teams that train them."""

    def __init__(
        self,
        members: Members,
        grad_mode: GradientMode,
        pool: WorkerPool,
        workers: int,
        profile: bool,
    ) -> None:
        self.members = members
        self.config = grad_mode.config
        self.pool = pool
        graph = members.graph
        own = Arena(1)

        def own_layout(name: str, tensor: TensorSpec) -> Layout | None:
            return LOWERINGS[graph.layers[name].kind].layout(tensor, False)

        self.parameters = Parameters(graph, self.config.optimizer, own, own_layout, int8=False)
        self.averages = Parameters(graph, None, own, own_layout, int8=False)
        work = sizing.step_work(graph, list(graph.layers), self.config.batch_size, trains=True)
        self.teams = Teams.of(members.number, workers, work)
        pool.reserve(self.teams.number * self.teams.size)
        self.compiled = CompiledMember(
            members, self.parameters, grad_mode, self.teams.size, profile
        )
        program = self.program = self.compiled.program
        assert program.workers == self.teams.size
        self._queue = own.add(member_words.QUEUE_WORDS, np.int64)
        self._values = Ref(own.space, 0, 0, np.dtype(np.float32))
        team = program.arena
        self._spaces = program.space_count
        self._own_bases = team.add((program.workers, self._spaces + member_words.QUEUE_WORDS), int)
        self._taken = team.add(member_words.QUEUE_WORDS, np.int64)
        self._chunk_table = team.add((program.most_steps, member_words.CHUNK_WORDS), np.float64)
        self._spans = team.put(np.array([self._span(name) for name in members.axes], np.int64))
        self.of_members = Copies(own, members.number, "the network", pool.shared)
        self.of_teams = Copies(team, self.teams.number, "the network's values", pool.shared)
        self.tensors = MemberTensors(members, self.of_members)

    def _span(self, name: str) -> tuple[int, int, int]:
        """Where a tensor and its average start, in values, and their size."""
        weights = self.parameters[name]
        average = self.averages[name]
        assert weights.ref and average.ref
        return weights.ref.offset // 4, average.ref.offset // 4, weights.size

    def _chunks(self, records: np.ndarray, averaging: np.ndarray | None) -> np.ndarray:
        """The table of chunks. Each has whole updates, and one ends wherever the average moves."""
        ends = np.flatnonzero(records[:, contract.CLOSES]) + 1
        rates = np.zeros(len(ends)) if averaging is None else averaging
        repaying = int(len(records) * self.compiled.step_work / MIN_CHUNK_WORK)
        cuts = rates != 0
        cuts[np.array(schedule.bounds(len(ends), max(1, min(CHUNKS, repaying)))[1:]) - 1] = True
        return np.column_stack([ends, rates])[cuts]

    def start(
        self,
        arrays: Sequence[Space],
        encodings: list[int],
        rows: np.ndarray,
        plan: UpdatePlan,
        updates: int,
    ) -> None:
        """Have the workers train every member on those rows, after so many earlier updates."""
        program = self.program
        teams = self.of_teams
        records = steps.records(plan, program.batch, updates)
        chunks = self._chunks(records, plan.averaging)
        # What is only read is read from the first team's arena, unless the tape points to it.
        teams[program.records][0, : records.size] = records.ravel()
        teams[self._chunk_table][0, : chunks.size] = chunks.ravel()
        teams[program.rows][:, : len(rows)] = rows
        teams[program.encodings][:] = encodings
        for persistent in teams[program.steps]:
            steps.set_persistent(
                persistent.reshape(program.workers, -1), self.config, plan.momentum
            )
        self.of_members[self._queue][:] = 0
        self.pool.start(
            TRAIN,
            program.with_kernels([self.of_members.memory, teams.memory, *arrays]),
            **self._arguments(),
            chunks=len(chunks),
        )

    def _arguments(self) -> dict[str, object]:
        return self.program.interpreter_arguments() | {
            "active": self.teams.number * self.teams.size,
            "team_size": self.teams.size,
            "space_count": self._spaces,
            "members": self.members.number,
            "member_words": self.of_members.words,
            "queue": self._queue,
            "values": self._values,
            "team_words": self.of_teams.words,
            "own_bases": self._own_bases,
            "taken": self._taken,
            "chunk_table": self._chunk_table,
            "spans": self._spans,
            "tensors": len(self.members.axes),
        }

    def finish(self, scores: np.ndarray, tick: Callable[[], object]) -> None:
        """Wait for the workers, and add the members' losses and errors to the rows of `scores`."""
        tick()
        while not self.pool.wait(PROGRESS_SECONDS):
            tick()
        for total, ref in zip(scores, (self.compiled.losses, self.compiled.errors), strict=True):
            with np.errstate(all="ignore"):  # The loop reports a loss that has diverged.
                for own in self.of_members[ref]:
                    total += own[: len(total)]

    def profile(self) -> list[tuple[str, float]]:
        """The seconds spent in each op so far, averaged over the workers."""
        timers = self.program.timers
        return self.program.profile(self.of_teams[timers]) if timers else []
