"""The scores of a call to the engine, as they come from the devices."""

import time

import numpy as np

from mptrain.engines.engine import ProgressCallback, Scores

PROGRESS_SECONDS = 0.1


class ScoreCollector:
    """Collects scores, and shows them to the progress callback now and then."""

    def __init__(self, count: int, on_progress: ProgressCallback | None) -> None:
        self._values = np.empty((2, count), np.float32)
        self._on_progress = on_progress
        self._reported = time.monotonic()
        self._done = 0
        self.stopping = False

    @property
    def scores(self) -> Scores:
        return Scores(*self._values[:, : self._done])

    def add(self, scores: np.ndarray) -> None:
        self._values[:, self._done : self._done + scores.shape[1]] = scores
        self._done += scores.shape[1]
        if self._on_progress and time.monotonic() - self._reported >= PROGRESS_SECONDS:
            self.stopping |= bool(self._on_progress(self.scores))
            self._reported = time.monotonic()
