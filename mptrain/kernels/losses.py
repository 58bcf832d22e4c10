"""Losses and their gradients.

`first` is the first sample's place in the minibatch. A loss kernel writes the live samples'
losses, times `coefficient`, at their places in `losses`: with `errors` it is the main loss and
stores, without it adds. A loss that is not finite asks the workers to stop.
"""

import math
from collections.abc import Callable

from mptrain.kernels.channels import softmax_terms
from mptrain.kernels.contract import FIRST, LIVE, SKIP_BELOW, STOP, WEIGHT
from mptrain.kernels.functions import at_least, exp, log, sigmoid, sign, softplus
from mptrain.kernels.vector import (
    Vector,
    count_true,
    first_lanes,
    first_true,
    fma,
    largest,
    load,
    magnitude,
    splat,
    store_first,
    total,
    where,
)
from mptrain.runtime.jit import Doubles, Floats, Ints, Longs, given, inline, kernel
from mptrain.runtime.target import LANES

# A relative error takes a target as at least this share of the usual size.
LEAST_RELATIVE = 1e-6


@inline
def report(
    losses: Floats, errors: Floats, control: Longs, place: int, loss: float, error: float
) -> None:
    if given(errors):
        losses[place] = loss
        errors[place] = error
    else:
        losses[place] += loss
    if given(control) and not math.isfinite(losses[place]):
        control[STOP] = 1


@inline
def sample_weight(step: Doubles, losses: Floats, sample: int) -> float:
    """The sample's share in the update: none for a filler, or for one that is good enough."""
    if sample >= step[LIVE]:
        return 0.0
    if given(losses) and losses[int(step[FIRST]) + sample] < step[SKIP_BELOW]:
        return 0.0
    return step[WEIGHT]


@inline
def _wanted(target: Floats, weights: Floats, at: int, classes: int, smoothing: float) -> Vector:
    """The smoothed and weighted target, with zeros past the last class."""
    smooth = fma(load(target + at), 1.0 - smoothing, smoothing / classes)
    return where(first_lanes(classes - at), smooth * load(weights + at), 0.0)


@inline
def _rank(logits: Floats, target: Floats, classes: int) -> int:
    """How many classes beat the true one."""
    peak = -math.inf
    true = 0
    for at in range(0, classes, LANES):
        values = where(first_lanes(classes - at), load(target + at), -math.inf)
        if largest(values) > peak:
            peak = largest(values)
            true = at + first_true(values == peak)
    rank = 0
    for at in range(0, classes, LANES):
        values = where(first_lanes(classes - at), load(logits + at), -math.inf)
        rank += count_true(values > logits[true])
        rank += count_true(where(first_lanes(true - at), values, math.nan) == logits[true])
    return rank


@kernel
def cross_entropy(
    y: Floats,
    y_at: Ints,
    t: Floats,
    t_at: Ints,
    classes: int,
    weights: Floats,
    smoothing: float,
    top_k: int,
    coefficient: float,
    first: int,
    samples: int,
    step: Doubles,
    losses: Floats,
    errors: Floats,
    control: Longs,
) -> None:
    for sample in range(min(samples, int(step[LIVE]) - first)):
        logits = y + y_at[sample]
        target = t + t_at[sample]
        peak, divisor = softmax_terms(logits, classes)
        logarithm = math.log(divisor)
        sums = splat(0.0)
        for at in range(0, classes, LANES):
            surprise = where(first_lanes(classes - at), peak - load(logits + at) + logarithm, 0.0)
            sums = fma(_wanted(target, weights, at, classes, smoothing), surprise, sums)
        wrong = _rank(logits, target, classes) >= top_k or math.isnan(divisor)
        place = int(step[FIRST]) + first + sample
        report(losses, errors, control, place, total(sums) * coefficient, 1.0 if wrong else 0.0)


@kernel
def cross_entropy_back(
    y: Floats,
    y_at: Ints,
    t: Floats,
    t_at: Ints,
    classes: int,
    weights: Floats,
    smoothing: float,
    out: Floats,
    out_at: Ints,
    of_target: int,
    coefficient: float,
    first: int,
    samples: int,
    step: Doubles,
    losses: Floats,
) -> None:
    for sample in range(samples):
        logits = y + y_at[sample]
        target = t + t_at[sample]
        share = sample_weight(step, losses, first + sample) * coefficient
        peak, divisor = softmax_terms(logits, classes)
        sums = splat(0.0)
        for at in range(0, classes, LANES):
            sums += _wanted(target, weights, at, classes, smoothing)
        for at in range(0, classes, LANES):
            shifted = load(logits + at) - peak
            if of_target:
                value = (math.log(divisor) - shifted) * load(weights + at) * (1.0 - smoothing)
            else:
                wanted = _wanted(target, weights, at, classes, smoothing)
                value = fma(exp(shifted), total(sums) / divisor, -wanted)
            store_first(out + out_at[sample] + at, value * share, classes - at)


def _mean_loss(formula: Callable[..., tuple[Vector, Vector]]) -> Callable[..., None]:
    """A loss kernel from a formula for one value's loss and error."""
    rule = inline(formula)

    @kernel
    def run(
        y: Floats,
        y_at: Ints,
        t: Floats,
        t_at: Ints,
        runs: int,
        length: int,
        weights: Floats,
        level: float,
        coefficient: float,
        first: int,
        samples: int,
        step: Doubles,
        losses: Floats,
        errors: Floats,
        control: Longs,
    ) -> None:
        """Report each sample's mean loss. A sample is `runs` runs of `length` values.

        `weights` has a factor for each value of a run.
        """
        for sample in range(min(samples, int(step[LIVE]) - first)):
            loss_sums = splat(0.0)
            error_sums = splat(0.0)
            for n in range(sample * runs, (sample + 1) * runs):
                for at in range(0, length, LANES):
                    loss, error = rule(load(y + y_at[n] + at), load(t + t_at[n] + at), level)
                    if given(weights):
                        loss *= load(weights + at)
                    loss_sums += where(first_lanes(length - at), loss, 0.0)
                    error_sums += where(first_lanes(length - at), error, 0.0)
            place = int(step[FIRST]) + first + sample
            size = runs * length
            mean = total(loss_sums) / size * coefficient
            report(losses, errors, control, place, mean, total(error_sums) / size)

    return run


def _mean_loss_back(formula: Callable[..., tuple[Vector, Vector]]) -> Callable[..., None]:
    """A gradient kernel from a formula for one value's slopes, by prediction and by target."""
    rule = inline(formula)

    @kernel
    def run(
        y: Floats,
        y_at: Ints,
        t: Floats,
        t_at: Ints,
        runs: int,
        length: int,
        weights: Floats,
        level: float,
        out: Floats,
        out_at: Ints,
        of_target: int,
        coefficient: float,
        first: int,
        samples: int,
        step: Doubles,
        losses: Floats,
    ) -> None:
        for sample in range(samples):
            share = sample_weight(step, losses, first + sample) * coefficient / (runs * length)
            for n in range(sample * runs, (sample + 1) * runs):
                for at in range(0, length, LANES):
                    by_y, by_t = rule(load(y + y_at[n] + at), load(t + t_at[n] + at), level)
                    value = (by_t if of_target else by_y) * share
                    if given(weights):
                        value *= load(weights + at)
                    store_first(out + out_at[n] + at, value, length - at)

    return run


squared_error = _mean_loss(lambda y, t, _: ((y - t) * (y - t), (y - t) * (y - t)))
squared_error_back = _mean_loss_back(lambda y, t, _: (2.0 * (y - t), 2.0 * (t - y)))
binary_cross_entropy = _mean_loss(
    lambda y, t, _: (
        softplus(y) - y * t,
        magnitude(where(y > 0.0, 1.0, 0.0) - where(t > 0.5, 1.0, 0.0)),
    )
)
binary_cross_entropy_back = _mean_loss_back(lambda y, t, _: (sigmoid(y) - t, -y))
absolute_error = _mean_loss(lambda y, t, _: (magnitude(y - t), (y - t) * (y - t)))
absolute_error_back = _mean_loss_back(lambda y, t, _: (sign(y - t), sign(t - y)))


@inline
def _miss(y: Vector, t: Vector) -> Vector:
    """The difference, or 0 where the target is NaN."""
    return where(t == t, y - t, 0.0)


absolute_with_gaps = _mean_loss(lambda y, t, _: (magnitude(_miss(y, t)), _miss(y, t) * _miss(y, t)))
absolute_with_gaps_back = _mean_loss_back(lambda y, t, _: (sign(_miss(y, t)), -sign(_miss(y, t))))


@inline
def _pinball_slope(y: Vector, t: Vector, level: float) -> Vector:
    return where(y > t, 1.0 - level, -level)


@inline
def _log_count(t: Vector) -> Vector:
    """The logarithm of a count; 0 for a count of 0, which is all that it is multiplied by."""
    return log(where(t > 1e-30, t, 1.0))


quantile = _mean_loss(lambda y, t, q: (_pinball_slope(y, t, q) * (y - t), (y - t) * (y - t)))
quantile_back = _mean_loss_back(lambda y, t, q: (_pinball_slope(y, t, q), -_pinball_slope(y, t, q)))
poisson = _mean_loss(
    lambda y, t, _: (exp(y) - t + t * (_log_count(t) - y), (exp(y) - t) * (exp(y) - t))
)
poisson_back = _mean_loss_back(lambda y, t, _: (exp(y) - t, _log_count(t) - y))


@inline
def _gamma_deviance(y: Vector, t: Vector, size: float) -> Vector:
    ratio = at_least(t, LEAST_RELATIVE * size) / y
    return (ratio - 1.0 - log(ratio)) * (2.0 * size * size)


@inline
def _gamma_slopes(y: Vector, t: Vector, size: float) -> tuple[Vector, Vector]:
    held = at_least(t, LEAST_RELATIVE * size)
    by_target = where(t < held, 0.0, 2.0 * (size / y) * (size / held) * (held - y))
    return 2.0 * (size / y) * (size / y) * (y - held), by_target


relative_error = _mean_loss(lambda y, t, size: (_gamma_deviance(y, t, size), (y - t) * (y - t)))
relative_error_back = _mean_loss_back(lambda y, t, size: _gamma_slopes(y, t, size))
