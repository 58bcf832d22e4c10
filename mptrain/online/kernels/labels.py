"""Checks on a line's label, and the counts that tell whether a file's labels make sense."""

from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.memory import i64, in_mask
from mptrain.online.layout import LABELED, EventCode
from mptrain.runtime.jit import inline

# Up to here a float converts to an integer.
MAX_WHOLE = 1e18


@inline
def label_event(settings: Any, example: Any) -> int:
    """Return ODD_LABEL if the loss is not defined for the label, or else 0."""
    if settings.classes:
        return 0
    if settings.loss == layout.LOGISTIC or settings.loss == layout.HINGE:
        is_odd = abs(example.label) > 1
    else:
        is_odd = settings.loss == layout.POISSON and example.label < 0
    return EventCode.ODD_LABEL.value if is_odd else 0


@inline
def refusal_of(settings: Any, example: Any) -> int:
    """Return the event for which this line is refused, or 0."""
    event = i64(example.parse_event)
    if in_mask(settings.refused, event):
        return event
    if example.form != LABELED:
        return 0
    is_whole = not example.text_label and example.label == np.floor(example.label)
    if settings.classes and not is_whole:
        return event if event == EventCode.NO_BAR.value else EventCode.BAD_CLASS.value
    if in_mask(settings.refused, EventCode.UNKNOWN_LOSS.value):
        return EventCode.UNKNOWN_LOSS.value
    event = label_event(settings, example)
    return event if in_mask(settings.refused, event) else 0


@inline
def count_convention(totals: Any, example: Any) -> None:
    """Count the labels below 1, which show how a file writes its negative class."""
    label = example.label
    totals.zero_labels += 1 if (label == 0) & (example.text_label == 0) else 0
    totals.negative_labels += 1 if label < 0 else 0
    totals.fraction_labels += 1 if (label > 0) & (label < 1) else 0


@inline
def count_label(totals: Any, label: float) -> None:
    """Keep the first two distinct labels, and what it takes to tell a sorted file."""
    if totals.labels == 0:
        totals.labels = 1
        totals.first_label = label
    elif totals.labels == 1 and label != totals.first_label:
        totals.labels = 2
        totals.second_label = label
    elif (label != totals.first_label) & (label != totals.second_label):
        totals.labels = 3
    totals.label_changes += 0 if label == totals.last_label else 1
    totals.last_label = label
    whole = i64(min(max(label, -MAX_WHOLE), MAX_WHOLE))
    totals.label_counts[whole % layout.LABEL_BUCKETS] += 1
