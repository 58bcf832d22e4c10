"""The engine: cuts a call's samples into pieces, and has the team run a program on each."""

import weakref
from collections.abc import Sequence

import numpy as np

from mptrain.engines.cpu import steps
from mptrain.engines.cpu.lowering import Lowered
from mptrain.engines.cpu.network import Purpose
from mptrain.engines.cpu.parameters import Parameters
from mptrain.engines.cpu.updates import Manner
from mptrain.engines.engine import Inference, Plan, Recipe, Samples, Scores, State, Watch
from mptrain.errors import InputError
from mptrain.kernels import contract
from mptrain.net.draws import CENTRE, View
from mptrain.net.graph import Graph
from mptrain.runtime.arena import Arena
from mptrain.runtime.ranks import Ranks
from mptrain.runtime.segment import as_shared, segment_of
from mptrain.runtime.team import Space, Team

# Inference takes this many samples for each worker at a time, within so many values in all.
INFERENCE_BATCH, INFERENCE_VALUES = 48, 2**24
KEPT_PROGRAMS = 16
# Multiply-adds in a piece that nobody can watch or stop while it runs: about 0.1 s.
UNWATCHED_WORK = 4e9


class CpuEngine:
    """With no recipe it only infers. Unless `fuse`, every layer and pass is an op of its own.

    With `ranks`, all of them make the same calls of `train`, and each does its share of every
    minibatch.
    """

    def __init__(
        self,
        graph: Graph,
        recipe: Recipe | None,
        team: Team,
        profile: bool = False,
        fuse: bool = True,
        ranks: Ranks | None = None,
    ) -> None:
        self.graph, self.recipe, self.team, self.fuse = graph, recipe, team, fuse
        self.ranks = ranks if ranks and ranks.size > 1 else None
        self.arena, self.updates = Arena(1), 0
        self.parameters = Parameters(graph, recipe.optimizer if recipe else None, self.arena)
        self._programs: dict[tuple[Purpose, int], Lowered] = {}
        self._copies: dict[int, tuple[weakref.ref[np.ndarray], np.ndarray]] = {}
        self._training = None
        if recipe:
            if self.ranks and recipe.skip_below is not None:
                raise InputError("--skip-below does not work with --mpi, except with --sync-every")
            batch = -(-recipe.batch_size // (self.ranks.size if self.ranks else 1))
            purpose = Purpose(Manner(recipe, bool(self.ranks)))
            self._training = Lowered(
                graph, self.parameters, self.arena, purpose, batch, team.workers, fuse, profile
            )
        self.arena.allocate("the network", team.shared)

    def train(self, samples: Samples, plan: Plan, watch: Watch | None = None) -> Scores:
        assert self._training and self.recipe
        return self._run(self._training, samples, plan, self.recipe.batch_size, watch).scores

    def infer(
        self,
        samples: Samples,
        outputs: Sequence[str] = (),
        scored: bool = True,
        view: View = CENTRE,
        watch: Watch | None = None,
    ) -> Inference:
        count = len(samples.rows)
        values = sum(shape.size for shape in self.graph.shapes.values())
        most = max(1, min(INFERENCE_BATCH * self.team.workers, INFERENCE_VALUES // values))
        batch = min(most, 1 << max(count - 1, 0).bit_length())
        lowered = self._program(Purpose(None, tuple(dict.fromkeys(outputs)), scored, view), batch)
        counts = np.diff([*range(0, count, batch), count])
        return self._run(lowered, samples, Plan(counts, np.zeros(len(counts))), batch, watch)

    def gradients(self, samples: Samples, position: int = 0) -> tuple[float, dict[str, np.ndarray]]:
        """The mean loss of one minibatch as in training, and its gradients. Nothing changes."""
        count = len(samples.rows)
        recipe = Recipe(seed=self.recipe.seed if self.recipe else 0)
        lowered = self._program(Purpose(Manner(recipe, apply=False)), count)
        plan = Plan(np.array([count]), np.zeros(1), position)
        losses = self._run(lowered, samples, plan, count, None).scores.losses
        assert lowered.sums
        sums = lowered.program.arena[lowered.sums]
        return float(losses.mean(dtype=np.float64)), {
            parameter.name: parameter.layout.unpack(sums[start:], parameter.tensor.shape)
            for parameter, start in lowered.net.updates.starts.items()
        }

    def get_state(self) -> State:
        return self.parameters.read(self.updates)

    def set_state(self, state: State) -> None:
        self.parameters.write(state)
        self.updates = state.updates

    def profile(self) -> list[tuple[str, float]]:
        """Each op's seconds in training, and those of waiting, as `barrier`."""
        return self._training.program.profile() if self._training else []

    def guards_intact(self) -> bool:
        arenas = [self.arena, *(lowered.program.arena for lowered in self._programs.values())]
        return all(arena.guards_intact() for arena in arenas)

    def close(self) -> None:
        self._programs.clear()
        self._copies.clear()
        self._training = None
        self.arena.memory = np.empty(0, np.uint8)

    def _program(self, purpose: Purpose, batch: int) -> Lowered:
        lowered = self._programs.pop((purpose, batch), None)
        if lowered is None:
            if len(self._programs) >= KEPT_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            arena, workers = Arena(2), self.team.workers
            lowered = Lowered(
                self.graph, self.parameters, arena, purpose, batch, workers, self.fuse
            )
            arena.allocate("the network's values", self.team.shared)
        self._programs[purpose, batch] = lowered
        return lowered

    def _reachable(self, array: np.ndarray) -> np.ndarray:
        """The array where workers can read it, with room to read a vector past its end."""
        if segment_of(array) is not None:
            return array
        self._copies = {key: pair for key, pair in self._copies.items() if pair[0]() is not None}
        if id(array) not in self._copies:
            copy = as_shared(array, "the data", self.team.shared)
            self._copies[id(array)] = weakref.ref(array), copy
        return self._copies[id(array)][1]

    def _run(
        self, lowered: Lowered, samples: Samples, plan: Plan, batch: int, watch: Watch | None
    ) -> Inference:
        program, arena, purpose = lowered.program, lowered.program.arena, lowered.net.purpose
        training = lowered is self._training
        ranks = self.ranks if training else None
        encodings = steps.encodings(lowered.sources, samples)
        arena[program.encodings][:] = [encodings[name] for name in program.arrays]
        spaces: list[Space] = [self.arena.memory, arena.memory]
        spaces += [self._reachable(samples.arrays[name]) for name in program.arrays]
        count = int(plan.counts.sum())
        scores = np.zeros((2, count if purpose.scored else 0), np.float32)
        outputs = {
            name: np.empty((count, *self.graph.shapes[name]), np.float32)
            for name in lowered.outputs
        }
        done, stopping = 0, False

        def fetch(size: int) -> None:
            if purpose.scored:
                for row, ref in zip(scores, (program.losses, program.errors), strict=True):
                    row[done : done + size] = arena[ref][:size]

        def look(end: int) -> bool:
            nonlocal stopping
            if watch and not stopping and watch(Scores(*scores[:, :end])):
                stopping = True
                self.team.spare()
            return stopping

        def tick(step: int) -> bool:
            if ranks:
                return False
            fetch(starts[step])
            return look(done + starts[step])

        most = program.most_steps
        if ranks or not self.team.shared:
            most = min(most, int(UNWATCHED_WORK // lowered.step_work))
        for piece in steps.pieces(plan, batch, most):
            records = steps.records(piece, batch, self.updates)
            size, starts = int(piece.counts.sum()), records[:, contract.FIRST].astype(int)
            arena[program.rows][:size] = samples.rows[done : done + size]
            arena[program.rows][size:] = 0
            lasting = arena[program.steps].reshape(program.workers, -1)
            steps.set_lasting(lasting, self.recipe if training else None, plan.momentum)
            if ranks:
                steps.keep_share(records, ranks.rank, program.batch)
                arena[program.losses][:size] = arena[program.errors][:size] = 0
            ran = program.run(self.team, spaces, records, tick, self._sum)
            size = starts[ran] if ran < len(records) else size
            if ranks:
                ranks.sum(arena[program.losses][:size])
                ranks.sum(arena[program.errors][:size])
            fetch(size)
            for name, values in outputs.items():
                part = values[done : done + size].reshape(-1)
                part[:] = arena[lowered.outputs[name]][: part.size]
            diverged = training and not np.isfinite(scores[0, done : done + size]).all()
            done += size
            if training:
                closed = records[:ran, contract.CLOSES].sum()
                self.updates += int(closed - lasting[0, contract.SKIPPED])
            if done == count or diverged:
                break
            if any(ranks.gather(look(done))) if ranks else look(done):
                break
        return Inference(
            Scores(*scores[:, :done]), {name: values[:done] for name, values in outputs.items()}
        )

    def _sum(self, values: np.ndarray) -> None:
        """Gradients are float32, and may travel as halves; statistics are float64."""
        assert self.ranks
        self.ranks.sum(values, half_ok=values.dtype == np.float32)
