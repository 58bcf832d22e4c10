"""A model's options about costs, as the kernels take them."""

import numpy as np

from mptrain.online.costs import layout
from mptrain.online.layout import EXAMPLE, Record
from mptrain.online.model.cost_options import CLASSIFIERS, CostOptions
from mptrain.online.model.state import Model

GREEDY_EPSILON = 0.05


def _method(options: CostOptions) -> int:
    if options.is_bandit:
        return layout.METHODS.index(options.cb_type)
    return layout.CLASSIFICATION if options.csoaa_ldf in CLASSIFIERS else layout.REGRESSION


def _exploration(options: CostOptions) -> int:
    if options.squarecb:
        return layout.SQUARECB
    if options.first_only:
        return layout.FIRST_ONLY
    return layout.GREEDY if options.explores else layout.NO_EXPLORATION


def new_policy(model: Model) -> np.ndarray:
    """Return the learner's own memory: a POLICY, then an EXAMPLE that sums up the event."""
    options = model.hyperparameters
    words = (layout.POLICY.itemsize + EXAMPLE.itemsize) // 4
    memory = model.allocate((words,), np.int32, "the policy")
    policy = Record(memory, layout.POLICY)
    policy.form = options.event_form
    policy.choices = options.choices
    policy.action_bits = options.choices.bit_length()
    policy.method = _method(options)
    policy.exploration = _exploration(options)
    policy.ranks = options.ranks
    usual_epsilon = 0.0 if options.squarecb else GREEDY_EPSILON
    policy.epsilon = usual_epsilon if options.epsilon is None else options.epsilon
    policy.clip = options.clip_p
    policy.gamma_scale = options.gamma_scale
    policy.gamma_exponent = options.gamma_exponent
    return memory
