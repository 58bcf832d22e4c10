"""Weights in the form that is quickest while they do not change.

A batch norm that follows a convolution is folded into it, and Winograd's transform is done
beforehand.
"""

from collections.abc import Mapping
from typing import cast

import numpy as np

from mptrain.engines.cpu.buffers import Buffer
from mptrain.engines.cpu.gemm.tiling import Tiling
from mptrain.engines.cpu.parameters import Parameter, Parameters
from mptrain.net.graph import Graph
from mptrain.net.layers.normalize import BatchNorm


class DerivedForm:
    """One layer's derived weights, worked out when a program first needs them after a change."""

    learns: bool  # Whether training changes what they are worked out from.
    norm: str | None = None  # The batch norm that is folded into them.
    stale = True

    def refresh(self) -> None:
        raise NotImplementedError


class Derived(DerivedForm):
    """A convolution's derived weights."""

    def __init__(
        self, graph: Graph, name: str, norm: str | None, tiling: Tiling | None, stored: Parameters
    ) -> None:
        self.norm = norm
        self.tiling = tiling
        self._stored = stored
        self._own = {part: stored[full] for part, full in graph.tensor_names[name].items()}
        self._norm: Mapping[str, Parameter] = {}
        weight = self._own["weight"]
        self.bias = self._own.get("bias")
        if norm:
            self._norm = {part: stored[full] for part, full in graph.tensor_names[norm].items()}
            self._eps = cast(BatchNorm, graph.layers[norm]).eps
            bias = self._norm["bias"]
            self.bias = Parameter(bias.name, bias.tensor, bias.layout, stored.arena)
        if tiling:
            self.weights = Buffer(tiling.planes.size)
            self.weights.ref = stored.arena.add(self.weights.size)
        else:
            self.weights = Parameter(weight.name, weight.tensor, weight.layout, stored.arena)
        self.learns = any(p.tensor.lr_scale for p in (*self._own.values(), *self._norm.values()))

    def refresh(self) -> None:
        if not self.stale:
            return
        stored = self._stored
        weight = stored.value(self._own["weight"])
        # Weights that have diverged are reported by whoever reads the results.
        with np.errstate(all="ignore"):
            if self.norm:
                assert self.bias
                norm = {part: stored.value(each) for part, each in self._norm.items()}
                scale = norm["weight"] / np.sqrt(norm["running_var"].astype(float) + self._eps)
                bias = stored.value(self._own["bias"]) if "bias" in self._own else 0.0
                folded = (bias - norm["running_mean"]) * scale + norm["bias"]
                self.bias.layout.pack(folded, stored.cells(self.bias))
                weight *= scale.astype(np.float32)[:, None, None, None]
            layout = self.tiling.planes if self.tiling else self._own["weight"].layout
            layout.pack(weight, stored.cells(self.weights))
        self.stale = False
