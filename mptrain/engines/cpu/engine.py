"""The engine: cuts a call's samples into pieces, and has the pool run a program on each."""

import weakref
from collections.abc import Sequence
from typing import cast

import numpy as np

from mptrain.engines.cpu import sizing, steps
from mptrain.engines.cpu.claiming import ClaimingProgram
from mptrain.engines.cpu.context import ProgramSpec
from mptrain.engines.cpu.derived import DerivedForm
from mptrain.engines.cpu.layers import LOWERINGS
from mptrain.engines.cpu.lowering import CompiledGraph
from mptrain.engines.cpu.parameters import Layout, Parameters
from mptrain.engines.cpu.transformer.batches import claimed_batch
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
from mptrain.errors import InputError
from mptrain.kernels import contract
from mptrain.net.graph import Graph
from mptrain.net.layers.tensors import TensorSpec
from mptrain.net.rng import CENTRE, EvalCrop
from mptrain.runtime.arena import Arena
from mptrain.runtime.footprint import release_llvm
from mptrain.runtime.integers import ceil_div, ceil_power_of_two, floor_power_of_two
from mptrain.runtime.pool import Space, WorkerPool
from mptrain.runtime.ranks import Ranks
from mptrain.runtime.segment import as_shared, segment_of

# Inference takes this many samples for each worker at a time, within a limit on all values.
INFERENCE_BATCH = 48
INFERENCE_VALUES = 2**24
KEPT_PROGRAMS = 16
# With larger weights, giving memory back is worth a few milliseconds.
LARGE_BYTES = 2**24
# Multiply-adds in a piece that nobody can watch or stop while it runs: about 0.1 s.
UNINTERRUPTED_WORK = 4e9


def inference_batch(values: int, workers: int) -> int:
    """The most samples in a step of a network that has `values` values, in equal shares."""
    fitting = INFERENCE_VALUES // values
    if fitting >= INFERENCE_BATCH * workers:
        return INFERENCE_BATCH * workers
    if not fitting:
        return 1
    # Loads come in powers of two, and a short last step costs as much as a whole one.
    return workers * floor_power_of_two(ceil_div(fitting, workers))


class CpuEngine:
    """The `Engine` that runs compiled kernels on a pool of workers.

    With no `config` it only infers. Unless `fuse`, every layer and pass is an op of its own. With
    `ranks`, all of them make the same calls of `train`, and each does its share of every minibatch.
    `bfloat16` applies to the products of training alone. So does `int8`, for frozen transformer
    blocks; in an engine that only infers it applies to all of them, and its state is rounded.
    """

    def __init__(
        self,
        graph: Graph,
        config: TrainConfig | None,
        pool: WorkerPool,
        profile: bool = False,
        fuse: bool = True,
        ranks: Ranks | None = None,
        bfloat16: bool = False,
        int8: bool = False,
    ) -> None:
        workers = sizing.run_workers(graph, config, pool.workers) if config else pool.workers
        is_plain = not (ranks or bfloat16)
        narrow = sizing.narrow_layouts(graph, config, workers) if config and is_plain else {}

        def own_layout(name: str, tensor: TensorSpec) -> Layout | None:
            if name in narrow:
                return narrow[name](*tensor.matrix_shape or (1, tensor.size))
            return LOWERINGS[graph.layers[name].kind].layout(tensor, int8 and fuse and not config)

        self.graph = graph
        self.config = config
        self.pool = pool
        self.fuse = fuse
        self.ranks = ranks if ranks and ranks.size > 1 else None
        self.arena = Arena(1)
        self.updates = 0
        optimizer = config.optimizer if config else None
        self.parameters = Parameters(graph, optimizer, self.arena, own_layout, int8)
        self.derived: dict[str, DerivedForm] = {}
        for name, layer in graph.layers.items():
            if fuse and (derived := LOWERINGS[layer.kind].derive(graph, name, self.parameters)):
                self.derived[name] = derived
        self._programs: dict[tuple[ProgramSpec, int, int], CompiledGraph] = {}
        self._copies: dict[int, tuple[weakref.ref[np.ndarray], np.ndarray]] = {}
        self._training = None
        if config:
            if self.ranks and config.skip_below is not None:
                raise InputError("--skip-below does not work with --mpi, except with --sync-every")
            batch = ceil_div(config.batch_size, self.ranks.size if self.ranks else 1)
            spec = ProgramSpec(GradientMode(config, bool(self.ranks), bfloat16=bfloat16))
            self._training = self.compile(self.arena, spec, batch, workers, profile)
            pool.reserve(self._training.program.workers)
        self.arena.allocate("the network", pool.shared)

    def train(
        self, samples: Samples, plan: UpdatePlan, on_progress: ProgressCallback | None = None
    ) -> Scores:
        assert self._training and self.config
        for derived in self.derived.values():
            if derived.learns:
                derived.stale = True
        return self._run(self._training, samples, plan, self.config.batch_size, on_progress).scores

    def infer(
        self,
        samples: Samples,
        outputs: Sequence[str] = (),
        scored: bool = True,
        eval_crop: EvalCrop = CENTRE,
        on_progress: ProgressCallback | None = None,
    ) -> Inference:
        scored = scored and self.graph.has_loss
        count = len(samples.rows)
        values = sum(shape.size for shape in self.graph.shapes.values())
        work = sizing.step_work(self.graph, list(self.graph.layers), count, trains=False)
        workers = sizing.inference_workers(work, self.pool.workers_for(work))
        claimed = claimed_batch(self.graph, self.derived, count, workers)
        batch = claimed or min(inference_batch(values, workers), ceil_power_of_two(count))
        spec = ProgramSpec(None, tuple(dict.fromkeys(outputs)), scored, eval_crop, bool(claimed))
        counts = np.diff([*range(0, count, batch), count])
        plan = UpdatePlan(counts, np.zeros(len(counts)))
        return self._run(self._program(spec, batch, workers), samples, plan, batch, on_progress)

    def gradients(self, samples: Samples, position: int = 0) -> tuple[float, dict[str, np.ndarray]]:
        """The mean loss of one minibatch as in training, and its gradients. Nothing changes."""
        count = len(samples.rows)
        config = TrainConfig(seed=self.config.seed if self.config else 0)
        compiled = self._program(
            ProgramSpec(GradientMode(config, apply=False)), count, self.pool.workers
        )
        plan = UpdatePlan(np.array([count]), np.zeros(1), position)
        losses = self._run(compiled, samples, plan, count, None).scores.losses
        assert compiled.sums
        sums = compiled.program.arena[compiled.sums]
        gradients = {
            parameter.name: parameter.layout.unpack(sums[start:], parameter.tensor.shape)
            for parameter, start in compiled.context.updates.starts.items()
        }
        return float(losses.mean(dtype=np.float64)), gradients

    def get_state(self, slots: bool = True) -> State:
        return self.parameters.read(self.updates, slots)

    def set_state(self, state: State) -> None:
        if self.arena.size > LARGE_BYTES and not (self.config or self._programs):
            self._make_room()
        self.parameters.write(state)
        for derived in self.derived.values():
            derived.stale = True
        self.updates = state.updates

    def profile(self) -> list[tuple[str, float]]:
        """Each op's seconds in training, and those of waiting, as `barrier`."""
        return self._training.program.profile() if self._training else []

    def dump(self) -> str:
        """Each worker's ops and barriers in a training step."""
        assert self._training
        return self._training.program.dump()

    def guards_intact(self) -> bool:
        arenas = [self.arena, *(compiled.program.arena for compiled in self._programs.values())]
        return all(arena.guards_intact() for arena in arenas)

    def close(self) -> None:
        self._programs.clear()
        self._copies.clear()
        self._training = None
        self.arena.memory = np.empty(0, np.uint8)

    def compile(
        self, arena: Arena, spec: ProgramSpec, batch: int, workers: int, profile: bool = False
    ) -> CompiledGraph:
        return CompiledGraph(
            self.graph,
            self.parameters,
            self.derived,
            arena,
            spec,
            batch,
            workers,
            self.fuse,
            profile,
        )

    def _make_room(self) -> None:
        """Load a transformer's kernels before its weights, so that LLVM is gone when they come."""
        release_llvm()
        workers = self.pool.workers
        if not self.pool.shared and claimed_batch(self.graph, self.derived, workers, workers):
            spec = ProgramSpec(None, (self.graph.output,), scored=False, claimed=True)
            program = self.compile(Arena(2), spec, 1, workers).program
            cast(ClaimingProgram, program).starter(self.pool, [])
            release_llvm()

    def _program(self, spec: ProgramSpec, batch: int, workers: int) -> CompiledGraph:
        compiled = self._programs.pop((spec, batch, workers), None)
        if compiled is None:
            if len(self._programs) >= KEPT_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            arena = Arena(2)
            compiled = self.compile(arena, spec, batch, workers)
            arena.allocate("the network's values", self.pool.shared)
        self._programs[spec, batch, workers] = compiled
        return compiled

    def _reachable(self, array: np.ndarray) -> np.ndarray:
        """The array where workers can read it, with room to read a vector past its end."""
        if segment_of(array) is not None:
            return array
        self._copies = {key: pair for key, pair in self._copies.items() if pair[0]() is not None}
        if id(array) not in self._copies:
            copy = as_shared(array, "the data", self.pool.shared)
            self._copies[id(array)] = weakref.ref(array), copy
        return self._copies[id(array)][1]

    def _run(
        self,
        compiled: CompiledGraph,
        samples: Samples,
        plan: UpdatePlan,
        batch: int,
        on_progress: ProgressCallback | None,
    ) -> Inference:
        program = compiled.program
        arena = compiled.program.arena
        spec = compiled.context.spec
        training = compiled is self._training
        ranks = self.ranks if training else None
        compiled.refresh_weights()
        encodings = steps.encodings(compiled.sources, samples)
        arena[program.encodings][:] = [encodings[name] for name in program.arrays]
        spaces: list[Space] = [self.arena.memory, arena.memory]
        spaces += [self._reachable(samples.arrays[name]) for name in program.arrays]
        count = int(plan.counts.sum())
        scores = np.zeros((2, count if spec.scored else 0), np.float32)
        outputs = {
            name: np.empty((count, *self.graph.shapes[name]), np.float32)
            for name in compiled.outputs
        }
        done = 0
        stopping = False

        def fetch(size: int) -> None:
            if spec.scored:
                for row, ref in zip(scores, (program.losses, program.errors), strict=True):
                    row[done : done + size] = arena[ref][:size]

        def report_progress(end: int) -> bool:
            nonlocal stopping
            if on_progress and not stopping and on_progress(Scores(*scores[:, :end])):
                stopping = True
                self.pool.spare()
            return stopping

        def tick(step: int) -> bool:
            if ranks:
                return False
            fetch(starts[step])
            return report_progress(done + starts[step])

        most = program.most_steps
        if ranks or not (self.pool.shared or spec.claimed):
            most = min(most, int(UNINTERRUPTED_WORK // compiled.step_work))
        for piece in steps.pieces(plan, batch, most):
            records = steps.records(piece, batch, self.updates)
            size = int(piece.counts.sum())
            starts = records[:, contract.FIRST].astype(int)
            arena[program.rows][:size] = samples.rows[done : done + size]
            arena[program.rows][size:] = 0
            persistent = arena[program.steps].reshape(program.workers, -1)
            steps.set_persistent(persistent, self.config if training else None, plan.momentum)
            if ranks:
                steps.keep_rank_slice(records, ranks.rank, program.batch)
                arena[program.losses][:size] = 0
                arena[program.errors][:size] = 0
            ran = program.run(self.pool, spaces, records, tick, self._sum)
            size = starts[ran] if ran < len(records) else size
            if ranks:
                ranks.sum(arena[program.losses][:size])
                ranks.sum(arena[program.errors][:size])
            fetch(size)
            for name, values in outputs.items():
                part = values[done : done + size].reshape(-1)
                part[:] = arena[compiled.outputs[name]][: part.size]
            diverged = training and not np.isfinite(scores[0, done : done + size]).all()
            done += size
            if training:
                closed = records[:ran, contract.CLOSES].sum()
                self.updates += int(closed - persistent[0, contract.SKIPPED])
            if done == count or diverged:
                break
            stop = report_progress(done)
            if ranks:
                stop = any(ranks.gather(stop))
            if stop:
                break
        return Inference(
            Scores(*scores[:, :done]), {name: values[:done] for name, values in outputs.items()}
        )

    def _sum(self, values: np.ndarray) -> None:
        """Sum across the ranks. Float32 gradients may travel as halves; float64 statistics do
        not."""
        assert self.ranks
        self.ranks.sum(values, half_ok=values.dtype == np.float32)
