"""Runs that do not depend on each other, side by side, each on its own share of the workers."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from mptrain.runtime.segment import NoSharedMemory
from mptrain.training.inputs import Inputs
from mptrain.training.run import Hooks, Interrupted, Run

Outcome = TypeVar("Outcome")


def side_by_side(
    run: Run, jobs: Sequence[Inputs], train: Callable[[Run, Inputs], Outcome]
) -> Iterator[Outcome]:
    """Yield each job's outcome, in order. `train` is given the run with the job's own workers.

    As many go at once as there are workers, and the last few share them all out.
    """
    # Streamed data has one reader, and a GPU or a rank is used by one run at a time.
    can_share = run.pool.shared and run.ranks.size == 1 and all(j.train.resident for j in jobs)
    # A run that is given a time would learn less in it on fewer workers.
    most = run.pool.workers if can_share and not run.settings.stopping.max_time else 1
    while jobs:
        wave = jobs[:most]
        try:
            outcomes = _at_once(run, wave, train) if len(wave) > 1 else [train(run, wave[0])]
        except NoSharedMemory:
            if len(wave) == 1:
                raise
            most = len(wave) // 2
            continue
        yield from outcomes
        jobs = jobs[len(wave) :]


def _at_once(
    run: Run, jobs: Sequence[Inputs], train: Callable[[Run, Inputs], Outcome]
) -> list[Outcome]:
    """The outcomes of jobs that each have a thread. If one fails, the others are stopped."""
    from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait

    ending = threading.Event()

    def interrupted() -> bool:
        return ending.is_set() or run.hooks.interrupted()

    with ThreadPoolExecutor(len(jobs)) as executor:
        try:
            futures: list[Future[Outcome]] = []
            for job, pool in zip(jobs, run.pool.split(len(jobs)), strict=True):
                # The first job stands for them all in the progress bar.
                hooks = Hooks(interrupted, on_progress=None if futures else run.hooks.on_progress)
                futures.append(executor.submit(train, replace(run, pool=pool, hooks=hooks), job))
            wait(futures, return_when=FIRST_EXCEPTION)
        finally:
            ending.set()
    for future in futures:
        error = future.exception()
        if error and not isinstance(error, Interrupted):
            raise error
    return [future.result() for future in futures]
