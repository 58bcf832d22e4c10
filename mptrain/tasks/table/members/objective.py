"""A run's loss, in the form in which trees, the linear model and the blend are fitted to it.

These work on *scores*, which are units × rows, with any further axes in front. A regression's
scores are standardised, two classes have one logit, and more classes have one each.
"""

from dataclasses import dataclass, replace

import numpy as np

from mptrain.kernels.tree_contract import LOGISTIC, POISSON, QUANTILE, SOFTMAX, SQUARED
from mptrain.net.model import Model

# Keeps a rate's exponential finite.
MAX_LOG_RATE = 30.0
# The quantile loss is rounded off over this share of the typical error.
ROUNDING = 0.15


@dataclass(frozen=True)
class Objective:
    """The model's outputs are `matrix @ scores + offsets`."""

    code: int
    matrix: np.ndarray
    offsets: np.ndarray
    level: float = 0.5
    rounding: float = 0.0  # Of a quantile's kink. Slopes need some.
    class_weights: tuple[float, ...] = ()
    smoothing: float = 0.0

    @classmethod
    def of(cls, model: Model) -> "Objective":
        loss = model.graph.main_loss
        if classes := len(model.classes):
            return cls(
                LOGISTIC if classes == 2 else SOFTMAX,
                np.array([[0.0], [1.0]]) if classes == 2 else np.eye(classes),
                np.zeros(classes),
                class_weights=loss.weights_of_classes,
                smoothing=getattr(loss, "smoothing", 0.0),
            )
        assert model.preprocessing.table
        targets = model.preprocessing.table.targets
        means = np.array([column.mean for column in targets])
        if loss.link == "exp":
            return cls(POISSON, np.eye(len(means)), np.log(means))
        matrix = np.diag([column.deviation for column in targets])
        if loss.best_quantile:
            return cls(QUANTILE, matrix, means, loss.best_quantile)
        return cls(SQUARED, matrix, means)

    @property
    def units(self) -> int:
        return self.matrix.shape[1]

    @property
    def classifies(self) -> bool:
        return self.code in (LOGISTIC, SOFTMAX)

    def encode(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The targets as units × rows, and each row's weight, which has its class's in it."""
        weights = np.ones(len(y)) if weights is None else weights
        if self.classifies:
            classes = len(self.offsets)
            wanted = np.eye(classes) * (1 - self.smoothing) + self.smoothing / classes
            wanted *= self.class_weights or 1
            sums = wanted.sum(1)
            shares = (wanted / sums.clip(1e-30)[:, None]).astype(np.float32)
            targets = shares[:, -self.units :].T[:, y]
            weights = weights * sums[y]
        elif self.code == POISSON:
            targets = (y[:, 0, 0] / np.exp(self.offsets)).T
        else:
            targets = self.scores_of(y[:, 0, 0])
        return np.ascontiguousarray(targets, np.float32), weights.astype(np.float32)

    def scores_of(self, outputs: np.ndarray) -> np.ndarray:
        """The scores that stand for a model's outputs, which are rows × values."""
        if self.code == LOGISTIC:
            return (outputs[:, 1] - outputs[:, 0])[None]
        return ((outputs - self.offsets) / self.matrix.diagonal()).T.astype(np.float32)

    def outputs_of(self, scores: np.ndarray) -> np.ndarray:
        return (self.matrix @ scores).T + self.offsets

    def constant(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The best score for each unit that ignores the features."""
        if not weights.any():
            return np.zeros(self.units, np.float32)
        if self.code == QUANTILE:
            best = np.quantile(targets, self.level, 1, weights=weights, method="inverted_cdf")
            return best.astype(np.float32)
        total = weights.sum(dtype=np.float64)
        sums = (targets * weights).sum(1, np.float64)
        if self.code == SQUARED:
            return (sums / total).astype(np.float32)
        # Half a row keeps a class that these rows lack from being impossible.
        others = total - sums if self.code == LOGISTIC else total
        return np.log((sums + 0.5) / (others + 0.5)).astype(np.float32)

    def losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each row's loss, summed over the units."""
        if self.code == SQUARED:
            each = np.square(scores - targets) / 2
        elif self.code == QUANTILE:
            excess = scores - targets
            width = self.rounding
            over = width * _softplus(excess / width) if width else np.maximum(excess, 0)
            each = over - self.level * excess
        elif self.code == POISSON:
            own = np.log(np.where(targets > 0, targets, 1))
            each = self._means(scores) - targets + targets * (own - scores)
        elif self.code == LOGISTIC:
            each = _softplus(scores) - targets * scores
        else:
            margins = scores - scores.max(-2, keepdims=True)
            return np.log(np.exp(margins).sum(-2)) - (targets * margins).sum(-2)
        return each.sum(-2)

    def _means(self, scores: np.ndarray) -> np.ndarray:
        if self.code == POISSON:
            return np.exp(np.minimum(scores, MAX_LOG_RATE))
        if self.code == LOGISTIC:
            return _sigmoid(scores)
        if self.code == SOFTMAX:
            powers = np.exp(scores - scores.max(-2, keepdims=True))
            return powers / powers.sum(-2, keepdims=True)
        return scores

    def slopes(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if self.code == QUANTILE:
            return _sigmoid((scores - targets) / self.rounding) - self.level
        return self._means(scores) - targets

    def curvatures(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The loss's second derivative by each score."""
        if self.code == QUANTILE:
            share = _sigmoid((scores - targets) / self.rounding)
            return share * (1 - share) / self.rounding
        if self.code == SQUARED:
            return np.ones_like(scores)
        means = self._means(scores)
        return means if self.code == POISSON else means * (1 - means)

    def bends(self, scores: np.ndarray, targets: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Each row's second derivatives times each of some directions."""
        if self.code != SOFTMAX:
            return self.curvatures(scores, targets) * directions
        chances = self._means(scores)
        return chances * (directions - (chances * directions).sum(-2, keepdims=True))

    def smoothed(self, scores: np.ndarray, targets: np.ndarray) -> "Objective":
        """This objective, with a slope everywhere, for errors of the size of those scores'."""
        if self.code != QUANTILE:
            return self
        return replace(self, rounding=ROUNDING * typical_size(scores - targets))


def typical_size(values: np.ndarray) -> float:
    """A mean size that neither a few outliers nor many zeros decide."""
    return max(1e-6, float(np.sqrt(abs(values)).mean(dtype=np.float64)) ** 2)


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.tanh(x / 2) / 2 + 0.5
