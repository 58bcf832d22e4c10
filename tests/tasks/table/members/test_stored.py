"""A blend that an earlier release has written."""

import numpy as np

import mptrain
from mptrain.net.blend import networks_of
from mptrain.net.model import read_model
from tests.processes import ROOT

STORED = ROOT / "tests/stored/blend-1"


def test_it_predicts_as_it_did_and_gives_its_networks_back():
    path = STORED / "model.safetensors"
    predicted = mptrain.load(path).predict(STORED / "rows.csv")
    np.testing.assert_allclose(predicted[:, 0], np.loadtxt(STORED / "expected.txt"), atol=1e-4)
    model = read_model(path)
    assert {"trees1", "linear1"} <= model.graph.layers.keys() - networks_of(
        model
    ).graph.layers.keys()
