"""Each kind of layer, as it is in evaluation, in ONNX's operators on N×C×H×W values.

A module lists its functions in `IMPLEMENTATIONS`. Each adds a layer's nodes, and returns the name
of its values. Loss layers are not exported.
"""

from collections.abc import Callable
from typing import Any

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site
from mptrain.net.layers.discovery import implementations_in

OPERATORS: dict[str, Callable[[Nodes, Any, Site], str]] = implementations_in(__name__)
