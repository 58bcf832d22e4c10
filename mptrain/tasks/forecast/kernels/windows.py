"""Turns the stretch of a series before a cut into a network's input.

The stretch loses its seasons and its latest level, and is divided by its usual change. Those parts,
carried on past the cut, are the *base* to which the network's output is added.
"""

import math

from mptrain.runtime.jit import Doubles, Floats, Longs, inline, kernel
from mptrain.tasks.forecast.kernels import window_contract as words

# A logarithm is of the value plus this share of the stretch's mean, so that it can take a zero.
LOG_SHIFT = 0.05
# Inputs are clipped at so many times the scale.
LIMIT = 12.0
# A change below this share of the level is rounding.
ROUNDING = 1e-12
# A value counts in a season as at most so many mean distances from its phase's mean.
OUTLYING = 2.0
# The least weight of the latest value in the level.
LEAST_ALPHA = 0.15


@inline
def _gather(series: Doubles, length: int, n: int, period: int, z: Doubles, known: Doubles) -> None:
    """Copies the last `n` values. A gap gets the value a season before, or else the last one."""
    at = length - n
    while math.isnan(series[at]):
        at -= 1
    for t in range(n):
        value = series[length - n + t]
        known[t] = 0.0 if math.isnan(value) else 1.0
        if not math.isnan(value):
            z[t] = value
        elif t >= period:
            z[t] = z[t - period]
        else:
            z[t] = z[t - 1] if t else series[at]


@inline
def _take_logarithm(z: Doubles, n: int, wanted: bool, facts: Floats) -> float:
    """Returns the shift, or NaN if the values stay as they are. Notes the share of zeros."""
    total = 0.0
    least = 0.0
    zeros = 0
    for t in range(n):
        total += z[t]
        least = min(least, z[t])
        zeros += z[t] == 0.0
    facts[words.ZEROS] = 2.0 * zeros / n
    facts[words.LOGARITHM] = 0.0
    if not wanted or least < 0.0 or total == 0.0:
        return math.nan
    facts[words.LOGARITHM] = 1.0
    shift = LOG_SHIFT * total / n
    for t in range(n):
        z[t] = math.log(z[t] + shift)
    return shift


@inline
def _detrend(z: Doubles, n: int, period: int, sums: Doubles, out: Doubles) -> None:
    """The values less their centred mean over a season, which goes on straight at both ends."""
    sums[0] = 0.0
    for t in range(n):
        sums[t + 1] = sums[t] + (z[t] - z[0])
    half = period // 2
    other = (period - 1) // 2
    last = n - 1 - half
    share = 0.5 / period
    for t in range(half, last + 1):
        both = sums[t + half + 1] - sums[t - other] + sums[t + other + 1] - sums[t - half]
        out[t] = both * share
    span = min(period, last - half)
    early = (out[half + span] - out[half]) / span
    late = (out[last] - out[last - span]) / span
    for t in range(1, half + 1):
        out[half - t] = out[half] - t * early
        out[last + t] = out[last] + t * late
    for t in range(n):
        out[t] = z[t] - z[0] - out[t]


@inline
def _profile(
    rest: Doubles, known: Doubles, n: int, period: int, decay: float, means: Doubles
) -> float:
    """Each phase's mean, with the latest seasons counting most. Phase 0 is that of the cut.

    Returns the variance of such a mean, as the changes from season to season suggest it.
    """
    noise = 0.0
    pairs = 0.0
    spread = 0.0
    for phase in range(period):
        total = 0.0
        weights = 1e-9
        squares = 0.0
        weight = 1.0
        for t in range(n - period + phase, -1, -period):
            own = weight * known[t]
            total += own * rest[t]
            weights += own
            squares += own * own
            if t >= period:
                both = own * known[t - period]
                noise += both * (rest[t] - rest[t - period]) ** 2
                pairs += both
            weight *= decay if known[t] else 1.0
        means[phase] = total / weights
        spread += squares / (weights * weights)
    return noise / (2.0 * pairs) * spread / period if pairs else math.inf


@inline
def _clip_outliers(rest: Doubles, n: int, period: int, means: Doubles) -> None:
    """Pulls the values that lie far from their phase's mean toward it."""
    total = 0.0
    for phase in range(period):
        for t in range(n - period + phase, -1, -period):
            total += abs(rest[t] - means[phase])
    limit = OUTLYING * total / n
    for phase in range(period):
        for t in range(n - period + phase, -1, -period):
            rest[t] = min(max(rest[t], means[phase] - limit), means[phase] + limit)


@inline
def _shrink(means: Doubles, period: int, smoothing: int, noise: float, out: Doubles) -> float:
    """Smooths and centres a profile, and keeps the share of it that is no noise. Returns that."""
    centre = 0.0
    for phase in range(period):
        centre += means[phase] / period
    width = 2 * smoothing + 1
    power = 0.0
    for phase in range(period):
        total = means[phase]
        for away in range(1, smoothing + 1):
            total += means[(phase + away) % period] + means[(phase + period - away) % period]
        out[phase] = total / width - centre
        power += out[phase] ** 2 / period
    strength = 1.0 - noise / width / power if power > noise / width else 0.0
    for phase in range(period):
        out[phase] *= strength
    return strength


@inline
def _mean_change(z: Doubles, known: Doubles, first: int, n: int, lag: int) -> float:
    total = 0.0
    count = 0.0
    for t in range(max(first, lag), n):
        total += known[t] * abs(z[t] - z[t - lag])
        count += known[t]
    return total / count if count else 0.0


@inline
def _roughness(z: Doubles, first: int, n: int) -> float:
    """The lag-1 autocorrelation of the changes: 0 for a random walk, and -0.5 for noise."""
    products = 0.0
    squares = 0.0
    for t in range(first + 2, n):
        change = z[t] - z[t - 1]
        before = z[t - 1] - z[t - 2]
        products += change * before
        squares += 0.5 * (change * change + before * before)
    return products / squares if squares else 0.0


@inline
def _level(z: Doubles, known: Doubles, first: int, n: int, roughness: float) -> float:
    """The level after exponential smoothing at the rate that suits such changes."""
    rho = min(max(-roughness, 1e-6), 0.5)
    alpha = max(1.0 - (1.0 - math.sqrt(1.0 - 4.0 * rho * rho)) / (2.0 * rho), LEAST_ALPHA)
    level = z[first]
    for t in range(first + 1, n):
        level += known[t] * max(alpha, 1.0 / (t - first + 1)) * (z[t] - level)
    return level


@inline
def _clipped(value: float) -> float:
    return min(max(value, -LIMIT), LIMIT)


@inline
def _note_presence(known: Doubles, n: int, window: int, out: Floats) -> None:
    total = 0.0
    age = 0
    for part in range(words.FACTS - words.PRESENCE):
        stop = max(1, window >> 2 * (words.FACTS - words.PRESENCE - 1 - part))
        while age < min(stop, n):
            age += 1
            total += known[n - age]
        out[part] = 1.0 - total / stop


@kernel
def windows(
    values: Doubles,
    starts: Longs,
    lengths: Longs,
    views: Doubles,
    count: int,
    seasons: Longs,
    season_count: int,
    window: int,
    horizon: int,
    shown: int,
    lag: int,
    scratch: Doubles,
    room: int,
    inputs: Floats,
    stride: int,
    baselines: Doubles,
    units: Doubles,
) -> None:
    """Writes a row of `inputs`, `baselines` and `units` for each cut, in its row of `views`.

    A row of inputs has `window` values, the season of the next `shown` steps, and the facts. The
    scale is the mean change over `lag` steps. `scratch` has five arrays of `room` values, which is
    more than any view's reach.
    """
    z = scratch
    known = scratch + room
    rest = scratch + 2 * room
    sums = scratch + 3 * room
    profile = scratch + 4 * room
    for row in range(count):
        view = views + row * words.VIEW_WORDS
        out = inputs + row * stride
        facts = out + window + shown
        base = baselines + row * horizon
        n = min(lengths[row], int(view[words.REACH]))
        _gather(values + starts[row], lengths[row], n, seasons[words.PERIOD], z, known)
        shift = _take_logarithm(z, n, view[words.TAKES_LOGARITHM] != 0.0, facts)

        for step in range(horizon):
            base[step] = 0.0
        strength = 0.0
        for season in range(season_count):
            period = seasons[season * words.SEASON_WORDS + words.PERIOD]
            if period < 2 or n < period + max(period // 2, 3):
                continue
            _detrend(z, n, period, sums, rest)
            _profile(rest, known, n, period, view[words.SEASON_DECAY], sums)
            _clip_outliers(rest, n, period, sums)
            noise = _profile(rest, known, n, period, view[words.SEASON_DECAY], sums)
            smoothing = seasons[season * words.SEASON_WORDS + words.SMOOTHING]
            strength = max(strength, _shrink(sums, period, smoothing, noise, profile))
            for phase in range(period):
                for t in range(n - period + phase, -1, -period):
                    z[t] -= profile[phase]
                for step in range(phase, horizon, period):
                    base[step] += profile[phase]

        first = max(0, n - window)
        roughness = _roughness(z, first, n)
        level = _level(z, known, first, n, roughness)
        change = _mean_change(z, known, first, n, 1)
        far = min(lag, max(1, n // 3))
        scale = 0.5 * (change + _mean_change(z, known, first, n, far) * math.sqrt(lag / far))
        scale = scale if scale > ROUNDING * abs(level) else 0.0
        factor = 1.0 / scale if scale else 0.0

        forgotten = max(0, window - int(view[words.MEMORY]))
        for t in range(forgotten):
            out[t] = 0.0
        for t in range(forgotten, window):
            out[t] = _clipped((z[max(0, n - window + t)] - level) * factor) * 0.5
        for step in range(shown):
            out[window + step] = _clipped(base[step] * factor) * 0.5
        for step in range(horizon):
            base[step] += level
        size = abs(level) + scale if math.isnan(shift) else 1.0
        facts[words.NOISE] = 2.0 * change * factor - 1.0
        facts[words.VARIATION] = 0.7 * math.log(scale / size + 1e-3) + 2.0 if scale else 0.0
        facts[words.ROUGHNESS] = 2.0 * roughness
        facts[words.SLOPE] = _clipped((level - z[0]) / n * horizon * factor)
        facts[words.AGE] = math.log(n / window)
        facts[words.STRENGTH] = 2.0 * strength - 1.0
        _note_presence(known, n, window, facts + words.PRESENCE)
        own = units + row * words.UNIT_WORDS
        own[words.SCALE] = scale
        own[words.STEP_CHANGE] = change
        own[words.SHIFT] = shift
