"""The encoders as ONNX files, in each form in which onnxruntime may be fastest.

`exported` is PyTorch's export of the twin, which onnxruntime optimises as it loads it. Its fusion
of attention knows only some exporters' patterns, so the other two forms are written with its fused
operators from the start: `Attention` or `MultiHeadAttention`, `SkipLayerNormalization` and
`BiasGelu`.
"""

import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from mptrain.export.nodes import Nodes
from mptrain.kernels.transformer.contract import BYTE_METHOD

FORMS = ("exported", "Attention", "MultiHeadAttention")
OPSET = 17
FUSED = "com.microsoft"


def export(twin, example: dict[str, np.ndarray], path: Path) -> None:
    axes = {name: {0: "n", 1: "tokens"} if "ids" in example else {0: "n"} for name in example}
    with warnings.catch_warnings(action="ignore"):
        inputs = tuple(map(torch.from_numpy, example.values()))
        options = {"input_names": list(example), "dynamic_axes": axes, "opset_version": OPSET}
        torch.onnx.export(twin, inputs, path, dynamo=False, **options)


class FusedGraph:
    """The graph that an encoder's layers and tensors give, with one of the attention operators."""

    def __init__(self, graph, tensors, operator: str) -> None:
        self.add = Nodes()
        self.operator = operator
        self.tensors = tensors
        self.kinds = {}
        for name, layer in graph.layers.items():
            self.kinds.setdefault(layer.kind, []).append(name)
        self.layers = graph.layers
        self.width = graph.shapes[self.kinds["transformer"][0]].channels
        self.mask = []

    def _tensor(self, kind: str, part: str) -> np.ndarray:
        return self.tensors[f"{self.kinds[kind][0]}.{part}"]

    def _norm(self, prefix: str) -> list[np.ndarray]:
        return [self.tensors[f"{prefix}{part}"] for part in ("weight", "bias")]

    def _linear(self, block: str, matrix: str, scale: str = "") -> tuple[np.ndarray, np.ndarray]:
        """The weights as inputs × units, and the bias, with any layer scale folded in."""
        factors = self.tensors.get(f"{block}.{scale}", np.float32(1))
        weight, bias = self._norm(f"{block}.{matrix}_")
        return np.ascontiguousarray(weight.T * factors), bias * factors

    def _attend(self, x: str, block: str) -> str:
        add = self.add
        weight, bias = self._linear(block, "qkv")
        options = {"num_heads": self.layers[block].heads, "domain": FUSED}
        if self.operator == "Attention":
            return add("Attention", x, weight, bias, *self.mask, **options)
        parts = [add("MatMul", x, part.copy()) for part in np.split(weight, 3, 1)]
        return add("MultiHeadAttention", *parts, bias, *self.mask, **options)

    def _blocks(self, normed: str, residual: str, norms: list[str]) -> str:
        """`norms` are those that follow each half of each block."""
        add = self.add
        following = iter(norms)
        for block in self.kinds["transformer"]:
            layer = self.layers[block]
            for matrix, scale in (("out", "scale1"), ("fc2", "scale2")):
                if matrix == "out":
                    inner = self._attend(normed, block)
                else:
                    weight, bias = self._linear(block, "fc1")
                    inner = add("BiasGelu", add("MatMul", normed, weight), bias, domain=FUSED)
                weight, bias = self._linear(block, matrix, scale)
                inputs = add("MatMul", inner, weight), residual, *self._norm(next(following)), bias
                normed = add("SkipLayerNormalization", *inputs, epsilon=layer.eps, domain=FUSED)
                residual = normed
                if layer.norm_first:
                    residual = f"{normed}/sum"
                    add.nodes[-1].output.extend(["", "", residual])
        return normed

    def _norms(self) -> list[str]:
        return [f"{block}.norm{half}_" for block in self.kinds["transformer"] for half in (1, 2)]

    def photos(self) -> list[onnx.ValueInfoProto]:
        add = self.add
        stem = self.kinds["conv"][0]
        patches = add("Conv", "photos", *self._norm(f"{stem}."), strides=self.layers[stem].strides)
        tokens = add("Transpose", add("Reshape", patches, [0, self.width, -1]), perm=[0, 2, 1])
        padded = add("Pad", tokens, [0, 1, 0, 0, 0, 0])
        x = add("Add", padded, self._tensor("position_embedding", "weight"))
        first, *norms = [*self._norms(), f"{self.kinds['layernorm'][-1]}."]
        eps = self.layers[self.kinds["layernorm"][-1]].eps
        y = self._blocks(add("LayerNormalization", x, *self._norm(first), epsilon=eps), x, norms)
        mean = add("ReduceMean", add("Slice", y, [1], [2**30], [1]), axes=[1], keepdims=0)
        add("Concat", add("Gather", y, 0, axis=1), mean, axis=1)
        return [helper.make_tensor_value_info("photos", TensorProto.FLOAT, ["n", 3, "h", "w"])]

    def texts(self) -> list[onnx.ValueInfoProto]:
        add = self.add
        self.mask = [add("Cast", "mask", to=TensorProto.INT32)]
        length = add("Shape", "ids", start=1)
        places = add("Slice", self._tensor("position_embedding", "weight"), [0], length, [0])
        words = add("Add", add("Gather", self._tensor("token_embedding", "weight"), "ids"), places)
        norm = self.kinds["layernorm"][0]
        x = add("LayerNormalization", words, *self._norm(f"{norm}."), epsilon=self.layers[norm].eps)
        shares = add("Unsqueeze", add("Cast", "mask", to=TensorProto.FLOAT), [1])
        sums = add("MatMul", shares, self._blocks(x, x, self._norms()))
        add("LpNormalization", add("Flatten", sums), axis=1)
        sides = ["n", "tokens"]
        return [helper.make_tensor_value_info(n, TensorProto.INT64, sides) for n in ("ids", "mask")]

    def save(self, path: Path) -> None:
        inputs = self.texts() if "token_embedding" in self.kinds else self.photos()
        nodes = self.add.nodes
        output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, ["n", "c"])
        graph = helper.make_graph(nodes, "fused", inputs, [output], self.add.constants.values())
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(FUSED, 1)]
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)


def quantize(source: Path, target: Path) -> None:
    """onnxruntime's dynamic int8, as its guide advises for this CPU. Convolutions stay in float32,
    where they are faster."""
    logging.disable(logging.WARNING)
    quantize_dynamic(
        source,
        target,
        op_types_to_quantize=["MatMul", "Attention", "Gather"],
        per_channel=True,
        reduce_range=BYTE_METHOD != "vnni",
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )
    logging.disable(logging.NOTSET)
