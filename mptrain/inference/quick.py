"""Predictions for a few samples in memory, as a service asks for them."""

from typing import Any

import numpy as np

from mptrain.data.arrays.scales import on_trained_scale
from mptrain.data.tables.few_rows import RowReader
from mptrain.inference.session import InferenceSession, flat

FLOAT32 = np.dtype(np.float32)
BYTES = np.dtype(np.uint8)
# Larger values may overflow in float32, which the general path reports.
LARGEST = 1e30


class QuickPredictor:
    """A short cut that gives the same values as the general path, or else None."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        model = session.model
        preprocessing = model.preprocessing
        self._applies = model.arrays_for(model.graph.output) == ("x",) and not model.makes_images
        self._rows = RowReader(preprocessing.table) if preprocessing.table else None

    def predict(self, data: Any) -> np.ndarray | None:
        if not self._applies:
            return None
        inputs = self._rows.features(data) if self._rows else self._one_sample(data)
        if inputs is None:
            return None
        dtype = BYTES if getattr(inputs, "dtype", FLOAT32) == BYTES else FLOAT32
        predictions = flat(self._session.predict_few(inputs, dtype))
        return predictions if np.isfinite(predictions).all() else None

    def _one_sample(self, data: Any) -> np.ndarray | None:
        preprocessing = self._session.model.preprocessing
        sides = preprocessing.shapes["x"]
        shapes = [(1, *sides), (1, sides[2])] if sides[:2] == (1, 1) else [(1, *sides)]
        if type(data) is not np.ndarray or data.shape not in shapes:
            return None
        is_float = data.dtype.kind == "f" and "x" not in preprocessing.byte_arrays
        if data.dtype == BYTES or (is_float and float(abs(data).max()) < LARGEST):
            sample = on_trained_scale(data.reshape(1, *sides), "x", preprocessing, "the data")
            return np.asarray(sample).reshape(1, -1)
        return None
