"""What follows from a learned example, in file order: totals, warnings, progress, predictions."""

import math
from typing import Any, NamedTuple

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.losses import sigmoid
from mptrain.online.kernels.memory import (
    LearnerState,
    as_desk,
    as_event,
    as_example,
    copy_bytes,
    f64,
    i64,
    scores_of,
)
from mptrain.online.kernels.printing import put_decimal, put_general
from mptrain.online.kernels.tokens import COLON, LINE_FEED, SPACE
from mptrain.online.layout import LABELED, UNLABELED, EventCode, YieldReason
from mptrain.runtime.jit import Bytes, Floats, Ints, cast_pointer, given, inline, kernel

EVENT_BYTES = layout.EVENT.itemsize
NUMBER_BYTES = 32


class BatchOutput(NamedTuple):
    """Where a batch's results go. `batch` says how much of each is used."""

    batch: Any
    totals: Any
    events: Bytes
    predictions: Bytes
    raw: Bytes


@inline
def obstacle(settings: Any, outlet: BatchOutput, example: Any) -> int:
    """What the parent must see to before this example can be reported."""
    batch = outlet.batch
    if settings.strict and 0 < example.problem <= EventCode.CARRIAGE_RETURN.value:
        batch.wanted, batch.token = example.problem, example.token
        return YieldReason.REFUSAL.value
    if settings.classes and example.form == LABELED and example.label != np.floor(example.label):
        batch.wanted, batch.token = EventCode.BAD_CLASS.value, -1
        return YieldReason.REFUSAL.value
    longest = example.tag_length + NUMBER_BYTES * (settings.classes + 3)
    if max(batch.predictions, batch.raw) + longest > batch.output_bytes:
        batch.wanted = longest
        return YieldReason.OUTPUT_ROOM.value
    return YieldReason.DRAIN.value if batch.events + 4 > layout.MAX_EVENTS else 0


@inline
def _new_event(outlet: BatchOutput, note: int) -> Any:
    event = as_event(outlet.events + outlet.batch.events * EVENT_BYTES)
    outlet.batch.events += 1
    event.note, event.line = note, outlet.totals.line
    return event


@inline
def _warn(outlet: BatchOutput, note: int, token: int) -> None:
    if note:
        outlet.totals.notes[note] += 1
        if outlet.totals.notes[note] <= layout.MAX_REPEATS:
            _new_event(outlet, note).token = token


@inline
def _label_note(settings: Any, label: float) -> int:
    if settings.classes:
        return 0
    if settings.loss == layout.LOGISTIC or settings.loss == layout.HINGE or settings.binary:
        return (
            EventCode.ZERO_LABEL.value
            if label == 0
            else EventCode.ODD_LABEL.value * (abs(label) > 1)
        )
    return EventCode.ODD_LABEL.value * (settings.loss == layout.POISSON and label < 0)


@inline
def _count(settings: Any, outlet: BatchOutput, example: Any, held: bool) -> None:
    totals, weight, label = outlet.totals, f64(example.importance), f64(example.label)
    loss = weight * example.loss
    if example.form == LABELED and held:
        totals.holdout += weight
        totals.holdout_loss += loss
        totals.recent_holdout += weight
        totals.recent_holdout_loss += loss
        return
    totals.examples += 1
    totals.features += example.features
    if example.form == LABELED:
        totals.labeled += weight
        totals.loss += loss
        totals.recent += weight
        totals.recent_loss += loss
        totals.learned += weight > 0 and example.trouble != EventCode.HUGE.value
        totals.label_sum += 0.0 if settings.classes else weight * label
        if totals.labels == 0:
            totals.labels, totals.first_label = 1, label
        elif totals.labels == 1 and label != totals.first_label:
            totals.labels, totals.second_label = 2, label
        elif (label != totals.first_label) & (label != totals.second_label):
            totals.labels = 3
    else:
        totals.unlabeled += weight
    seen = totals.labeled + totals.unlabeled
    if seen < totals.next_row:
        return
    totals.next_row = seen + settings.row_step if settings.row_step else seen * settings.row_factor
    event = _new_event(outlet, i64(EventCode.PROGRESS.value))
    event.held = settings.holdout_period > 0 and not settings.first_pass
    if event.held:
        event.loss = totals.holdout_loss / totals.holdout
        event.recent_loss = totals.recent_holdout_loss / totals.recent_holdout
        totals.recent_holdout, totals.recent_holdout_loss = 0, 0
    else:
        event.loss, event.recent_loss = (
            totals.loss / totals.labeled,
            totals.recent_loss / totals.recent,
        )
    totals.recent, totals.recent_loss = 0, 0
    event.examples, event.weight, event.features = totals.examples, seen, example.features
    event.labeled, event.label = example.form == LABELED, label
    event.prediction = example.prediction


@inline
def _to_probabilities(scores: Floats, classes: int) -> None:
    total = 0.0
    for offset in range(classes):
        scores[offset] = sigmoid(f64(scores[offset]))
        total += scores[offset]
    for offset in range(classes):
        scores[offset] /= total


@kernel
def _put_line(learner: LearnerState, words: Ints, out: Bytes, at: int, raw: int) -> int:
    settings, example, start = learner.settings, as_example(words), at
    if settings.classes and (raw or settings.probabilities):
        for offset in range(settings.classes):
            out[at] = SPACE
            at += raw or at > start
            at = put_decimal(out, at, f64(offset + abs(learner.state.first_class)))
            out[at] = COLON
            at = put_general(out, at + 1, f64(scores_of(learner.desk)[offset]), 6)
    else:
        at = put_decimal(out, at, f64(example.raw if raw else example.prediction))
    asked = f64(as_desk(learner.desk).asked) if settings.active == layout.ACTIVE else 0.0
    asks = asked > 0 and not raw
    if example.tag_length or asks:
        out[at] = SPACE
        copy_bytes(out + (at + 1), words + example.tag_start, example.tag_length)
        at += 1 + example.tag_length
    if asks:
        out[at] = SPACE
        at = put_decimal(out, at + 1, asked)
    out[at] = LINE_FEED
    return at + 1


@inline
def report(learner: LearnerState, outlet: BatchOutput, words: Ints, held: bool) -> None:
    settings, example, batch = learner.settings, as_example(words), outlet.batch
    predicted, scores = example.form >= UNLABELED, scores_of(learner.desk)
    outlet.totals.line += 1
    if settings.warn:
        _warn(outlet, i64(example.problem), i64(example.token))
        if predicted:
            _warn(outlet, i64(example.trouble), i64(-1))
        if example.form == LABELED:
            _warn(outlet, _label_note(settings, f64(example.label)), i64(-1))
    if predicted:
        _count(settings, outlet, example, held)
        batch.work += (example.features + 16) * max(settings.classes, 1)
        if settings.active:
            outlet.totals.queries += as_desk(learner.desk).asked > 0
        if given(outlet.raw):
            batch.raw = _put_line(learner, words, outlet.raw, batch.raw, i64(1))
        if settings.probabilities:
            _to_probabilities(scores, settings.classes)
            offset = example.label - abs(learner.state.first_class)
            if example.form == LABELED and not held and 0 <= offset < settings.classes:
                surprise = -math.log(max(f64(scores[i64(offset)]), 1e-38))
                outlet.totals.log_loss += example.importance * surprise
    if settings.as_numbers:
        numbers = cast_pointer(outlet.predictions + batch.predictions, np.float32)
        for offset in range(settings.classes if settings.probabilities else 1):
            number = scores[offset] if settings.probabilities else example.prediction
            numbers[offset] = number if predicted else np.nan
            batch.predictions += 4
    elif predicted and given(outlet.predictions):
        at = batch.predictions
        batch.predictions = _put_line(learner, words, outlet.predictions, at, i64(0))
