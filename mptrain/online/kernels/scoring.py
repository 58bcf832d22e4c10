"""What every learner does around its weights: check the label, and fill in the results."""

from typing import Any

import numpy as np

from mptrain.online.kernels.losses import linked, loss_of
from mptrain.online.kernels.memory import LearnerState, f32, f64, scores_of
from mptrain.online.kernels.weights import LARGEST
from mptrain.online.layout import LABELED, UNDECIDED, UNLABELED, EventCode
from mptrain.runtime.jit import inline

# Vowpal Wabbit takes this class label for none.
NO_CLASS = -1


@inline
def is_held(settings: Any, line: int) -> bool:
    if settings.holdout_period == 0:
        return False
    if settings.holdout_after:
        return line > settings.holdout_after
    return line % settings.holdout_period == 0


@inline
def label_of(settings: Any, example: Any) -> float:
    """Return the label as it is learned: where there are two classes, 0 is the negative one."""
    if settings.two_classes and example.label == 0 and not example.text_label:
        return -1.0
    return f64(example.label)


@inline
def _class_weight(settings: Any, example: Any) -> Any:
    """Return what --classweight gives the whole part of the label."""
    label = np.trunc(label_of(settings, example))
    for index in range(settings.weighted_classes):
        if settings.weighted_labels[index] == label:
            return settings.class_weights[index]
    return f32(1)


@inline
def admit(learner: LearnerState, example: Any, held: bool) -> tuple[float, bool]:
    """Return the label, and whether to learn from it. An unusable one is taken off the example.

    A class counts from 0, and the first label of 0 or K tells where labels start. As in Vowpal
    Wabbit, a label that is no class is a negative example of every class.
    """
    state = learner.state
    classes = learner.settings.classes
    label = label_of(learner.settings, example)
    if not abs(example.label) + abs(example.importance) + abs(example.initial) <= LARGEST:
        example.form = UNLABELED
        example.importance = 1
        example.learn_event = EventCode.HUGE.value
    if classes and example.form == LABELED and label == NO_CLASS:
        example.form = UNLABELED
        example.learn_event = EventCode.UNKNOWN_CLASS.value
    labeled = example.form == LABELED
    usable = labeled and example.learn_event != EventCode.HUGE.value
    if labeled and classes:
        if state.first_class == UNDECIDED and (label == 0 or label == classes):
            state.first_class = 0 if label == 0 else 1
        label -= abs(state.first_class)
        if not 0 <= label < classes:
            example.learn_event = EventCode.UNKNOWN_CLASS.value
    trains = usable and learner.settings.training > 0 and not held
    if learner.settings.weighted_classes and trains:
        example.importance = min(
            example.importance * _class_weight(learner.settings, example), LARGEST
        )
    return label, trains


@inline
def set_score(
    learner: LearnerState, example: Any, offset: int, raw: Any, low: float, high: float
) -> None:
    """Keep a class's prediction, clamped to the range."""
    scores = scores_of(learner.scratch)
    example.raw = raw
    if raw != raw and example.learn_event != EventCode.HUGE.value:
        example.learn_event = EventCode.OVERFLOW.value
    scores[offset] = min(max(f64(raw), low), high) if raw == raw else 0.0
    if learner.settings.classes:
        scores[offset] = linked(learner.settings.link, f64(scores[offset]))


@inline
def record_results(learner: LearnerState, example: Any, count: int, label: float) -> None:
    """Fill in the prediction and the loss, from the scores."""
    settings = learner.settings
    scores = scores_of(learner.scratch)
    example.features = count
    if settings.classes:
        best = 0
        for offset in range(settings.classes):
            best = offset if scores[offset] > scores[best] else best
        example.prediction = best + abs(learner.state.first_class)
        example.loss = 0 if best == label else 1
        return
    example.prediction = linked(settings.link, f64(scores[0]))
    example.loss = loss_of(settings, f64(scores[0]), label) if example.form == LABELED else 0.0
    if settings.binary:
        # The score has the sign, since some links are never negative.
        example.prediction = 1 if scores[0] > 0 else -1
        if abs(label) == 1:
            example.loss = 0 if example.prediction == label else 1
