"""The graphs that onnxruntime races with compute what mptrain's layers do."""

import numpy as np
import pytest

from mptrain.engines.engine import Samples
from mptrain.net.graph import Graph
from mptrain.net.notation import parse_net
from tests.engines import checks
from tests.oracle import Oracle
from tools.benchmarks import encoder_runs, onnx_encoders

RANDOM = np.random.default_rng(0)
PHOTOS = RANDOM.integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
TEXTS = np.where(np.arange(6) < np.c_[[2, 6, 4]], RANDOM.integers(9, size=(3, 6)), -1).astype("f")
VIT = (
    "data:shape=8x8x3 conv:16:4:4:pad=0 position_embedding:class_tokens=1 "
    "transformer:2:layer_scale=true transformer:2 layernorm token_pool:first "
    "token_pool:start=1:inputs=layernorm1 concat:inputs=token_pool1,token_pool2"
)
BERT = (
    "data:shape=1x1x6 token_embedding:9:16 position_embedding layernorm "
    "transformer:2:norm_first=false token_pool unit_length"
)


@pytest.mark.parametrize("operator", onnx_encoders.FORMS[1:])
@pytest.mark.parametrize(("net", "inputs"), [(VIT, PHOTOS), (BERT, TEXTS)], ids=["vit", "bert"])
def test_fused_graphs_agree_with_pytorch(tmp_path, operator, net, inputs):
    graph = Graph(parse_net(net))
    start = checks.start_for(graph)
    onnx_encoders.FusedGraph(graph, start.tensors, operator).save(tmp_path / "fused.onnx")
    setting = encoder_runs.Setting("onnxruntime", False, str(tmp_path / "fused.onnx"), 1, 2, 2)
    oracle = Oracle(graph)
    oracle.set_state(start)
    x = inputs[:, None, None]
    if encoder_runs.is_photos(inputs):
        x = (inputs / np.float32(255) - encoder_runs.MEAN) / encoder_runs.DEVIATION
    truth = oracle.infer(Samples({"x": x}, np.arange(3)), [graph.output], scored=False)
    vectors = encoder_runs.prepare(setting, inputs)()
    checks.assert_close(vectors, truth.outputs[graph.output][:, 0, 0], "vectors")
