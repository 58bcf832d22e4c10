"""Quantiles of the beta distribution and of Student's t, which NumPy lacks."""

import math
from functools import lru_cache
from statistics import NormalDist

BISECTIONS = 48
MAX_TERMS = 10_000
# With so many degrees of freedom, or such large shapes, the normal distribution is as good.
NEARLY_NORMAL = 100_000


def beta_quantile(level: float, a: float, b: float) -> float:
    """The value below which that share of the beta distribution with those shapes lies."""
    if min(a, b) > NEARLY_NORMAL:
        mean = a / (a + b)
        return NormalDist(mean, math.sqrt(mean * (1 - mean) / (a + b + 1))).inv_cdf(level)
    # Bisecting the log-odds keeps a tiny quantile precise.
    low = -36.0
    high = 36.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        value = 1 / (1 + math.exp(-middle))
        if _beta_below(value, a, b) < level:
            low = middle
        else:
            high = middle
    return value


@lru_cache(maxsize=256)
def t_quantile(level: float, freedom: float) -> float:
    """The value below which that share, over a half, of Student's distribution lies."""
    if freedom > NEARLY_NORMAL:
        return NormalDist().inv_cdf(level)
    share = beta_quantile(2 * (1 - level), freedom / 2, 0.5)
    return math.sqrt(freedom * (1 - share) / share)


def _beta_below(x: float, a: float, b: float) -> float:
    """The regularised incomplete beta function."""
    if x > (a + 1) / (a + b + 2):
        return 1 - _lower_tail(1 - x, b, a)
    return _lower_tail(x, a, b)


def _lower_tail(x: float, a: float, b: float) -> float:
    """The same by its continued fraction, in Lentz's way. It converges fast below the mean."""
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    factor = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a
    fraction = 1.0
    upper = 1.0
    lower = 0.0
    for term in range(1, MAX_TERMS):
        m = term // 2
        top = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        coefficient = top * x / ((a + term - 1) * (a + term))
        lower = 1 / (1 + coefficient * lower or 1e-300)
        upper = 1 + coefficient / upper or 1e-300
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-12:
            break
    return factor / fraction
