"""The photos that were given as good, and probably are not."""

import numpy as np

from mptrain.inference.doubts import Doubt, far_out
from mptrain.inference.scored import Scored


def odd_photos(scored: Scored, threshold: float) -> list[Doubt]:
    """The good photos whose held-out scores are far above the others', the highest first."""
    assert scored.predictions is not None and scored.targets is not None
    good = np.flatnonzero(scored.targets == 0)
    scores = scored.predictions[:, 0]
    odd = sorted(good[far_out(scores[good])].tolist(), key=lambda place: -scores[place])
    return [
        Doubt(
            place,
            "good",
            "defective",
            float(scores[place]),
            f"its score is far above the other good photos', and the threshold is {threshold:.3g}",
        )
        for place in odd
    ]
