"""Scores lines of text without learning, and gives all that the parser found in each."""

import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mptrain.online import layout
from mptrain.online.diagnostics import describe, token_at
from mptrain.online.io.batch import BatchBuffer
from mptrain.online.io.source import Source, Text
from mptrain.online.layout import EventCode
from mptrain.online.model.state import Model
from mptrain.online.options import Options
from mptrain.online.pipeline import Pipeline
from mptrain.online.vetting import LOST_FEATURES, LOST_LABEL
from mptrain.runtime.pool import WorkerPool

# The text of a batch, which is less for a model of many classes.
BATCH_BYTES = 2**21
NOT_COMPUTED = (EventCode.HUGE, EventCode.OVERFLOW)


class Lines(NamedTuple):
    """Some lines in a row, empty ones too."""

    text: bytes
    examples: np.ndarray  # Each one's `layout.EXAMPLE`.
    scores: np.ndarray  # Lines × classes, or lines × 1, within the range and before the link.
    tags: bytes  # One after another.
    faults: dict[int, str]  # What is wrong with some, by their places.

    @classmethod
    def joined(cls, parts: list["Lines"]) -> "Lines":
        starts = np.cumsum([0, *(len(part.examples) for part in parts)]).tolist()
        return cls(
            b"".join(part.text for part in parts),
            np.concatenate([part.examples for part in parts]),
            np.concatenate([part.scores for part in parts]),
            b"".join(part.tags for part in parts),
            {
                start + place: fault
                for start, part in zip(starts, parts, strict=False)
                for place, fault in part.faults.items()
            },
        )


class _Batch:
    """The source and the listener of a pipeline's run, which then takes one batch."""

    def __init__(
        self, source: Source, record: np.dtype, faults: list[EventCode], place: Callable[[int], str]
    ) -> None:
        self._source = source
        self._record = record
        self._faults = faults
        self.place = place
        self.size = source.size
        self.position = 0
        self._text = b""
        self._parts: list[Lines] = []

    def fill(self, buffer: BatchBuffer, wait: bool) -> bool:
        if self._text or not self._source.fill(buffer, wait):
            return False
        self._text = buffer.text[: buffer.chunks["end"][buffer.batch.chunks - 1]]
        return True

    def drain(self, buffer: BatchBuffer) -> None:
        records = np.frombuffer(bytes(buffer.take("predictions")), self._record)
        examples = records["example"]
        faults = {}
        for field in ("learn_event", "parse_event"):
            is_faulty = np.isin(examples[field], self._faults)
            for place in np.flatnonzero(
                is_faulty & (examples["form"] >= layout.UNLABELED)
            ).tolist():
                token = token_at(buffer, int(examples["token"][place]))
                faults[place] = describe(EventCode(examples[field][place]), token, outcome=False)
        tags = bytes(buffer.take("raw"))
        self._parts.append(Lines(b"", examples, records["scores"], tags, faults))

    def save_line(self) -> None:
        """Ignore the line."""

    def lines(self) -> Lines | None:
        return Lines.joined(self._parts)._replace(text=self._text) if self._text else None


class LineScorer:
    """It works in the calling thread, and only one thread may use it at a time."""

    def __init__(self, model: Model) -> None:
        width = model.hyperparameters.oaa or 1
        options = Options(testonly=True, quiet=True, lenient=True)
        outputs = ["predictions", "raw"]
        self._pipeline = Pipeline(model, options, WorkerPool(), BATCH_BYTES // width, outputs)
        settings = self._pipeline.workspace.settings
        settings.as_records = True
        settings.link = layout.IDENTITY
        self._record = np.dtype([("example", layout.EXAMPLE), ("scores", np.float32, (width,))])

    def next_batch(
        self, source: Source, place: Callable[[int], str], with_labels: bool
    ) -> Lines | None:
        """Return the next lines that are at hand, or None at the end. `place` counts them from 1.

        Unless the labels are wanted, only a line that has lost features is at fault.
        """
        faults = [*LOST_FEATURES, *NOT_COMPUTED]
        if with_labels:
            faults += [*LOST_LABEL, EventCode.CLASS_AS_TAG]
        batch = _Batch(source, self._record, faults, place)
        self._pipeline.workspace.totals.line = 0
        self._pipeline.run(batch, batch)
        return batch.lines()

    def each_scores(self, text: bytes) -> Iterator[np.ndarray]:
        """Yield the scores of lines that are known to be sound."""
        source = Text(io.BytesIO(text))
        while lines := self.next_batch(source, str, with_labels=False):
            yield lines.scores
