"""Predictions for a few samples in memory, as a service asks for them."""

import math
from typing import Any

import numpy as np

from mptrain.data.arrays.scales import on_trained_scale
from mptrain.data.own_reading import OwnReading
from mptrain.data.tables.few_rows import RowReader
from mptrain.inference.session import InferenceSession, flat

FLOAT32 = np.dtype(np.float32)
BYTES = np.dtype(np.uint8)
# Larger values may overflow in float32, which the general path reports.
LARGEST = 1e30
# Up to this many values, Python finds the largest sooner than NumPy does.
FEW_CLASSES = 100


@np.errstate(all="ignore")
def _softmax(logits: np.ndarray) -> np.ndarray | None:
    """One row of the general path's probabilities, in fewer calls; None if they are not finite."""
    powers = np.exp(logits - max(logits.tolist()))
    total = np.add.reduce(powers)
    return (powers / total)[None] if math.isfinite(total) else None


class QuickPredictor:
    """A short cut that gives the same values as the general path, or else None."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        model = session.model
        preprocessing = model.preprocessing
        self._applies = model.arrays_for(model.graph.output) == ("x",) and not model.makes_images
        self._applies &= not isinstance(preprocessing, OwnReading)
        self._rows = RowReader(preprocessing.table) if preprocessing.table else None
        self._byte_shape = self._shape_of_plain_bytes() if self._applies else None
        one_row = self._applies and model.graph.shapes[model.graph.output][:2] == (1, 1)
        self._is_classifier = one_row and model.link == "softmax"

    def _shape_of_plain_bytes(self) -> tuple[int, ...] | None:
        """The shape of one sample of bytes, if the network takes such a sample as it is."""
        preprocessing = self._session.model.preprocessing
        if self._rows or "x" not in preprocessing.byte_arrays:
            return None
        return 1, *preprocessing.shapes["x"]

    def predict(self, data: Any) -> np.ndarray | None:
        if not self._applies:
            return None
        if type(data) is np.ndarray and data.shape == self._byte_shape and data.dtype == BYTES:
            return self._predictions(data.reshape(1, -1), BYTES)
        inputs = self._rows.features(data) if self._rows else self._one_sample(data)
        if inputs is None:
            return None
        dtype = BYTES if getattr(inputs, "dtype", FLOAT32) == BYTES else FLOAT32
        return self._predictions(inputs, dtype)

    def _predictions(self, inputs: Any, dtype: np.dtype) -> np.ndarray | None:
        outputs = self._session.outputs_of_few(inputs, dtype)
        if self._is_classifier and len(outputs) == 1 and outputs.size <= FEW_CLASSES:
            return _softmax(outputs.ravel())
        predictions = flat(self._session.predictions(outputs))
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
