"""The sparse learner as a Python object."""

import dataclasses
import io
import os
import shlex
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mptrain.errors import InputError
from mptrain.online.costs.calls import check_single, events_text, result_of
from mptrain.online.costs.outcomes import OUTPUTS, Outcomes
from mptrain.online.diagnostics import Warnings
from mptrain.online.io.batch import BatchBuffer
from mptrain.online.io.ownership import is_model
from mptrain.online.io.paths import has_content
from mptrain.online.io.reservation import check_not_reserved
from mptrain.online.io.source import Text
from mptrain.online.layout import EventCode
from mptrain.online.model.state import Model
from mptrain.online.model.storage import decode_model, encode_model, open_model, save_model
from mptrain.online.model.wording import refuse_together
from mptrain.online.options import Options, parse_options
from mptrain.online.pipeline import Pipeline
from mptrain.online.vetting import LOST_LABEL, NUMERIC_TAGS, refused_events
from mptrain.runtime.files import remove_stale_drafts
from mptrain.runtime.guard import check_replaceable
from mptrain.runtime.pool import WorkerPool

Lines = str | bytes | Iterable[str | bytes | Sequence[str | bytes]]
# The options that act on each call. The model keeps the effect of all the others.
CALL_OPTIONS = (
    "testonly",
    "probabilities",
    "strict_parse",
    "lenient",
    "overwrite",
    "quiet",
    "predict_only_model",
    "shard_features",
)
MODEL_OPTIONS = ("learning", "table", "quadratic", "cubic", "initial_regressor", "indexing")
BATCH_BYTES = 2**20

_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_locks_guard = threading.RLock()
_held_for_fork: "list[threading.RLock]" = []


def _before_fork() -> None:
    """Wait for the calls in progress, so that the child gets whole models and free locks."""
    _locks_guard.acquire()
    for lock in list(_locks):
        lock.acquire()
        _held_for_fork.append(lock)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _locks_guard.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def as_text(lines: Iterable[Any]) -> io.BytesIO:
    advice = "give lines of text, such as '1 |words good film'"
    # Iterating over either gives its keys, which would pass for lines.
    if isinstance(lines, Mapping) or hasattr(lines, "columns") or not isinstance(lines, Iterable):
        raise InputError(f"a {type(lines).__name__} is not an example: {advice}")
    text = io.BytesIO()
    for line in lines:
        if not isinstance(line, str | bytes | bytearray):
            raise InputError(f"a {type(line).__name__} is not an example: {advice}")
        encoded = line.encode() if isinstance(line, str) else line
        encoded = encoded.removesuffix(b"\n").removesuffix(b"\r")
        # A carriage return ends a line if another example follows it.
        if b"\n" in encoded or b"|" in encoded.partition(b"\r")[2]:
            raise InputError("a line holds a line break: pass several lines as a list")
        text.write(encoded + b"\n")
    text.seek(0)
    return text


class _Collector:
    def __init__(self) -> None:
        self.numbers = bytearray()
        self.outcomes: list[Outcomes] = []
        self.warnings = Warnings(self.place, expects_labels=False)

    def place(self, line: int) -> str:
        return f"line {line}"

    def drain(self, buffer: BatchBuffer) -> None:
        for event in buffer.take_events():
            self.warnings.report(event, buffer)
        if buffer.batch.raw:  # Only events with costs have any.
            self.outcomes.append(Outcomes.take(buffer))
        self.numbers += buffer.take("predictions")

    def save_line(self) -> None:
        """Ignore the line: text that a program passes on must not be able to write files."""


class OnlineLearner:
    """Learns from lines in Vowpal Wabbit's format, in the calling thread.

    `flags` are those of `mptrain online` that say how to learn; `-i FILE` loads a model.
    Threads may share a learner, and take turns. It can be pickled, with all that it has learned.

    >>> learner = OnlineLearner("--loss_function logistic --link logistic")
    >>> learner.learn("1 |words good film")
    0.5
    >>> learner.predict(["|words good", "|words unseen"]).shape
    (2,)
    """

    def __init__(self, flags: str | Sequence[str | os.PathLike[str]] = ()) -> None:
        words = shlex.split(flags) if isinstance(flags, str) else [str(word) for word in flags]
        options = parse_options(words)
        names = [field.name for field in dataclasses.fields(Options)]
        others = [name for name in names if name not in CALL_OPTIONS + MODEL_OPTIONS]
        given = {f"--{name}": getattr(options, name) != getattr(Options, name) for name in others}
        refuse_together("OnlineLearner", given)
        self._set_up(open_model(dataclasses.replace(options, quiet=True), shared=False), options)

    def _set_up(self, model: Model, options: Options) -> None:
        self._options = options
        without_rows = dataclasses.replace(options, quiet=True)
        outputs = OUTPUTS if model.hyperparameters.cost_flag else ["predictions"]
        self._pipeline = Pipeline(model, without_rows, WorkerPool(), BATCH_BYTES, outputs)
        self._pipeline.workspace.settings.as_numbers = True
        self._refused_in_predict = refused_events(model, options, False, EventCode.NO_BAR)
        self._refused_in_learn = refused_events(
            model, options, True, EventCode.NO_BAR, *LOST_LABEL, *NUMERIC_TAGS
        )
        self._collector = _Collector()
        self._lock = threading.RLock()
        with _locks_guard:
            _locks.add(self._lock)

    def learn(self, lines: Lines) -> Any:
        """Predict each line and then learn from it. Returns as `predict` does."""
        return self._run(lines, training=not self._options.testonly)

    def predict(self, lines: Lines) -> Any:
        """Return what `-p` would print: a number for one line, an array for an iterable of lines.

        With `--probabilities` each line gives an array of them. An empty line gives NaN.

        A bandit takes an event, as a text or a list of lines, or a list of events. For each it
        returns the chosen action, or an array with every action's probability or score.
        """
        return self._run(lines, training=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, as `-f` does. Another kind of file is replaced only with --overwrite."""
        name = os.fspath(path)
        model = self._pipeline.model
        check_replaceable("save", [name], is_model, self._options.overwrite)
        check_not_reserved(name)
        remove_stale_drafts(name)
        with self._lock:
            if has_content(name) and model.is_blank():
                raise InputError(f"nothing was learned, so {name} is not replaced")
            save_model(model, name, self._options.predict_only_model)

    def __getstate__(self) -> dict[str, Any]:
        options = {name: getattr(self._options, name) for name in CALL_OPTIONS}
        with self._lock:
            return {"options": options, "model": encode_model(self._pipeline.model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set_up(decode_model(state["model"]), Options(**state["options"]))

    def _run(self, lines: Lines, training: bool) -> Any:
        single = isinstance(lines, str | bytes)
        hyperparameters = self._pipeline.model.hyperparameters
        if hyperparameters.is_multiline:
            text, is_list = events_text(lines, as_text)
        else:
            text, is_list = as_text([lines] if single else lines), not single
            if hyperparameters.cost_flag:
                check_single(io.BytesIO(text.getvalue()))
        workspace = self._pipeline.workspace
        with self._lock:
            workspace.settings.training = training
            workspace.settings.refused = (
                self._refused_in_learn if training else self._refused_in_predict
            )
            workspace.totals.line = 0
            self._collector.numbers = bytearray()
            outcomes = self._collector.outcomes = []
            self._pipeline.run(Text(text, hyperparameters.is_multiline), self._collector)
            self._collector.warnings.report_merged(workspace.merged_names())
            numbers = np.frombuffer(self._collector.numbers, np.float32)
        if hyperparameters.cost_flag:
            return result_of(outcomes, hyperparameters, is_list)
        if self._options.probabilities:
            rows = numbers.reshape(-1, workspace.settings.classes)
            return rows[0] if single else rows
        return float(numbers[0]) if single else numbers
