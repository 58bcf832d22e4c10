"""Collects the nodes and constants of an ONNX graph."""

import functools
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

# The operators for classical models: lookups and trees.
ML_DOMAIN = "ai.onnx.ml"
ML_OPSET = 2


class Nodes:
    """A graph being built. Values are known by names, which begin with the layer in `scope`."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, TensorProto] = {}
        self.scope = ""

    def constant(self, value: Any, name: str | None = None) -> str:
        """Add a constant, and return its name. Python's floats become float32."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        name = name or f"{self.scope}/constant{len(self.constants)}"
        if name not in self.constants:
            self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def __call__(
        self, operator: str, *inputs: Any, more_outputs: int = 0, **attributes: Any
    ) -> str:
        """Add a node, and return its first result. Inputs that are not names become constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        result = f"{self.scope}/{operator}{len(self.nodes)}"
        results = [result, *(f"{result}/{place + 1}" for place in range(more_outputs))]
        self.nodes.append(helper.make_node(operator, names, results, result, **attributes))
        return result

    def any_of(self, masks: list[str]) -> str:
        return functools.reduce(functools.partial(self, "Or"), masks)

    def window(self, x: str, top: int, left: int, height: int, width: int) -> str:
        return self("Slice", x, [top, left], [top + height, left + width], [2, 3])
