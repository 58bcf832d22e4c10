"""A fitted blend, and what a run reports of it."""

import math
from typing import NamedTuple

from mptrain.inference.metrics import Metrics
from mptrain.inference.scored import Scored
from mptrain.inference.summary import Optimism
from mptrain.net.model import Model
from mptrain.runs.block_log import describe_error

NETWORKS = "networks"
MAX_SAVING = 0.5


class Family(NamedTuple):
    """How all members of one kind did on the held-out rows."""

    weight: float  # Their share of the blend.
    metrics: Metrics  # The loss is relative to the blend's.


class Blend(NamedTuple):
    model: Model
    weights: dict[str, float]  # By the members' names.
    families: dict[str, Family]
    # Shares of the held-out loss: what choices have taken off it, and what averaging the folds'
    # models saves. They cover all but the networks' own.
    optimism: float
    saving: float

    def facts(self, scored: Scored) -> dict[str, float]:
        """Each family's scores and weight, given the blend's own results."""
        facts = {}
        for name, (weight, (error, loss)) in self.families.items():
            facts[f"{name}_error"] = error
            facts[f"{name}_loss"] = loss * scored.metrics.loss
            facts[f"{name}_weight"] = round(weight, 4)
        return facts

    def description(self, scored: Scored) -> str:
        """The same for people, with a line for each family."""
        lines = []
        for name, (weight, (error, loss)) in self.families.items():
            shown = (
                f"{describe_error(error, scored.is_rmse)} loss {loss * scored.metrics.loss:#.4g}"
            )
            lines.append(f"{name} | val {shown} | weight {weight:.2f}")
        return "\n".join(lines)

    def with_own(self, networks: Optimism, scored: Scored) -> Optimism:
        """The blend's optimism on its results: the networks' by their weight, and the others'."""
        share = self.families[NETWORKS].weight
        error, loss = scored.metrics
        # An RMSE is the root of a loss.
        power = 0.5 if scored.is_rmse else 1.0
        saving = min(MAX_SAVING, self.saving) if networks.is_crossed else 0.0
        return Optimism(
            error=share * networks.error + error * (math.pow(1 + self.optimism, power) - 1),
            loss=share * networks.loss + loss * self.optimism,
            auc=share * networks.auc,
            average_precision=share * networks.average_precision,
            savings=Metrics(
                share**2 * networks.savings.error + 1 - math.pow(1 - saving, power),
                share**2 * networks.savings.loss + saving,
            ),
            is_crossed=networks.is_crossed,
        )
