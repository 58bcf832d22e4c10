"""The scores of forecasts against what came true, and their lines for people."""

from typing import Any

import numpy as np

from mptrain.inference.session import InferenceSession
from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.model.blend import MEMBERS
from mptrain.tasks.forecast.model.forecaster import forecast
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.plans import without_plans
from mptrain.tasks.forecast.reading.more import Outcome
from mptrain.tasks.forecast.scores import Scorer

# The share that the intervals are to hold, where nobody names one.
LEVEL = 0.9
SMALL_SHARE = 0.02
MEANINGS = {
    "mase": "mean absolute scaled error",
    "wape": "weighted absolute error",
    "coverage": f"of the {LEVEL:.0%} intervals",
    "planned_mase": "if the future of the plans is given",
}


def unplanned(panel: Panel) -> Panel:
    return without_plans(panel, Cuts.at_ends(panel)) if panel.plans else panel


def evaluated(session: InferenceSession, outcome: Outcome) -> dict[str, Any]:
    """Plans count as guessed, since a table of the past does not show that they were known."""
    panel = outcome.panel
    prediction, lower, upper = forecast(session, unplanned(panel), LEVEL)
    assert lower is not None and upper is not None
    scorer = Scorer(panel, Cuts.at_ends(panel), outcome.truth)
    scores = scorer.scores(prediction) | scorer.coverage(lower, upper)
    if panel.plans and panel.has_plans is not None and panel.has_plans.any():
        scores["planned_mase"] = scorer.mase(forecast(session, panel).prediction)
    samples = int(np.count_nonzero(~np.isnan(outcome.truth)))
    return {"error": scores["mase"], **scores, "series": len(panel), "samples": samples}


def score_cells(scores: dict[str, Any], key: str) -> tuple[str, str, str]:
    """A score, its 95% interval and seasonal naive's score, each empty if it is not known."""
    is_small = (scores.get(key) or 0) < SMALL_SHARE
    form = "#.3g" if key.endswith("mase") else ".2%" if is_small else ".1%"
    own, low, high, naive = (
        "" if (value := scores.get(key + suffix)) is None else f"{value:{form}}".rstrip(".")
        for suffix in ("", "_low", "_high", "_naive")
    )
    return own, f"{low} to {high}" if low and high else "", naive


def for_people(scores: dict[str, Any]) -> dict[str, Any]:
    """The scores with a line for each of the three, in place of its parts."""
    prefix = "" if "mase" in scores else "val_"
    lines = {}
    for name, meaning in MEANINGS.items():
        own, interval, naive = score_cells(scores, prefix + name)
        if own:
            cells = [
                own,
                interval and f"95% interval {interval}",
                naive and f"seasonal naive {naive}",
            ]
            lines[prefix + name] = [*cells, f"({meaning})"]
    widths = [max(map(len, column)) for column in zip(*lines.values(), strict=True)]
    texts = {key: "  ".join(map(str.ljust, own, widths)).rstrip() for key, own in lines.items()}
    members = [name for name in MEMBERS if f"{name}_weight" in scores]
    if members:
        texts["blend"] = ", ".join(
            f"{name} {scores[f'{name}_weight']:.0%} (MASE {scores[f'{name}_error']:#.3g})"
            for name in members
        )
    # The windows' own loss is on another scale and chooses no block. The error is the MASE.
    hidden = (*lines, *members, f"{prefix}error", "train_", "best_block")
    return texts | {key: value for key, value in scores.items() if not key.startswith(hidden)}
