"""One image from Python, whose short cut must give the bits of the general path."""

import numpy as np
import pytest

import mptrain
from mptrain.api.settings import gather_settings, graph_of
from mptrain.data.preprocessing import Preprocessing
from mptrain.engines.cpu import prepared
from mptrain.errors import InputError
from mptrain.inference import session
from mptrain.net.model import Model, write_model
from tests.data.making import pixels

IMAGES = pixels(5, 32, 32, 3)


def residual(path, scale=1.0):
    shapes = {"x": IMAGES.shape[1:], "y": (1, 1, 10)}
    record = Preprocessing(task="classify", shapes=shapes, byte_arrays=("x",))
    graph = graph_of(gather_settings({"preset": "residual"}), record)
    tensors = graph.initial_tensors(0)
    for name in ("wide.weight", "logits.weight"):
        tensors[name] *= scale
    write_model(path, Model(graph, record, tensors))
    return mptrain.load(path)


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_threads_that_share_an_image_give_the_bits_of_a_batch(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(session, "usable_cores", lambda: threads)
    monkeypatch.setattr(prepared, "SPINNING_WORK", 1)
    monkeypatch.setattr(prepared, "WAKING_WORK", 1)
    with residual(tmp_path / "model") as model:
        singly = np.concatenate([model.predict(image[None]) for image in IMAGES])
        np.testing.assert_array_equal(singly, model.predict(IMAGES), strict=True)


def test_scores_that_overflow_are_refused(tmp_path):
    with residual(tmp_path / "model", 1e30) as model, pytest.raises(InputError, match="infinite"):
        model.predict(IMAGES[:1])
