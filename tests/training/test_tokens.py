"""Transformers that are written with --net."""

import numpy as np
import pytest

import mptrain

NET = "token_embedding:256:16 position_embedding transformer:2 layernorm token_pool dense:2"


def write_texts(dtype):
    """The class is whether a text holds the id 255 or the id 254."""
    random = np.random.default_rng(0)
    ids = random.integers(10, size=(300, 8))
    classes = random.integers(2, size=len(ids))
    ids[np.arange(len(ids)), random.integers(4, size=len(ids))] = 254 + classes
    if np.dtype(dtype).kind == "i":
        ids[::2, 4:] = -1
    np.savez("texts.npz", x=ids.astype(dtype), y=classes)
    return ids.astype(dtype), classes


@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_ids_are_learnt_from_whole_numbers_and_from_bytes(tmp_path, monkeypatch, dtype):
    monkeypatch.chdir(tmp_path)
    ids, classes = write_texts(dtype)
    mptrain.train(data="texts.npz", net=NET, epochs=8, workers=1, out="run", quiet=True)
    with mptrain.load("run") as exact, mptrain.load("run", int8=True) as rounded:
        probabilities = exact.predict(ids)
        np.testing.assert_array_equal(probabilities.argmax(1), classes)
        np.testing.assert_array_equal(exact.predict(ids[:1]), probabilities[:1])
        assert 0 < np.abs(rounded.predict(ids) - probabilities).max() < 0.02
