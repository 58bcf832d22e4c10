"""Stands in for NumPy, and records formulas on float64 columns as ONNX nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from mptrain.export.nodes import Nodes


class Traced:
    """A float64 value of the graph, with one number for each sample."""

    def __init__(self, tracer: "Tracer", name: str) -> None:
        self.tracer = tracer
        self.name = name

    def __add__(self, other: Any) -> "Traced":
        return self.tracer.node("Add", self, other)

    def __sub__(self, other: Any) -> "Traced":
        return self.tracer.node("Sub", self, other)

    def __mul__(self, other: Any) -> "Traced":
        return self.tracer.node("Mul", self, other)

    def __truediv__(self, other: Any) -> "Traced":
        return self.tracer.node("Div", self, other)


class Tracer:
    """The functions of NumPy that a table's features need, under NumPy's names."""

    def __init__(self, add: Nodes) -> None:
        self._add = add

    def node(self, operator: str, *operands: Any, **attributes: Any) -> Traced:
        inputs = [x.name if isinstance(x, Traced) else np.asarray(x, float) for x in operands]
        return Traced(self, self._add(operator, *inputs, **attributes))

    def floor(self, x: Traced) -> Traced:
        return self.node("Floor", x)

    def sqrt(self, x: Traced) -> Traced:
        return self.node("Sqrt", x)

    def sin(self, x: Traced) -> Traced:
        return self.node("Sin", x)

    def cos(self, x: Traced) -> Traced:
        """The cosine, as a sine, since some runtimes have none for float64."""
        return self.sin(x + np.pi / 2)

    def isnan(self, x: Traced) -> Traced:
        return self.node("IsNaN", x)

    def clip(self, x: Traced, low: float, high: float) -> Traced:
        return self.node("Clip", x, low, high)

    def where(self, condition: Traced, chosen: Any, other: Any) -> Traced:
        return self.node("Where", condition, chosen, other)

    def equal(self, x: Traced, y: float) -> Traced:
        return self.node("Equal", x, y)

    def less(self, x: Traced, y: float) -> Traced:
        return self.node("Less", x, y)

    def greater(self, x: Traced, y: float) -> Traced:
        return self.node("Greater", x, y)

    def logical_or(self, x: Traced, y: Traced) -> Traced:
        return self.node("Or", x, y)

    def interp(self, x: Traced, knots: Sequence[float], values: Sequence[float]) -> Traced:
        """Linear interpolation: each stretch adds as much of its rise as lies below x."""
        fills = self.clip((x - knots[:-1]) / np.diff(knots), 0, 1)
        return self.node("MatMul", fills, np.diff(values)[:, None]) + values[0]

    def as_float32(self, x: Traced) -> str:
        return self.node("Cast", x, to=TensorProto.FLOAT).name
