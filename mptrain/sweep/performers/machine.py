"""What the performers on one machine share: loaded data, and the free memory."""

import logging
import threading
import weakref
from collections.abc import Callable

from mptrain.runtime.cpus import usable_memory
from mptrain.sweep.performers.shared_data import SharedDataset

log = logging.getLogger("mptrain")


class Machine:
    """This machine's loaded data and free memory. Each performer calls it from its own thread."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._datasets: weakref.WeakValueDictionary[str, SharedDataset] = (
            weakref.WeakValueDictionary()
        )
        self._loading: dict[object, str] = {}
        self._logged: set[tuple[int, str]] = set()
        self._reserved: dict[object, int] = {}
        self._free = 0
        # Set to have jobs that are stopping ended without waiting for them to save.
        self.abandoned = False

    def claim(self, who: object, source: str, stopping: Callable[[], bool]) -> SharedDataset | None:
        """The data, once whoever is loading it has done so; or None, and the turn to load it."""
        with self._changed:
            while source in self._loading.values() and not stopping():
                self._changed.wait(0.1)
            if (dataset := self._datasets.get(source)) is None:
                self._loading[who] = source
            return dataset

    def offer(
        self, who: object, source: str, dataset: SharedDataset, captured: list[tuple[int, str]]
    ) -> None:
        """Hand over loaded data, with what the reader had to say of it."""
        with self._changed:
            self._datasets[source] = dataset
            self._loading.pop(who, None)
            self._changed.notify_all()
            for level, line in captured:
                self._log_once(level, line)

    def reserve(self, who: object, size: int, stopping: Callable[[], bool]) -> None:
        """Wait until a job of that many bytes fits beside the others. One alone always may run."""
        with self._changed:
            self._loading.pop(who, None)
            self._changed.notify_all()
            while self._reserved and not stopping():
                if size + sum(self._reserved.values()) <= self._free:
                    break
                self._log_once(logging.INFO, "free memory is short, so some jobs wait for others")
                self._changed.wait(0.1)
            if not self._reserved:
                self._free = usable_memory()
            self._reserved[who] = size

    def release(self, who: object) -> None:
        with self._changed:
            self._loading.pop(who, None)
            self._reserved.pop(who, None)
            self._changed.notify_all()

    def _log_once(self, level: int, line: str) -> None:
        if (level, line) not in self._logged:
            self._logged.add((level, line))
            log.log(level, line)
