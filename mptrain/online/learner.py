"""The sparse learner as a Python object."""

import dataclasses
import io
import os
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mptrain.errors import InputError
from mptrain.online.io.batch import BatchBuffer
from mptrain.online.io.source import Text
from mptrain.online.model.storage import open_model, save_model
from mptrain.online.notes import Warnings
from mptrain.online.options import Options, parse_options, refuse_together
from mptrain.online.pipeline import Pipeline
from mptrain.runtime.pool import WorkerPool

Lines = str | bytes | Iterable[str | bytes]
# The options, besides a recipe's, that do not concern a run's files.
USABLE = (
    *("learning", "initial_regressor", "testonly", "probabilities", "strict_parse", "quiet"),
    *("predict_only_model", "shard_features"),
)


class _Collector:
    def __init__(self) -> None:
        self.numbers = bytearray()
        self.warnings = Warnings(self.place)

    def place(self, line: int) -> str:
        return f"line {line}"

    def drain(self, tray: BatchBuffer) -> None:
        for event in tray.take_events():
            self.warnings.tell(event, tray)
        self.numbers += tray.take("predictions")

    def save(self, tag: bytes) -> None:
        """Text that a program passes on must not be able to write files."""


class OnlineLearner:
    """Learns from lines in Vowpal Wabbit's format, in the calling thread.

    `flags` are those of `mptrain online` that say how to learn; `-i FILE` loads a model.

    >>> learner = OnlineLearner("--loss_function logistic --link logistic")
    >>> learner.learn("1 |words good film")
    0.5
    >>> learner.predict(["|words good", "|words unseen"]).shape
    (2,)
    """

    def __init__(self, flags: str | Sequence[str | os.PathLike[str]] = ()) -> None:
        words = shlex.split(flags) if isinstance(flags, str) else [str(word) for word in flags]
        options = parse_options(words)
        others = [field.name for field in dataclasses.fields(Options) if field.name not in USABLE]
        given = {f"--{n}": getattr(options, n) != getattr(Options, n) for n in others}
        refuse_together("OnlineLearner", given)
        self._options = dataclasses.replace(options, quiet=True)
        model = open_model(options, shared=False)
        self._pipeline = Pipeline(model, self._options, WorkerPool(), 1 << 20, ["predictions"])
        settings = self._pipeline.space.settings
        settings.as_numbers, settings.warn = True, not options.quiet
        self._trains = bool(settings.training)
        self._collector = _Collector()

    def learn(self, lines: Lines) -> Any:
        """Predict each line and then learn from it. Returns as `predict` does."""
        return self._run(lines, self._trains)

    def predict(self, lines: Lines) -> Any:
        """What `-p` would print: a number for one line, an array for an iterable of lines.

        With `--probabilities` each line gives an array of them. An empty line gives NaN.
        """
        return self._run(lines, False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, as `-f` does."""
        save_model(self._pipeline.model, os.fspath(path), self._options.predict_only_model)

    def _run(self, lines: Lines, training: bool) -> Any:
        single = isinstance(lines, str | bytes)
        text = io.BytesIO()
        for line in [lines] if isinstance(lines, str | bytes) else lines:
            encoded = (line.encode() if isinstance(line, str) else line).removesuffix(b"\n")
            if b"\n" in encoded:
                raise InputError("a line holds a line break: pass several lines as a list")
            text.write(encoded + b"\n")
        text.seek(0)
        space, collector = self._pipeline.space, self._collector
        space.settings.training, space.totals.line = training, 0
        collector.numbers = bytearray()
        self._pipeline.run(Text(text), collector)
        collector.warnings.tell_merged(space.merged_names())
        numbers = np.frombuffer(collector.numbers, np.float32)
        if self._options.probabilities:
            rows = numbers.reshape(-1, space.settings.classes)
            return rows[0] if single else rows
        return float(numbers[0]) if single else numbers
