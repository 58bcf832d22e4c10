"""How gradients become updates: PyTorch's optimisers, with their constants."""

import math
from dataclasses import dataclass
from typing import Literal

from mptrain.net.layers.tensors import TensorSpec

Method = Literal["sgd", "adam", "adamw", "adagrad", "rprop", "muon"]

DEFAULT_RATES = {
    "sgd": 1e-3,
    "adam": 1e-3,
    "adamw": 1e-3,
    "adagrad": 1e-2,
    "rprop": 1e-2,
    "muon": 1e-3,
}
ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.999
ADAM_EPS = 1e-8
ADAMW_DECAY = 0.01
ADAGRAD_EPS = 1e-10
RPROP_SHRINK = 0.5
RPROP_GROW = 1.2
RPROP_MIN_STEP = 1e-6
RPROP_MAX_STEP = 50.0
CLIP_EPS = 1e-6
MUON_MOMENTUM = 0.95
MUON_DECAY = 0.1
MUON_EPS = 1e-7
MUON_STEPS = 3
MUON_COEFFICIENTS = (3.4445, -4.775, 2.0315)
# About the root mean square of an update of AdamW at a rate of 1, which Muon's is scaled to match.
MUON_RMS = 0.2
# A tensor of more matrices, such as a local layer's, is left to AdamW.
MUON_MAX_STACK = 64

_SLOTS = {
    "sgd": ("momentum_buffer",),
    "adam": ("exp_avg", "exp_avg_sq"),
    "adamw": ("exp_avg", "exp_avg_sq"),
    "adagrad": ("sum",),
    "rprop": ("prev", "step_size"),
    "muon": ("momentum_buffer",),
}


def muon_scale(tensor: TensorSpec) -> float:
    """The factor on a tensor's orthogonalised update."""
    assert tensor.matrix_shape
    return MUON_RMS * math.sqrt(max(tensor.matrix_shape.units, tensor.matrix_shape.depth))


@dataclass(frozen=True)
class Optimizer:
    """An optimiser's settings.

    An update clips, steps each tensor at the plan's rate times its `lr_scale`, and caps norms.

    Slots start at zero. RPROP reads a `step_size` of zero as the rate, and has no decay.
    """

    method: Method = "sgd"
    momentum: float = 0.0  # For Adam and AdamW it is beta1, also where they assist Muon.
    weight_decay: float = 0.0
    clip: float = 0.0  # `clip_grad_norm_` over all tensors that learn; 0 for none.
    momentum_varies: bool = False  # Plans will set the momentum, so SGD keeps its slot at 0 too.
    beta2: float = ADAM_BETA2

    def method_of(self, tensor: TensorSpec) -> Method:
        """The method that updates a tensor. Muon leaves all but hidden matrices to AdamW."""
        if self.method != "muon":
            return self.method
        if not (tensor.hidden and (matrix := tensor.matrix_shape)):
            return "adamw"
        suits = matrix.stack <= MUON_MAX_STACK and min(matrix.units, matrix.depth) > 1
        return "muon" if suits else "adamw"

    def momentum_of(self, tensor: TensorSpec) -> float:
        return self.momentum if tensor.momentum is None else tensor.momentum

    def decay_of(self, tensor: TensorSpec) -> float:
        return self.weight_decay if tensor.weight_decay is None else tensor.weight_decay

    def slots(self, tensor: TensorSpec) -> tuple[str, ...]:
        """The names of the arrays, shaped like the tensor, that the optimiser keeps for it."""
        plain = self.method == "sgd" and not (self.momentum_of(tensor) or self.momentum_varies)
        return () if plain or not tensor.lr_scale else _SLOTS[self.method_of(tensor)]
