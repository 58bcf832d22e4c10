"""The engine of an ensemble whose members train apart."""

from typing import Any

import numpy as np

from mptrain.engines.cpu import sizing, steps
from mptrain.engines.cpu.engine import UNINTERRUPTED_WORK, CpuEngine
from mptrain.engines.cpu.members.program import MemberQueue
from mptrain.engines.cpu.members.split import Members
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.updates import GradientMode
from mptrain.engines.engine import (
    Inference,
    ProgressCallback,
    Samples,
    Scores,
    State,
    TrainConfig,
    UpdatePlan,
)
from mptrain.net.graph import Graph
from mptrain.runtime.pool import WorkerPool

Tensors = dict[str, np.ndarray]


class MemberEngine(CpuEngine):
    """Trains each member as a network of its own, and infers with the whole graph.

    It is an `AveragingEngine`: the workers keep the average, so a whole block needs no parent.
    """

    def __init__(
        self,
        graph: Graph,
        members: Members,
        config: TrainConfig,
        pool: WorkerPool,
        profile: bool = False,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(graph, None, pool)
        self.config = config
        workers = sizing.run_workers(graph, config, pool.workers, sizing.TEAM_SET_UP)
        grad_mode = GradientMode(config, bfloat16=bfloat16)
        self.queue = MemberQueue(members, grad_mode, pool, workers, profile)
        self._common: Tensors = {}  # The tensors that no member changes.
        self._is_gathered = False  # Whether the whole graph has the members' present weights.
        self._average: Tensors | None = None  # As it was last read, if the workers still have it.

    def train(
        self, samples: Samples, plan: UpdatePlan, on_progress: ProgressCallback | None = None
    ) -> Scores:
        queue = self.queue
        program = queue.program
        self._is_gathered = False
        self._average = None
        found = steps.encodings(queue.compiled.sources, samples)
        encodings = [found[name] for name in program.arrays]
        arrays = [self._reachable(samples.arrays[name]) for name in program.arrays]
        scores = np.zeros((2, int(plan.counts.sum())), np.float32)
        done = 0
        stopping = False

        def tick() -> None:
            nonlocal stopping
            if on_progress and not stopping and on_progress(Scores(*scores[:, :done])):
                stopping = True
                self.pool.spare()

        # The members are at the same step only between pieces, so only there can they stop.
        work = queue.compiled.step_work * queue.members.number / queue.teams.number
        most = min(program.most_steps, int(UNINTERRUPTED_WORK // work))
        for piece in steps.pieces(plan, program.batch, most):
            end = done + int(piece.counts.sum())
            queue.start(arrays, encodings, samples.rows[done:end], piece, self.updates)
            queue.finish(scores[:, done:end], tick)
            self.updates += len(piece.counts)
            diverged = not np.isfinite(scores[0, done:end]).all()
            done = end
            if stopping or diverged:
                break
        return Scores(*scores[:, :done])

    def infer(self, *given: Any, **named: Any) -> Inference:
        self._gather()
        return super().infer(*given, **named)

    def gradients(self, samples: Samples, position: int = 0) -> tuple[float, Tensors]:
        self._gather()
        return super().gradients(samples, position)

    def _gather(self) -> None:
        if not self._is_gathered:
            super().set_state(self.get_state(slots=False))
            self._is_gathered = True

    def _whole(self, divided: Tensors) -> Tensors:
        common = {name: value.copy() for name, value in self._common.items()}
        return {name: (divided if name in divided else common)[name] for name in self.graph.tensors}

    def _slots(self) -> list[Parameter]:
        return [slot for each in self.queue.parameters.values() for slot in each.slots.values()]

    def get_state(self, slots: bool = True) -> State:
        read = self.queue.tensors.read
        tensors = self._whole(read(self.queue.parameters.values()))
        return State(tensors, read(self._slots() if slots else ()), self.updates)

    def set_state(self, state: State) -> None:
        queue = self.queue
        common = [name for name in self.graph.tensors if name not in queue.members.axes]
        self._common = {name: np.array(state.tensors[name], np.float32) for name in common}
        queue.tensors.write(queue.parameters.values(), state.tensors)
        queue.tensors.write(self._slots(), state.slots)
        self.updates = state.updates
        self._is_gathered = False

    def get_average(self) -> Tensors:
        self._average = self._whole(self.queue.tensors.read(self.queue.averages.values()))
        return self._average

    def set_average(self, tensors: Tensors) -> None:
        if tensors is not self._average:
            self.queue.tensors.write(self.queue.averages.values(), tensors)
        self._average = None

    def profile(self) -> list[tuple[str, float]]:
        return self.queue.profile()

    def dump(self) -> str:
        """The ops and barriers of one team in one member's step."""
        return self.queue.program.dump()

    def guards_intact(self) -> bool:
        copies = self.queue.of_members, self.queue.of_teams
        return super().guards_intact() and all(each.guards_intact() for each in copies)

    def close(self) -> None:
        super().close()
        vars(self).pop("queue", None)
