"""What follows from a learned example, in file order: totals, warnings, progress, predictions."""

import math
from typing import Any, NamedTuple

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.judging import mark_curve, note_score
from mptrain.online.kernels.labels import count_convention, count_label, label_event, refusal_of
from mptrain.online.kernels.losses import sigmoid
from mptrain.online.kernels.memory import (
    LearnerState,
    as_event,
    as_example,
    as_scratch,
    copy_bytes,
    f64,
    i64,
    scores_of,
)
from mptrain.online.kernels.printing import put_decimal, put_general
from mptrain.online.kernels.scoring import label_of
from mptrain.online.kernels.tokens import COLON, LINE_FEED, SPACE
from mptrain.online.layout import LABELED, UNLABELED, EventCode, YieldReason
from mptrain.runtime.jit import Bytes, Floats, Ints, cast_pointer, given, inline, kernel

EVENT_BYTES = layout.EVENT.itemsize
EXAMPLE_BYTES = layout.EXAMPLE.itemsize
NUMBER_BYTES = 32


class BatchOutput(NamedTuple):
    """Where a batch's results go. `batch` says how much of each is used."""

    batch: Any
    totals: Any
    events: Bytes
    predictions: Bytes
    raw: Bytes


@inline
def reason_to_yield(settings: Any, output: BatchOutput, example: Any) -> int:
    """Return what the parent must do before this example can be reported."""
    batch = output.batch
    refusal = refusal_of(settings, example)
    if refusal:
        batch.wanted = refusal
        has_token = refusal == example.parse_event or example.text_label > 0
        batch.token = example.token if has_token else -1
        return YieldReason.REFUSAL.value
    longest = example.tag_length + NUMBER_BYTES * (settings.classes + 3)
    if max(batch.predictions, batch.raw) + longest > batch.output_bytes:
        batch.wanted = longest
        return YieldReason.OUTPUT_ROOM.value
    return YieldReason.DRAIN.value if batch.events + 4 > layout.MAX_EVENTS else 0


@inline
def _new_event(output: BatchOutput, code: int) -> Any:
    event = as_event(output.events + output.batch.events * EVENT_BYTES)
    output.batch.events += 1
    event.code = code
    event.line = output.totals.line
    return event


@inline
def warn(output: BatchOutput, code: int, token: int) -> None:
    if code:
        output.totals.event_counts[code] += 1
        if output.totals.event_counts[code] <= layout.MAX_REPEATS:
            _new_event(output, code).token = token


@inline
def count_example(settings: Any, output: BatchOutput, example: Any, held: bool) -> None:
    totals = output.totals
    weight = f64(example.importance)
    label = label_of(settings, example)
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
        if settings.training and weight > 0 and example.learn_event != EventCode.HUGE.value:
            totals.learned += 1
        totals.label_sum += 0.0 if settings.classes else weight * label
        count_label(totals, label)
        count_convention(totals, example)
        if settings.first_pass:
            mark_curve(totals)
    else:
        totals.unlabeled += weight
    seen = totals.labeled + totals.unlabeled
    if seen < totals.next_row:
        return
    totals.next_row = seen + settings.row_step if settings.row_step else seen * settings.row_factor
    event = _new_event(output, i64(EventCode.PROGRESS.value))
    event.held = settings.holdout_period > 0 and not settings.first_pass
    if event.held:
        event.loss = totals.holdout_loss / totals.holdout
        event.recent_loss = totals.recent_holdout_loss / totals.recent_holdout
        totals.recent_holdout = 0
        totals.recent_holdout_loss = 0
    else:
        event.loss = totals.loss / totals.labeled
        event.recent_loss = totals.recent_loss / totals.recent
    totals.recent = 0
    totals.recent_loss = 0
    event.examples = totals.examples
    event.weight = seen
    event.features = example.features
    event.labeled = example.form == LABELED
    event.label = label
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
    settings = learner.settings
    example = as_example(words)
    start = at
    if settings.classes and (raw or settings.probabilities):
        for offset in range(settings.classes):
            if raw or at > start:
                out[at] = SPACE
                at += 1
            at = put_decimal(out, at, f64(offset + abs(learner.state.first_class)))
            out[at] = COLON
            at = put_general(out, at + 1, f64(scores_of(learner.scratch)[offset]), 6)
    else:
        at = put_decimal(out, at, f64(example.raw if raw else example.prediction))
    asked = f64(as_scratch(learner.scratch).asked) if settings.active == layout.ACTIVE else 0.0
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
def _put_record(learner: LearnerState, output: BatchOutput, words: Ints) -> None:
    """Write the example's header and scores to `predictions`, and its tag to `raw`."""
    batch = output.batch
    example = as_example(words)
    out = output.predictions + batch.predictions
    score_bytes = 4 * max(learner.settings.classes, 1)
    copy_bytes(out, words, EXAMPLE_BYTES)
    copy_bytes(out + EXAMPLE_BYTES, scores_of(learner.scratch), score_bytes)
    copy_bytes(output.raw + batch.raw, words + example.tag_start, example.tag_length)
    batch.predictions += EXAMPLE_BYTES + score_bytes
    batch.raw += example.tag_length


@inline
def report(learner: LearnerState, output: BatchOutput, words: Ints, held: bool) -> None:
    settings = learner.settings
    example = as_example(words)
    batch = output.batch
    predicted = example.form >= UNLABELED
    scores = scores_of(learner.scratch)
    output.totals.line += 1
    if settings.as_records:
        _put_record(learner, output, words)
        return
    if settings.training:
        learner.state.lines += 1
    if settings.warn:
        warn(output, i64(example.parse_event), i64(example.token))
        if predicted:
            warn(output, i64(example.learn_event), i64(-1))
        if example.form == LABELED:
            warn(output, label_event(settings, example), i64(-1))
    if predicted:
        count_example(settings, output, example, held)
        # Only a line that has not been learned tells how the model does on new ones.
        is_new = held if settings.holdout_period else settings.first_pass > 0
        if is_new and example.form == LABELED:
            note_score(learner, output.totals, example)
        batch.work += (example.features + 16) * max(settings.classes, 1)
        if settings.active and as_scratch(learner.scratch).asked > 0:
            output.totals.queries += 1
        if given(output.raw):
            batch.raw = _put_line(learner, words, output.raw, batch.raw, i64(1))
        if settings.probabilities:
            _to_probabilities(scores, settings.classes)
            offset = example.label - abs(learner.state.first_class)
            if example.form == LABELED and not held and 0 <= offset < settings.classes:
                log_loss = -math.log(max(f64(scores[i64(offset)]), 1e-38))
                output.totals.log_loss += example.importance * log_loss
    if settings.as_numbers:
        numbers = cast_pointer(output.predictions + batch.predictions, np.float32)
        for offset in range(settings.classes if settings.probabilities else 1):
            number = scores[offset] if settings.probabilities else example.prediction
            numbers[offset] = number if predicted else np.nan
            batch.predictions += 4
    elif predicted and given(output.predictions):
        at = batch.predictions
        batch.predictions = _put_line(learner, words, output.predictions, at, i64(0))
