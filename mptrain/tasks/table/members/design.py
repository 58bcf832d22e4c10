"""The matrix that a linear model reads, and the way from its weights back to layers."""

import numpy as np

from mptrain.data.tables.features.spec import RichFeatures
from mptrain.net.layers.base import Layer
from mptrain.net.layers.embedding import Embedding
from mptrain.net.layers.ensemble import Ensemble, MemberDense
from mptrain.net.layers.join import Add, Slice
from mptrain.tasks.table.members.rows import Rows, Wiring

# One penalty holds for all weights, so a feature that is scaled down is used less freely. A bent
# number and a rank only correct the number itself, and the constant is all but free.
CURVE_SCALE = 0.3
VECTOR_SCALE = 0.25
CONSTANT = 30.0
# The commonest embedded categories get a weight each, if their table stays within that size.
MAX_CATEGORIES = 256
MAX_CATEGORY_WEIGHTS = 2**22


def read_features(features: RichFeatures) -> list[int]:
    layout = features.layout
    return [*layout.ranks, *layout.dense, *layout.linear, *layout.vectors]


def most_columns(features: RichFeatures) -> int:
    return len(read_features(features)) + min(features.id_count, MAX_CATEGORIES)


def _scales(features: RichFeatures, curves: float) -> np.ndarray:
    """What each of a sample's features is multiplied by."""
    layout = features.layout
    scales = np.ones(features.width, np.float32)
    scales[layout.ranks] = curves
    scales[layout.vectors] = VECTOR_SCALE
    place = layout.dense.start
    for column in features.columns:
        if column.linear:
            scales[place] = curves
        place += column.dense_count
    return scales


class Design:
    """`matrix` is columns × rows. Its last column is the constant.

    With more than `most` columns, or than rows, it holds their coordinates in the space that up to
    `most` rows span. If those are all rows, nothing is lost: the best weights lie in that space.
    """

    def __init__(self, rows: Rows, folds: int, most: int, curves: float) -> None:
        self._features = rows.features
        scales = _scales(rows.features, curves)
        self._read = [place for place in read_features(rows.features) if scales[place]]
        self._scales = scales[self._read]
        ids = rows.read(rows.features.layout.ids).astype(np.int64)
        counts = np.bincount(ids.ravel())
        commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
        fits = rows.features.id_count * folds * rows.objective.units <= MAX_CATEGORY_WEIGHTS
        self._ids = commonest[counts[commonest] > 1] if fits else commonest[:0]
        matrix = np.zeros((len(self._read) + len(self._ids) + 1, len(rows)), np.float32)
        for own, chunk in rows.chunks(self._read):
            matrix[: len(self._read), own] = chunk * self._scales[:, None]
        # Rarer categories land in the constant's column, which is then overwritten.
        places = np.full(len(counts), len(matrix) - 1)
        places[self._ids] = len(self._read) + np.arange(len(self._ids))
        matrix[places[ids], np.arange(len(rows))] = 1
        self._means = matrix[:-1].mean(1, np.float64)
        matrix[:-1] -= self._means[:, None].astype(np.float32)
        self._basis = None
        if len(self._means) > min(most, len(rows)):
            some = np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)
            self._basis = np.linalg.qr(matrix[:-1, some])[0]
            matrix = np.vstack([self._basis.T @ matrix[:-1], matrix[-1:]])
        matrix[-1] = CONSTANT
        self.matrix = matrix

    def layers(
        self, weights: np.ndarray, wiring: Wiring
    ) -> tuple[dict[str, Layer], dict[str, np.ndarray]]:
        """The layers and tensors for weights that are folds × units × columns."""
        folds, units, _ = weights.shape
        slopes = weights[..., :-1] if self._basis is None else weights[..., :-1] @ self._basis.T
        on_features = np.zeros((folds, units, self._features.width), np.float32)
        on_features[..., self._read] = slopes[..., : len(self._read)] * self._scales
        bias = CONSTANT * weights[..., -1] - slopes @ self._means
        numbers, ids, categories, both = (
            f"{wiring.name}_{part}" for part in ("numbers", "ids", "categories", "sum")
        )
        layers: dict[str, Layer] = {
            numbers: MemberDense(
                units=units, members=folds, lr_scale=0.0, inputs=(wiring.features,)
            )
        }
        tensors = {
            f"{numbers}.weight": on_features,
            f"{numbers}.bias": bias.ravel().astype(np.float32),
        }
        if len(self._ids):
            span = self._features.layout.ids
            count = self._features.id_count
            layers[ids] = Slice(start=span.start, stop=span.stop, inputs=(wiring.features,))
            layers[categories] = Embedding(
                count=count, units=units, members=folds, mode="bag", lr_scale=0.0, inputs=(ids,)
            )
            # A bag is divided by the root of its size.
            layers[both] = Add(coefficients=(1.0, len(span) ** 0.5), inputs=(numbers, categories))
            table = np.zeros((count, folds, units), np.float32)
            table[self._ids] = np.moveaxis(slopes[..., len(self._read) :], -1, 0)
            tensors[f"{categories}.weight"] = table
        layers[wiring.name] = Ensemble(inputs=(next(reversed(layers)), *wiring.fold))
        return layers, tensors
