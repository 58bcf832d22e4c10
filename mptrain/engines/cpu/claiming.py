"""A program in which each worker claims whole steps, so that a slow core holds up no other."""

from collections.abc import Callable, Sequence

import numpy as np

from mptrain.engines.cpu.program import PROGRESS_SECONDS, Program
from mptrain.engines.cpu.schedule import Phase
from mptrain.kernels import contract
from mptrain.runtime.pool import Space, WorkerPool

CLAIMS = "mptrain.kernels.claims:run"
# A run has room for at least so many steps for each worker.
MIN_STEPS = 4
# Threads cannot be interrupted, so they return after so long. Processes need not.
THREAD_NANOSECONDS = 2 * 10**9
FOR_EVER = 2**62


class ClaimingProgram(Program):
    """It only infers. Every worker has the tape of a program for one, on buffers of its own."""

    @property
    def team(self) -> int:
        return 1

    def assemble(self, phases: list[Phase], profile: bool, entry: str = CLAIMS) -> None:
        for phase in phases:
            phase.barrier = False
            phase.ops.update(dict.fromkeys(range(self.workers), phase.ops[0]))
            for buffer in phase.touched:
                buffer.private |= buffer.ref is None
        super().assemble(phases, profile, CLAIMS)

    def starter(self, pool: WorkerPool, spaces: Sequence[Space]) -> Callable[[], None]:
        """A function that starts the workers. All the kernels are loaded by now."""
        given = self.interpreter_arguments()
        arguments = {key: given[key] for key in ("active", "tapes", "records", "steps", "control")}
        arguments["patience"] = FOR_EVER if pool.shared else THREAD_NANOSECONDS
        return pool.starter(CLAIMS, self.with_kernels(spaces), arguments)

    def run(
        self,
        pool: WorkerPool,
        spaces: Sequence[Space],
        records: np.ndarray,
        tick: Callable[[int], bool],
        all_reduce: Callable[[np.ndarray], None],
    ) -> int:
        control = self.arena[self.control]
        latest = self.arena[self.steps].reshape(self.workers, -1)[:, contract.NEXT_STEP]
        self.arena[self.records][: records.size] = records.ravel()
        latest[:] = 0
        control[:] = 0
        control[contract.LIMIT] = len(records)
        start = self.starter(pool, spaces)
        while True:
            start()
            while not pool.wait(PROGRESS_SECONDS):
                if tick(int(latest.min())):
                    control[contract.STOP] = 1
            done = min(int(control[contract.DONE]), len(records))
            if done == len(records) or control[contract.STOP] or tick(done):
                return done
