"""Photos and arrays in requests. The contract of the tasks compares their answers too."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import mptrain
from mptrain.net.model import read_model
from mptrain.runtime.files import cache_folder
from mptrain.service.messages import Upload
from tests.service.support import answers_of

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(256, size=(12, 8, 8, 3), dtype=np.uint8)


def photo(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return Upload(file.getvalue(), "image/jpeg")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("photos") / "run"
    mptrain.train(data=(PIXELS, np.arange(12) % 2), net="dense:2", epochs=1, workers=1, out=out)
    return out


def test_each_of_mixed_requests_gets_its_own_answer(run):
    as_floats = Upload(json.dumps((PIXELS[2:4] / 255).tolist()).encode(), "application/json")
    bad = [
        Upload(photo(PIXELS[0]).content[:-40], "image/png"),
        photo(PIXELS[0], "EPS"),
        Upload(b"[[1, 2], [1, null]]", "application/json"),
        Upload(b"[[1, 2], [1]]", "application/json"),
        Upload(b"[[1, 2]]", "application/json"),
        Upload(b'"a.png"', "application/json"),
    ]
    answers = answers_of(read_model(run), [*bad, photo(PIXELS[0]), photo(PIXELS[1]), as_floats])
    words = ["the request", "takes a photo", "sample 2", "sample 2", "8x8x3", "no JSON list"]
    for answer, word in zip(answers, words, strict=False):
        assert isinstance(answer, Exception) and word in str(answer) and "/" not in str(answer)
    rows = [row for answer in answers[len(bad) :] for row in json.loads(answer.content)]
    found = [row["probability_1"] for row in rows]
    np.testing.assert_allclose(found, mptrain.load(run).predict(PIXELS[:4])[:, 1], rtol=1e-5)


def test_no_copy_of_a_clients_photo_is_kept(run, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    large = photo(RANDOM.integers(256, size=(600, 600, 3), dtype=np.uint8))
    [answer] = answers_of(read_model(run), [large])
    assert json.loads(answer.content)[0]["prediction"] in (0, 1) and not list(tmp_path.iterdir())
    sources = [note.read_bytes() for note in cache_folder("data").glob("*/source")]
    assert not [source for source in sources if bytes(tmp_path) in source]
