"""A policy's answers as arrays, for Python and for the commands that take a model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mptrain.online.costs.layout import ANSWER_BYTES, OUTCOME
from mptrain.online.io.batch import BatchBuffer

ANSWER = np.dtype([("number", np.int32), ("answer", np.float32)])
# The outputs that a pipeline needs to give outcomes, under the setting `as_numbers`.
OUTPUTS = ("predictions", "raw")


class Outcomes(NamedTuple):
    """Some events in a row."""

    events: np.ndarray  # Each one's `layout.OUTCOME`.
    details: bytes

    @classmethod
    def take(cls, buffer: BatchBuffer) -> "Outcomes":
        events = np.frombuffer(bytes(buffer.take("raw")), OUTCOME)
        return cls(events, bytes(buffer.take("predictions")))

    def each(self) -> Iterator[tuple[np.ndarray, bytes]]:
        """Yield each event's ANSWER for every action, and its tag."""
        at = 0
        for count, length in self.events[["actions", "tag_length"]].tolist():
            answers = np.frombuffer(self.details, ANSWER, count, at)
            at += count * ANSWER_BYTES
            yield answers, self.details[at : at + length]
            at += length + -length % 4
