"""The features of a text column that a pretrained network encodes."""

import threading
from collections.abc import Sequence

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.data.tables.features.spec import VectorScale

MAX_MEASURED_TEXTS = 2**10
# Of a vector's own size. Below it, texts differ by no more than rounding.
MIN_SPREAD = 1e-3


def fit_scale(encoder: TextEncoder, texts: np.ndarray) -> VectorScale:
    """The centre and spread of the training texts' vectors. Empty cells do not count."""
    filled = texts[texts != ""]
    texts = filled if len(filled) else texts
    some = texts[spread(len(texts), MAX_MEASURED_TEXTS)]
    vectors = encoder.vectors(some.tolist(), training=True).astype(np.float64)
    centre = vectors.mean(0)
    size = np.sqrt(np.square(vectors).mean())
    deviation = np.sqrt(np.square(vectors - centre).mean())
    if deviation <= MIN_SPREAD * size:
        deviation = size or 1.0
    # Fewer digits keep the header short.
    return VectorScale(tuple(float(f"{value:.6g}") for value in centre), float(deviation))


def vector_features(
    encoder: TextEncoder, scale: VectorScale, texts: Sequence[str], training: bool = False
) -> np.ndarray:
    """Texts × width of float32."""
    features = encoder.vectors(texts, training)
    features -= np.array(scale.centre, np.float32)
    features /= np.float32(scale.spread)
    return features


class EncodedTexts:
    """A column's features by row. Each different text is encoded once, when it is first needed."""

    def __init__(
        self, encoder: TextEncoder, scale: VectorScale, texts: np.ndarray, training: bool
    ) -> None:
        self._encoder = encoder
        self._scale = scale
        self._training = training
        places: dict[str, int] = {}
        self._codes = np.array([places.setdefault(text, len(places)) for text in texts], np.int64)
        self._distinct = list(places)
        self._features = np.empty((len(places), len(scale.centre)), np.float32)
        self._is_known = np.zeros(len(places), bool)
        self._lock = threading.Lock()

    def prepare(self, rows: np.ndarray) -> None:
        """Encodes those rows' texts in one go."""
        with self._lock:
            codes = self._codes[rows]
            missing = np.unique(codes[~self._is_known[codes]])
            if len(missing):
                texts = [self._distinct[code] for code in missing]
                found = vector_features(self._encoder, self._scale, texts, self._training)
                self._features[missing] = found
                self._is_known[missing] = True

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        self.prepare(rows)
        return self._features[self._codes[rows]]
