"""Looks after the model that is served: saves it, and replaces it with a newer one."""

import gc
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from mptrain.errors import InputError, RunError
from mptrain.online.daemon.service import Service
from mptrain.online.options import Options

# What a full disk, a damaged file or a lack of memory raises. None of them ends the daemon.
FAILURES = (InputError, RunError, OSError, MemoryError)

log = logging.getLogger("mptrain")


class Keeper:
    """Holds the service. Another thread calls `wake` when `attend` has something to do."""

    def __init__(self, options: Options, save_interval: float, wake: Callable[[], None]) -> None:
        self.service = Service(options)
        self.wants_reload = False
        self._options = options
        self._wake = wake
        self._can_save = bool(options.model_files)
        self._interval = save_interval if save_interval and self._can_save else math.inf
        self.next_save = time.monotonic() + self._interval
        self._saved_examples = 0
        self._last_failure = ""
        self._loader = ThreadPoolExecutor(1)
        self._loading: Future[Service] | None = None

    def attend(self) -> None:
        """Do what is due. It is called between turns."""
        if time.monotonic() >= self.next_save:
            if self.service.examples != self._saved_examples:
                self.save()
            self.next_save = time.monotonic() + self._interval
        if self._loading and self._loading.done():
            self._switch(self._loading)
            self._loading = None
            # A model refers to itself, and a table must not wait for the collector's next run.
            gc.collect()
        if self.wants_reload and not self._loading:
            self.wants_reload = False
            self._start_loading()

    def save(self) -> None:
        """Save the model. A failure is reported once, however often it repeats."""
        try:
            if not self._can_save:
                raise InputError("a save line needs -f")
            self.service.save()
        except FAILURES as error:
            failure = f"the model was not saved: {str(error) or 'out of memory'}"
            if failure != self._last_failure:
                log.error(failure)
            self._last_failure = failure
        else:
            self._saved_examples = self.service.examples
            self._last_failure = ""

    def _start_loading(self) -> None:
        if not (self._options.testonly and self._options.initial_regressor):
            log.warning("warning: SIGHUP is ignored: only a daemon with -t and -i reloads a model")
            return
        self._loading = self._loader.submit(Service, self._options)
        self._loading.add_done_callback(lambda _: self._wake())

    def _switch(self, loading: Future[Service]) -> None:
        error = loading.exception()
        if error:
            log.error(f"the old model stays in use: {str(error) or 'out of memory'}")
            return
        service = loading.result()
        if service.hyperparameters.event_form != self.service.hyperparameters.event_form:
            log.error("the old model stays in use: the new one takes another format of labels")
            service.close()
            return
        self.service.close()
        self.service = service
        log.info(f"reloaded {self._options.initial_regressor}")

    def close(self) -> None:
        self._loader.shutdown()
        if self._loading and not self._loading.exception():
            self._loading.result().close()
        self.service.close()
