"""The six losses: value, slope and importance-aware step, and the links."""

import math
from typing import Any

from mptrain.online import layout
from mptrain.online.kernels.memory import f32, f64
from mptrain.runtime.jit import inline, kernel

SMALL_STEP = 1e-6
POISSON_LIMIT = 44.0
# Below this margin, the logistic loss does not round to 0.
SURE_MARGIN = 16.0


@inline
def _exp(power: float) -> float:
    return math.exp(min(max(power, -88.0), 88.0))


@inline
def sigmoid(score: float) -> float:
    return 1 / (1 + _exp(-score))


@inline
def linked(link: int, prediction: float) -> Any:
    if link == layout.SIGMOID:
        prediction = sigmoid(prediction)
    elif link == layout.GLF1:
        prediction = 2 * sigmoid(prediction) - 1
    elif link == layout.EXPONENTIAL:
        prediction = _exp(prediction)
    return f32(prediction)


@inline
def _log_loss(margin: float) -> float:
    """Return the loss in float32, where it reaches 0 and ends the learning of an easy example."""
    return f64(math.log(f32(1 + _exp(-margin))))


@kernel
def loss_of(settings: Any, prediction: float, label: float) -> float:
    error = label - prediction
    if settings.loss == layout.LOGISTIC:
        if abs(label) == 1:
            return _log_loss(label * prediction)
        positive = (label + 1) / 2
        return positive * _log_loss(prediction) + (1 - positive) * _log_loss(-prediction)
    if settings.loss == layout.HINGE:
        return max(0.0, 1 - label * prediction)
    if settings.loss == layout.QUANTILE:
        return settings.tau * error if error > 0 else (settings.tau - 1) * error
    if settings.loss == layout.POISSON:
        prediction = min(max(prediction, -POISSON_LIMIT), POISSON_LIMIT)
        return 2 * (label * (math.log(label + 1e-6) - prediction) - label + math.exp(prediction))
    return error * error


@inline
def has_loss(settings: Any, prediction: float, label: float) -> bool:
    """Return whether there is anything to learn from a prediction."""
    is_logistic = settings.loss == layout.LOGISTIC and abs(label) == 1
    if is_logistic and label * prediction < SURE_MARGIN:
        return True
    return bool(f32(loss_of(settings, prediction, label)) > 0)


@kernel
def slope_of(settings: Any, prediction: float, label: float) -> float:
    if settings.loss == layout.LOGISTIC:
        odds = _exp(prediction)
        positive = (label + 1) / 2
        return ((1 - positive) * odds - positive) / (1 + odds)
    if settings.loss == layout.HINGE:
        return -label if label * prediction < 1 else 0.0
    if settings.loss == layout.QUANTILE:
        if label == prediction:
            return 0.0
        return 1 - settings.tau if label < prediction else -settings.tau
    if settings.loss == layout.POISSON:
        return math.exp(min(max(prediction, -POISSON_LIMIT), POISSON_LIMIT)) - label
    return 2 * (prediction - label)


@kernel
def _logistic_step(prediction: float, label: float, step: float, sensitivity: float) -> float:
    """Return the step for a label of ±1. A round of Fritsch's iteration gives Lambert's W."""
    odds = _exp(label * prediction)
    if step * sensitivity < SMALL_STEP:
        return label * step / (1 + odds)
    point = step * sensitivity + label * prediction + odds
    if point >= 1:
        guess = 0.86 * point + 0.01
        miss = point - math.log(guess) - guess
    else:
        guess = _exp(0.8 * point - 0.65)
        miss = 0.2 * point + 0.65 - guess
    bend = 2 * (1 + guess) * (1 + guess + 2 * miss / 3)
    omega = guess * (1 + miss / (1 + guess) * (bend - miss) / (bend - 2 * miss)) - point
    return -(label * omega + prediction) / sensitivity


@inline
def invariant_step(
    settings: Any, prediction: float, label: float, step: float, sensitivity: float
) -> float:
    """Return the limit of many small steps.

    `sensitivity` is how far a unit step moves the prediction.
    """
    error = label - prediction
    if settings.loss == layout.LOGISTIC:
        if abs(label) == 1:
            return _logistic_step(prediction, label, step, sensitivity)
        positive = (label + 1) / 2
        up = _logistic_step(prediction, 1.0, step, sensitivity)
        return positive * up + (1 - positive) * _logistic_step(prediction, -1.0, step, sensitivity)
    if settings.loss == layout.HINGE:
        return label * min(step, (1 - label * prediction) / sensitivity)
    if settings.loss == layout.QUANTILE:
        if error > 0:
            return min(settings.tau * step, error / sensitivity)
        return max((settings.tau - 1) * step, error / sensitivity)
    if settings.loss == layout.POISSON:
        prediction = min(max(prediction, -POISSON_LIMIT), POISSON_LIMIT)
        mean = math.exp(prediction)
        exposure = step * sensitivity
        if label <= 0:
            return -math.log1p(mean * exposure) / sensitivity
        if label * exposure > POISSON_LIMIT:
            return (math.log(label) - prediction) / sensitivity
        return label * step - math.log1p(mean * math.expm1(label * exposure) / label) / sensitivity
    if settings.loss == layout.CLASSIC or step * sensitivity < SMALL_STEP:
        return 2 * error * step
    return error * (1 - _exp(-2 * step * sensitivity)) / sensitivity
