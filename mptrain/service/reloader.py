"""Holds the model that is served, and changes it for a newer one without dropping a request."""

import asyncio
import gc
import logging
from collections.abc import Callable

from mptrain.errors import InputError, RunError
from mptrain.service.messages import Answer, Upload
from mptrain.service.served import ServedModel

POLL_SECONDS = 0.01

log = logging.getLogger("mptrain.service")


class Reloader:
    def __init__(self, load: Callable[[], ServedModel]) -> None:
        self._load = load
        self._reloads = 0
        self._failure: str | None = None
        self._earlier_batches = 0
        self.current = load()

    def state(self) -> dict[str, object]:
        return {
            "loaded": self.current.loaded,
            "reloads": self._reloads,
            "reload_error": self._failure,
            "batches": self._earlier_batches + self.current.batches,
        }

    async def answer(self, upload: Upload) -> Answer:
        model = self.current
        model.at_work += 1
        try:
            return await model.answer(upload)
        finally:
            model.at_work -= 1

    async def reload_when(self, asked: asyncio.Event) -> None:
        """Runs until it is cancelled. What is asked during a reload brings one more."""
        while True:
            await asked.wait()
            asked.clear()
            await self._reload()
            gc.collect()  # An engine has cycles, and a model may be large.

    async def _reload(self) -> None:
        try:
            new = await asyncio.to_thread(self._load)
        except Exception as error:
            is_ours = isinstance(error, InputError | RunError | OSError)
            self._failure = " ".join(str(error).splitlines()) if is_ours else repr(error)
            log.warning(f"the old model stays in use: {self._failure}")
            return
        old = self.current
        self.current = new
        self._reloads += 1
        self._failure = None
        self._earlier_batches += old.batches
        log.info("loaded the model again")
        while old.at_work:
            await asyncio.sleep(POLL_SECONDS)
        await asyncio.to_thread(old.close)
