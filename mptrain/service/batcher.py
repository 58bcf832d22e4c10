"""Joins the requests that arrive together into one batch."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Generic, TypeVar

MAX_JOBS = 64

Job = TypeVar("Job")
Result = TypeVar("Result")


class Batcher(Generic[Job, Result]):
    """Calls `run` with all the jobs that are waiting. It never waits for more to come.

    Without an executor, `run` is called in the event loop, and so has to be quick.
    """

    def __init__(
        self, run: Callable[[list[Job]], list[Result]], executor: Executor | None = None
    ) -> None:
        self._run = run
        self._executor = executor
        self._waiting: list[tuple[Job, asyncio.Future[Result]]] = []
        self._working: asyncio.Task[None] | None = None
        self.batches = 0

    def submit(self, job: Job) -> "asyncio.Future[Result]":
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.append((job, future))
        if not self._working:
            self._working = loop.create_task(self._work())
        return future

    async def _work(self) -> None:
        while batch := self._waiting[:MAX_JOBS]:
            del self._waiting[:MAX_JOBS]
            await self._answer(batch)
        self._working = None

    async def _answer(self, batch: list[tuple[Job, "asyncio.Future[Result]"]]) -> None:
        jobs = [job for job, _ in batch]
        self.batches += 1
        try:
            if self._executor:
                loop = asyncio.get_running_loop()
                results = await loop.run_in_executor(self._executor, self._run, jobs)
            else:
                results = self._run(jobs)
        except Exception as error:
            if len(batch) > 1:  # The fault of one job must not fail the others.
                for one in batch:
                    await self._answer([one])
            elif not batch[0][1].done():
                batch[0][1].set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)
