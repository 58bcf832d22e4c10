"""Temperature scaling: one factor on the logits, which makes the probabilities honest."""

import numpy as np

MIN_FACTOR = 0.05
MAX_FACTOR = 1.5
BISECTIONS = 12
# A bagged model is validated one member at a time, and a member is more overconfident than the
# mean of all. Its factor, raised to this power, is the better one for the whole ensemble.
ENSEMBLE_POWER = 0.8


def logit_factor(logits: np.ndarray, truths: np.ndarray, bagged: bool) -> float:
    """The one of least cross-entropy. That is convex in it, so its slope is bisected."""
    margins = logits.astype(np.float64) - logits.max(1, keepdims=True)
    true_margins = margins[np.arange(len(truths)), truths]
    low = MIN_FACTOR
    high = MAX_FACTOR
    for _ in range(BISECTIONS):
        factor = (low * high) ** 0.5
        odds = np.exp(factor * margins)
        expected_margins = (odds * margins).sum(1) / odds.sum(1)
        if (expected_margins - true_margins).sum() > 0:
            high = factor
        else:
            low = factor
    return factor**ENSEMBLE_POWER if bagged else factor
