"""Each kind of layer as a function of N×C×H×W arrays. JAX derives the gradients.

A module lists its functions in `IMPLEMENTATIONS`.
"""

from mptrain.engines.xla.layers.base import Implementation
from mptrain.net.layers.discovery import implementations_in

LAYERS: dict[str, Implementation] = implementations_in(__name__)
