"""`mptrain.Classifier` and `mptrain.Regressor`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, assert_all_finite, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d

from mptrain.errors import InputError
from mptrain.estimators.base import Estimator


class Classifier(ClassifierMixin, Estimator):
    """A classifier of arrays, and of pandas or Polars frames with columns of any kind.

    Every setting of `mptrain.train` that describes a model is a parameter:

        Classifier(epochs=20, class_weight="balanced").fit(frame, labels).predict_proba(frame)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame, weights = self._begin_fit(X, y, sample_weight)
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        check_consistent_length(frame.columns[0], labels)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        # A class whose rows all have weight 0 is unknown to the network.
        self._learnt = np.unique(numbers if weights is None else numbers[weights > 0])
        if len(self._learnt) < 2:
            raise InputError("y has only one class, and a classifier needs two")
        learnt = self.classes_[self._learnt].tolist()
        targets = [(getattr(y, "name", None), np.searchsorted(self._learnt, numbers))]
        settings = self._class_settings(learnt)
        model = self._train(frame, targets, weights, task="classify", likeliest=True, **settings)
        stored = tuple(own if isinstance(own, int | str) else _storable(own) for own in learnt)
        model.preprocessing = replace(model.preprocessing, labels={"y": stored})
        return self._end_fit(model)

    def _class_settings(self, labels: list[Any]) -> dict[str, Any]:
        """The settings that name classes, with the numbers by which training knows them."""
        settings: dict[str, Any] = {}
        if isinstance(weights := self._settings.get("class_weight"), Mapping):
            classes = self.classes_.tolist()
            unknown = [label for label in weights if label not in classes]
            # A fold may lack a class. A misspelt label also leaves a class without its weight.
            if unknown and not all(label in weights for label in classes):
                raise InputError(f"class_weight has {unknown[0]!r}, which is no class")
            settings["class_weight"] = [weights.get(label, 1) for label in labels]
        if (positive := self._settings.get("positive")) is not None:
            if positive not in labels:
                raise InputError(f"positive is {positive!r}, which is no class")
            settings["positive"] = labels.index(positive)
        return settings

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probabilities, with a column for each of `classes_`."""
        learnt = self._outputs(X)
        chances = np.zeros((len(learnt), len(self.classes_)))
        chances[:, self._learnt] = learnt
        return chances / chances.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        numbers = self.predict_proba(X).argmax(1)
        return self.classes_[numbers]


def _storable(label: Any) -> int | str:
    """The label as a whole number or a text, which a model file can hold."""
    return int(label) if isinstance(label, float) else str(label)


class Regressor(RegressorMixin, Estimator):
    """A regression of one target or several, from arrays or from pandas or Polars frames.

    Every setting of `mptrain.train` that describes a model is a parameter:

        Regressor(loss="absolute").fit(frame, prices).predict(frame)
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame, weights = self._begin_fit(X, y, sample_weight)
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._is_flat = values.ndim == 1
        columns = values.reshape(len(values), -1).T
        names = list(getattr(y, "columns", [getattr(y, "name", None)] * len(columns)))
        targets = list(zip(names, columns, strict=True))
        return self._end_fit(self._train(frame, targets, weights, task="regress"))

    def predict(self, X: Any) -> np.ndarray:
        """The predicted values, with as many axes as `y` had."""
        values = self._outputs(X).astype(np.float64)
        return values[:, 0] if self._is_flat else values
