"""Active learning: the chance with which a label is asked for."""

import math
from typing import Any

from mptrain.runtime.jit import inline


@inline
def _threshold(mellowness: float, seen: float) -> float:
    return mellowness * (math.log(seen + 1) + 1e-4) / (seen + 1e-4)


@inline
def simulated_bias(state: Any, mellowness: float, reverting_weight: float) -> float:
    seen = state.time + state.active_unlabeled
    if seen <= 1:
        return 1.0
    gap = reverting_weight / seen
    bound = _threshold(mellowness, seen)
    loss = min(max(state.active_loss / seen, 0.0), 1.0)
    if not gap > math.sqrt(bound) * min(1.0, math.sqrt(loss + gap)) + bound:
        return 1.0
    root = gap * (math.sqrt(bound) + math.sqrt(bound + 4 * gap * bound)) / 2
    return root * root


@inline
def live_bias(state: Any, mellowness: float, reverting_weight: float) -> float:
    seen = state.active_unlabeled
    if seen <= 1:
        return 1.0
    gap = reverting_weight / seen
    bound = _threshold(mellowness, seen)
    uncertainty = math.sqrt((1 + 0.5 * math.log(seen)) / (state.active_labeled + 1e-4))
    loss = min(max(state.active_loss / seen + uncertainty, 0.0), 1.0)
    spread = math.sqrt(loss) + math.sqrt(loss + gap)
    if not gap > math.sqrt(bound) * spread + bound:
        return 1.0
    root = (spread + math.sqrt(spread * spread + 4 * gap)) / (2 * gap)
    return bound * root * root
