"""A network without a loss layer: it infers, is stored and is exported like any other."""

import onnxruntime
import pytest

import mptrain
from mptrain.errors import InputError
from mptrain.export.onnx_model import to_onnx
from mptrain.net.graph import Graph
from mptrain.net.model import read_model, write_model
from tests.engines import checks
from tests.engines.networks import network
from tests.net.test_model import model_of
from tests.oracle import Oracle

LAYERS = {"x": "data:shape=6x6x3", "edges": "conv:5:3", "relu": "relu", "top": "dense:4"}


def test_its_output_is_its_last_layer():
    graph = network(**LAYERS)
    assert graph.output == "top" and not graph.has_loss
    with pytest.raises(InputError, match="no loss layer"):
        _ = graph.main_loss


def test_a_layer_that_leads_nowhere_is_refused():
    with pytest.raises(InputError, match="layer top: it does not reach the last layer, other"):
        network(**LAYERS, other="dense:2:inputs=relu")
    with pytest.raises(InputError, match="no layers"):
        Graph({})


def test_it_is_stored_and_exported(tmp_path):
    graph = network(**LAYERS)
    write_model(tmp_path / "model", model_of(graph))
    model = read_model(tmp_path / "model")
    assert (model.graph.output, model.target, model.link, model.classes) == ("top", None, None, ())
    samples = checks.samples_for(graph, 3, floats=True)
    oracle = Oracle(graph)
    oracle.set_state(checks.State(model.tensors))
    expected = oracle.infer(samples, ["top"], scored=False).outputs["top"].reshape(3, 4)
    x = samples.arrays["x"][samples.rows]
    checks.assert_close(mptrain.load(tmp_path / "model").predict(x), expected, "predict")
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    checks.assert_close(session.run(None, {"x": x})[0], expected, "export")
