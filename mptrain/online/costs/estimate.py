"""A policy's mean cost, estimated from the events that another policy has logged.

Each logged cost is weighted by the new policy's probability of its action over the logged one.
"""

import math

import numpy as np

from mptrain.inference.distributions import beta_quantile

LEVEL = 0.95


class WeightedCosts:
    """The sums that the estimates need, so that a log of any length takes no memory."""

    def __init__(self) -> None:
        self.events = 0
        self._weight = 0.0
        self._cost = 0.0
        # The sums of each squared weight times 1, times the cost, and times its square.
        self._squares = np.zeros(3)
        self._heaviest = 0.0
        self._least = math.inf
        self._most = -math.inf

    def add(self, costs: np.ndarray, weights: np.ndarray) -> None:
        if not len(costs):
            return
        self.events += len(costs)
        self._weight += float(weights.sum())
        self._cost += float(weights @ costs)
        self._squares += [weights**2 @ costs**power for power in range(3)]
        self._heaviest = max(self._heaviest, float(weights.max()))
        self._least = min(self._least, float(costs.min()))
        self._most = max(self._most, float(costs.max()))

    @property
    def mean_weight(self) -> float:
        """About 1, if the log has tried every action that the policy takes."""
        return self._weight / self.events

    @property
    def inverse_propensity(self) -> float:
        return self._cost / self.events

    @property
    def self_normalized(self) -> float | None:
        return self._cost / self._weight if self._weight else None

    @property
    def effective_samples(self) -> float:
        return self._weight**2 / float(self._squares[0]) if self._weight else 0.0

    @property
    def untried_share(self) -> float:
        """The share of the policy's choices that the log lacks, beyond what chance explains."""
        spread = math.sqrt(max(self._squares[0] - self._weight**2 / self.events, 0))
        return max(self.events - self._weight - 3 * spread, 0) / self.events

    def interval(self) -> tuple[float, float] | tuple[None, None]:
        """Return the bounds of the self-normalised estimate, or None if all costs are the same.

        A few heavy weights make its distribution skewed, and the next heavy event may be unlike
        those seen. So each bound supposes one more, with the log's most extreme cost on that side.
        With equal weights and two costs this is the interval of Clopper and Pearson.
        """
        if not self._least < self._most:  # Nothing tells how large the first other cost will be.
            return None, None
        tail = (1 - LEVEL) / 2
        return self._bound(self._least, tail), self._bound(self._most, 1 - tail)

    def _bound(self, extreme: float, level: float) -> float:
        span = self._most - self._least
        if not self._weight:
            return extreme
        extra = max(self._heaviest, self.untried_share * self.events)
        weight = self._weight + extra
        mean = (self._cost + extra * extreme) / weight
        scatter = float(self._squares @ [mean**2, -2 * mean, 1]) + (extra * (extreme - mean)) ** 2
        share = (mean - self._least) / span
        if not (0 < share < 1 and scatter > 0):
            return mean
        # The beta distribution between the extreme costs that has this mean and variance.
        size = share * (1 - share) * (span * weight) ** 2 / scatter
        return self._least + span * beta_quantile(level, share * size, (1 - share) * size)
